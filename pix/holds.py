"""An order at the limits gate, as one table: the only place where an order waits.

An order may wait for approvers (`held`), for the rest of its batch (`ready`) and for its date (`scheduled`). Whenever a
wait ends it is judged anew, by the controls, the account and the clock of that moment: its earlier charge is given
back, and it is charged to the periods in which it really leaves. A ready or scheduled order stays charged meanwhile, so
that later orders cannot spend what it will need. The members of a batch that are due are judged as one: all leave, all
wait, or all fail.

Every function here changes a `HoldStep`, which the limits stage then stores and publishes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from cabine.pix import alcada, batches, brake, ids, limits
from cabine.pix.batches import Batch
from cabine.pix.codes import Rejection
from cabine.pix.controls import Controls
from cabine.pix.facts import Held, Inadmissible, Screened, Screening
from cabine.pix.limits import Account
from cabine.pix.rule_index import same_name
from cabine.pix.screening import STALE
from cabine.pix.time import DAY, MINUTE, Instant
from cabine.pix.transfers import Stored

# Until every period that the order was charged to is over.
KEPT_MS = 3 * DAY
# A hold expires this long before its id does, so that an approval at the last moment can still be sent.
_TIME_TO_SEND_MS = MINUTE

type State = Literal["new", "held", "ready", "scheduled", "cleared", "ended"]
type Event = Literal[
    "needs_approval", "passed", "too_early", "left", "rejected", "approved", "refused", "cancelled", "failed"
]

_WAITING: tuple[State, ...] = ("held", "ready", "scheduled")
# fmt: off
TRANSITIONS: tuple[tuple[tuple[State, ...], Event, State], ...] = (
    # From                       Event              To
    (("new", *_WAITING),         "needs_approval",  "held"),
    (("new", *_WAITING),         "passed",          "ready"),
    (("new", *_WAITING),         "rejected",        "ended"),
    (("ready",),                 "too_early",       "scheduled"),
    (("ready",),                 "left",            "cleared"),
    # What people do. The last approval has the order judged again.
    (("held",),                  "approved",        "held"),
    (("held",),                  "refused",         "ended"),
    (_WAITING,                   "cancelled",       "ended"),
    # Its operation has ended somewhere else, and what it was charged goes back.
    (("new", *_WAITING, "cleared"), "failed",       "ended"),
)
# fmt: on
_NEXT = {(source, event): target for sources, event, target in TRANSITIONS for source in sources}

_EXPIRED = {
    "held": Rejection(by="cabine", cause="expired", detail="it was not approved in time"),
    "ready": Rejection(
        by="cabine", cause="expired", detail="the rest of its batch did not come, or was not approved, in time"
    ),
}
_NOT_WAITING = "the order is not waiting for that: it has been decided, or has expired"


class Hold(Stored):
    """An order at the limits stage: what it was charged, and what it waits for."""

    state: State
    due_at: Instant
    charged: dict[str, int] = {}
    # Dropped once it no longer waits.
    order: Screening | None = None
    # Unused, and kept for the places of the fields after it.
    rule: str | None = None
    why: str | None = None
    approvals: int = 0
    approvers: list[str] = []
    # How often its operation has been told that it waits.
    news: int = 0
    scheduled_at: Instant | None = None
    # Where its batch is kept once it is scheduled, since by its date the batch's id may be another's.
    batch_key: str | None = None
    # The `Batch.pages_key` of the batch that it has joined.
    pages_key: str | None = None

    @property
    def waiting_order(self) -> Screening:
        assert self.order is not None
        return self.order


@dataclass
class HoldStep:
    """One record's effect on one payer account."""

    account: Account
    # The batch of the order at hand, if it has one.
    batch: Batch | None
    find_hold: Callable[[str], Hold | None]
    # The keys of all of a batch's members, in the order in which they came.
    member_keys: Callable[[Batch], Iterable[str]]
    controls: Controls
    stopped: bool
    now: Instant

    # What to store, by key.
    holds: dict[str, Hold] = field(default_factory=dict)
    # What to tell each order's operation. None is for one that has ended by itself.
    news: list[tuple[Hold, Held | Screened | None]] = field(default_factory=list)
    newly_held: list[Hold] = field(default_factory=list)
    leaving: list[Hold] = field(default_factory=list)


def screen(step: HoldStep, key: str, order: Screening) -> None:
    """Judges an order that comes to the gate."""
    if known := step.find_hold(key):
        # Either a replay, or its operation has ended first and its batch can no longer be whole.
        if known.state == "ended":
            lose_member(step, batches.FAILED)
        return
    hold = step.holds[key] = Hold("new", due_at=0, order=order)
    if step.batch and not step.batch.move("member_came"):
        _end(step, hold, "rejected", batches.CLOSED)
        return
    if step.batch:
        step.batch.members[key] = False
        hold.pages_key = step.batch.pages_key
    if step.now >= order.deadline_at:
        _fail(step, hold, "rejected", STALE)
    else:
        _judge_and_go_on(step, key, hold)


