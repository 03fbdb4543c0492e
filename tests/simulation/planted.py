"""Bugs to put into the lane, to show that the histories find each under its own symptom."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from cabine.agents import topology
from cabine.agents.app import discover_handlers
from cabine.agents.contracts.records import BatchScreening, GiveBack
from cabine.pix import alcada, brake, codes, holds, inquiry, limits, proposals, returns

discover_handlers()
_TREASURY = topology.treasury


class Bug(NamedTuple):
    """`replacement` takes the place of `name` in `owner`. `symptom` is a pattern for the problem that it causes."""

    owner: Any
    name: Any
    replacement: Any
    symptom: str
    # A seed that showed it, which is tried first to save time. Any other will do.
    likely_seed: int = 0

    def plant(self, monkeypatch):
        patch = monkeypatch.setitem if isinstance(self.owner, dict) else monkeypatch.setattr
        patch(self.owner, self.name, self.replacement)


def _forgets_paused_links(operation, timing):
    return (operation.received_at or operation.deadline_at) + timing.spi_limit_ms


def _only_adds(account, amounts, sign, now, add=limits.Account.add):
    add(account, amounts, max(sign, 0), now)


def _trusts_orders_that_are(state, judge=holds._judge):
    def judge_once(step, key, hold):
        return holds._move(hold, "passed") if hold.state == state else judge(step, key, hold)

    return judge_once


def _draws_one_by_one(task, key, batch, screen=_TREASURY.handlers[BatchScreening]):
    for draw in batch.draws:
        screen(task, key, replace(batch, draws=[draw]))


def _knows_only_its_own_window(outflow, cap, now):
    if cap.window_seconds not in outflow.windows:
        return 0, 0
    return outflow._since(cap.window_seconds, now - cap.window_seconds * 1000)


def _approves_while_stopped(step, key, approver, approve=holds.approve):
    step.stopped = False
    return approve(step, key, approver)


def _never_expires(step, key, hold, on_time=holds.on_time):
    if hold.state == "scheduled":
        on_time(step, key, hold)
    else:
        hold.due_at += 1000 * holds.DAY
        step.holds[key] = hold


def _nothing(*arguments, **named):
    return None


BUGS = {
    "a paused link is forgotten": Bug(
        inquiry, "conclusive_from", _forgets_paused_links, "has state rejected, but at the SPI settled", 46
    ),
    "a copy's RJCT is believed": Bug(codes, "needs_confirming", _nothing, "has state rejected, but at the SPI settled"),
    "pending returns are not counted": Bug(returns, "reserve", _nothing, "more than it paid"),
    "nobody asks": Bug(inquiry, "on_time", lambda step: setattr(step.operation, "ask_at", None), "has no outcome"),
    "a limit is not given back": Bug(limits.Account, "add", _only_adds, "stay charged"),
    "no rule holds an order": Bug(alcada, "breach", _nothing, "without approval"),
    "a batch that waited into the night is not judged again": Bug(
        holds, "_judge", _trusts_orders_that_are("ready"), "the night limit is overspent", 26
    ),
    "a scheduled order is not judged again": Bug(
        holds,
        "_judge",
        _trusts_orders_that_are("scheduled"),
        "the daily limit is overspent .* after it was scheduled",
        483,
    ),
    "half a batch is paid": Bug(_TREASURY.handlers, BatchScreening, _draws_one_by_one, "half a batch was paid", 214),
    "a stale resume is confirmed": Bug(
        _TREASURY.actions["resume"], "version", _nothing, "a stale resume was confirmed", 146
    ),
    "stale controls are confirmed": Bug(
        _TREASURY.actions["set-controls"], "version", _nothing, "a stale set-controls was confirmed"
    ),
    "a proposal lifts a newer suspension": Bug(
        proposals, "check_version", _nothing, "a stale adjust-participant was confirmed", 71
    ),
    "a cap's new window forgets": Bug(brake.Outflow, "used", _knows_only_its_own_window, "more than the cap has left"),
    "a cap is not given back": Bug(brake.Outflow, "give_back", _nothing, "a cap that was not reached", 273),
    "a position is not given back": Bug(_TREASURY.handlers, GiveBack, _nothing, "the position ends at"),
    "the last approval ignores a stop": Bug(holds, "approve", _approves_while_stopped, "last approval while", 1201),
    "a held order has no timer": Bug(holds, "on_time", _never_expires, "stays on the hold list"),
}
