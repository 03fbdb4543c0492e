"""The limits gate: takes each order under its payer's account, and answers at once or holds it.

pix/holds.py decides. steps.py loads what it needs, and then stores and emits what it has decided.
"""

from msgspec.structs import replace

from cabine.agents import topology
from cabine.agents.base.stage import Result
from cabine.agents.base.task import Task
from cabine.agents.contracts import actions, keys
from cabine.agents.contracts.actions import Command
from cabine.agents.contracts.records import BatchFailed, GiveBack, Spent
from cabine.agents.stages.limits.steps import batch_key_of, member_keys, step_on_account, step_on_hold
from cabine.pix import holds
from cabine.pix.batches import Batch
from cabine.pix.codes import Rejecter, Rejection
from cabine.pix.facts import Screened, Screening
from cabine.pix.holds import Hold
from cabine.pix.time import HOUR, Instant
from cabine.tables import Tables

# An order that is read this long after its deadline is a replay, or has been rejected by its operation's timer.
_IGNORED_AFTER_MS = 12 * HOUR

topology.limits.expires(Tables.accounts)
topology.limits.expires(Tables.batch_pages)


@topology.limits.on(Screening)
def screen(task: Task, key: str, order: Screening) -> None:
    if task.now < order.deadline_at + _IGNORED_AFTER_MS:
        with step_on_account(task, key, batch_key_of(key, order), order.context.batch_size) as step:
            holds.screen(step, key, order)


@topology.limits.on(GiveBack)
def give_back(task: Task, key: str, _: GiveBack) -> None:
    with step_on_hold(task, key) as step:
        holds.give_back(step, key)


@topology.limits.on(Spent)
def count_spent(task: Task, key: str, record: Spent) -> None:
    with step_on_account(task, key) as step:
        holds.count_spent(step, key, record.order, record.at)


@topology.limits.on(BatchFailed)
def fail_batch(task: Task, key: str, record: BatchFailed) -> None:
    if task.now < record.at + _IGNORED_AFTER_MS:
        with step_on_account(task, key, batch_key=key, batch_size=record.size) as step:
            holds.lose_member(step, record.rejection)


@topology.limits.on_due(Tables.holds)
def on_hold_due(task: Task, key: str, hold: Hold, as_of: Instant) -> None:
    """A waiting order's date has come, or its approval has lapsed. The row of any other order is forgotten."""
    if hold.order is None:
        del task.tables.holds[key]
        return
    with step_on_hold(task, key) as step:
        holds.on_time(step, key, hold)


@topology.limits.on_due(Tables.batches)
def on_batch_due(task: Task, key: str, batch: Batch, as_of: Instant) -> None:
    if as_of >= batch.expires_at:
        del task.tables.batches[key]
        return
    first_id = keys.last_part(next(member_keys(task, batch)))
    task.alert("batch_incomplete", f"A batch has {batch.count} of its {batch.size} orders.", first_id)
    task.tables.batches[key] = replace(batch, alert_at=None)


def _hold_key(task: Task, action: actions.OnHold, command: Command) -> str:
    """The API has looked it up."""
    return command.operation_key or ""


@topology.limits.obeys(actions.Approve, key=_hold_key)
def approve(task: Task, key: str, _: actions.Approve, command: Command) -> Result:
    with step_on_hold(task, key) as step:
        hold = holds.approve(step, key, command.actor)
    result: dict[str, object] = {"approvals": len(hold.approvers), "needed": hold.approvals}
    for told, news in step.news:
        if told is hold and isinstance(news, Screened) and news.rejection:
            result |= {"status": "rejected", "reason": news.rejection.detail}
    return result


@topology.limits.obeys(actions.Refuse, key=_hold_key)
def refuse(task: Task, key: str, action: actions.Refuse, _: Command) -> Result:
    with step_on_hold(task, key) as step:
        holds.give_up(step, key, "refused", Rejection("operators", "not_approved", None, action.reason))
    return {}


@topology.limits.obeys(actions.Cancel, key=_hold_key)
def cancel(task: Task, key: str, _: actions.Cancel, command: Command) -> Result:
    by: Rejecter = "core" if "client" in command.roles else "operators"
    with step_on_hold(task, key) as step:
        holds.give_up(step, key, "cancelled", Rejection(by, "cancelled"))
    return {}