def approve(step: HoldStep, key: str, approver: str) -> Hold:
    """Counts one approval. The last one that the order needs has it judged again."""
    hold = _waiting_for(step, key, "approved")
    order = hold.waiting_order
    if same_name(approver, order.context.user):
        raise Inadmissible("not_allowed", "whoever made an order cannot approve it")
    if approver in hold.approvers:
        raise Inadmissible("not_allowed", "you have approved it already")
    hold.approvers.append(approver)
    if len(hold.approvers) < hold.approvals:
        _wait(step, hold)
        return hold
    hours = step.controls.brake if _is_due(step, hold) else None
    if closed := brake.closure(hours, step.stopped, step.now):
        raise Inadmissible("not_allowed", f"{closed.detail}, so the order stays held: approve it once it can leave")
    _judge_and_go_on(step, key, hold)
    return hold


def give_up(step: HoldStep, key: str, event: Literal["refused", "cancelled"], rejection: Rejection) -> None:
    """Ends a waiting order that someone has refused or cancelled."""
    _fail(step, _waiting_for(step, key, event), event, rejection)


def give_back(step: HoldStep, key: str) -> None:
    """Gives back the charge of an order whose operation has failed. One yet to come will find that it has ended."""
    hold = step.find_hold(key) or Hold("new", due_at=0)
    if (hold.state, "failed") in _NEXT:
        step.holds[key] = hold
        _fail(step, hold, "failed", None)


def lose_member(step: HoldStep, rejection: Rejection) -> None:
    """Fails a batch that one of its members will never join."""
    if step.batch and step.batch.move("member_lost"):
        for member in _members(step, "held", "ready").values():
            _end(step, member, "rejected", rejection)


def count_spent(step: HoldStep, key: str, order: Screening, at: Instant) -> None:
    """Charges an order that has left by some other way, such as the previous cabine, whatever its limits say."""
    if step.find_hold(key):
        return
    counted = list(limits.allowances(order, step.account, step.controls.customer_limits, leaves_at=at, asked_at=at))
    hold = step.holds[key] = Hold("cleared", due_at=step.now + KEPT_MS)
    _charge(step, hold, counted, alcada.ruling(step.controls, order, step.account.spent, at))


def on_time(step: HoldStep, key: str, hold: Hold) -> None:
    """Releases a scheduled order whose date has come, or rejects one whose other wait has run out."""
    step.holds[key] = hold
    if hold.state != "scheduled":
        _fail(step, hold, "rejected", _EXPIRED[hold.state])
        return
    members = _members(step, "ready", "scheduled") if step.batch else {key: hold}
    _release(step, {name: each for name, each in members.items() if _is_due(step, each)})


def _waiting_for(step: HoldStep, key: str, event: Event) -> Hold:
    """The hold, now part of the step. Raises unless it is still waiting for such an event."""
    hold = step.find_hold(key)
    if hold is None or (hold.state, event) not in _NEXT:
        raise Inadmissible("not_allowed", _NOT_WAITING)
    # Its timer may still be on its way, and must not lose the race to a late approval.
    if hold.state != "scheduled" and step.now >= hold.due_at:
        raise Inadmissible("not_allowed", _NOT_WAITING)
    step.holds[key] = hold
    return hold


def _judge_and_go_on(step: HoldStep, key: str, hold: Hold) -> None:
    """Lets an order that has just come, or been approved, go as far as it can."""
    rejection = _judge(step, key, hold)
    if rejection is None and hold.approvers:
        rejection = _brake_fault(step, hold)
    if rejection:
        _fail(step, hold, "rejected", rejection)
    elif hold.state == "held" or (step.batch and not step.batch.may_leave):
        _wait(step, hold)
    elif step.batch:
        _release(step, _members(step, "ready"))
    else:
        _send_or_schedule(step, hold)


def _release(step: HoldStep, members: dict[str, Hold]) -> None:
    """Judges again orders that have waited, as one."""
    for hold in members.values():
        _uncharge(step, hold)
    # Approved orders come last, since they may pass a rule's daily limit and the others may not.
    for key, hold in sorted(members.items(), key=lambda member: bool(member[1].approvers)):
        if rejection := _judge(step, key, hold) or _brake_fault(step, hold):
            for other in members.values():
                _end(step, other, "rejected", rejection if other is hold else batches.FAILED)
            _fail_batch(step)
            return
    if any(hold.state == "held" for hold in members.values()) or (step.batch and not step.batch.may_leave):
        for hold in members.values():
            _wait(step, hold)
        return
    if step.batch:
        step.batch.move("all_passed")
    for hold in members.values():
        _send_or_schedule(step, hold)


def _judge(step: HoldStep, key: str, hold: Hold) -> Rejection | None:
    """Leaves an uncharged order held, or ready and charged, unless it must be rejected."""
    order = hold.waiting_order
    regulatory = step.controls.customer_limits
    leaves_at = max(step.now, order.context.send_at or 0)
    ruling = alcada.ruling(step.controls, order, step.account.spent, leaves_at)
    if ruling and ruling.rejects:
        return Rejection(by="cabine", cause="rule", code="AM02", detail=ruling.breach)
    asked_at = _asked_at(step, hold)
    counted = list(limits.allowances(order, step.account, regulatory, leaves_at=leaves_at, asked_at=asked_at))
    if rejection := limits.breach(order, counted, step.account, regulatory):
        return rejection

    if ruling and ruling.approvals_needed > hold.approvals:
        hold.why = ruling.breach
        hold.approvals = ruling.approvals_needed
    is_approved = len(hold.approvers) >= hold.approvals
    if hold.state == "scheduled":
        # If it must wait again, that wait has a time of its own.
        hold.due_at = 0
    if step.batch:
        step.batch.note_judged(key, was_held=hold.state == "held", is_held=not is_approved)
    if is_approved:
        _move(hold, "passed")
        _charge(step, hold, counted, ruling)
    else:
        if hold.state != "held":
            step.newly_held.append(hold)
        _move(hold, "needs_approval")
    return None


def _asked_at(step: HoldStep, hold: Hold) -> Instant:
    """When the night limit takes an order to have been asked for: now, unless it leaves on the date that was set."""
    if hold.state != "scheduled":
        return step.now
    # A row without `scheduled_at` is older than that field.
    return hold.scheduled_at or getattr(hold.waiting_order.transfer, "accepted_at", 0)


def _brake_fault(step: HoldStep, hold: Hold) -> Rejection | None:
    if not _is_due(step, hold):
        return None
    return brake.fault(step.controls.brake, step.stopped, hold.waiting_order.transfer.amount_cents, step.now)


def _is_due(step: HoldStep, hold: Hold) -> bool:
    return (hold.waiting_order.context.send_at or 0) <= step.now


def _wait(step: HoldStep, hold: Hold) -> None:
    """Tells the operation what its order waits for. The first wait sets when it expires."""
    if not hold.due_at:
        last_at = ids.expires_at(hold.waiting_order.transfer.operation_id) - _TIME_TO_SEND_MS
        hold.due_at = min(step.now + step.controls.hold_minutes * MINUTE, last_at)
    for_approvers = f"{len(hold.approvers)} of {hold.approvals} approvals"
    _tell(step, hold, for_approvers if hold.state == "held" else "the rest of its batch")


def _send_or_schedule(step: HoldStep, hold: Hold) -> None:
    if _is_due(step, hold):
        _move(hold, "left")
        hold.due_at = step.now + KEPT_MS
        step.leaving.append(hold)
    else:
        _move(hold, "too_early")
        hold.due_at = hold.waiting_order.context.send_at or 0
        hold.scheduled_at = step.now
        _tell(step, hold, "scheduled")


def _tell(step: HoldStep, hold: Hold, why: str) -> None:
    hold.news += 1
    step.news.append((hold, Held(why, hold.news)))


def _fail(step: HoldStep, hold: Hold, event: Event, rejection: Rejection | None) -> None:
    """Ends an order, and the rest of its batch unless it has left, or is cancelled once scheduled."""
    ends_alone = hold.state == "cleared" or (hold.state == "scheduled" and event == "cancelled")
    _end(step, hold, event, rejection)
    if not ends_alone:
        _fail_batch(step)


def _fail_batch(step: HoldStep) -> None:
    if step.batch:
        step.batch.move("member_failed")
        for member in _members(step, *_WAITING).values():
            _end(step, member, "rejected", batches.FAILED)


def _end(step: HoldStep, hold: Hold, event: Event, rejection: Rejection | None) -> None:
    _uncharge(step, hold)
    _move(hold, event)
    hold.due_at = step.now + KEPT_MS
    if hold.order:
        step.news.append((hold, Screened("limits", rejection) if rejection else None))


def _members(step: HoldStep, *states: State) -> dict[str, Hold]:
    """The batch's members that are in one of these states. They become part of the step."""
    found = {}
    for key in step.member_keys(step.batch) if step.batch else ():
        hold = step.holds.get(key) or step.find_hold(key)
        if hold and hold.state in states:
            found[key] = step.holds[key] = hold
    return found


def _move(hold: Hold, event: Event) -> None:
    hold.state = _NEXT[hold.state, event]


def _charge(step: HoldStep, hold: Hold, counted: list[alcada.Allowance], ruling: alcada.Ruling | None) -> None:
    # Counted even where there is no limit yet, since one can be set in the middle of its period.
    hold.charged = {each.counter: each.amount_cents for each in counted}
    if ruling:
        hold.charged[ruling.allowance.counter] = ruling.allowance.amount_cents
    step.account.add(hold.charged, sign=1, now=step.now)


def _uncharge(step: HoldStep, hold: Hold) -> None:
    """Gives back what was charged, to the periods that it was charged to."""
    if hold.charged:
        step.account.add(hold.charged, sign=-1, now=step.now)
        hold.charged = {}
