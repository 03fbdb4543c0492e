"""The roll call of batches: every member comes here first, whatever its payer's account. See pix/batches.py."""

from cabine.agents import topology
from cabine.agents.base.task import Task
from cabine.agents.contracts import keys, topics
from cabine.agents.contracts.records import BatchFailed, BatchMember
from cabine.pix import batches
from cabine.pix.facts import Screened
from cabine.tables import Tables
from cabine.tables.declaration import Trace

topology.limits.expires(Tables.rolls)
topology.limits.expires(Tables.roll_members)


@topology.limits.on(BatchMember)
def call_member(task: Task, key: str, member: BatchMember) -> None:
    """Counts a member once. It goes on to its account, unless its batch can no longer be whole."""
    expires_at = member.ordered_at + batches.KEPT_MS
    if key in task.tables.roll_members or task.now >= expires_at:
        return
    task.tables.roll_members[key] = Trace(expires_at)

    order = member.order
    roll_key = keys.first_part(key)
    called = batches.Member(member.account_key, member.size, member.send_at, is_rejected=order is None)
    roll = batches.count_member(task.tables.rolls.find(roll_key), called, task.now)
    task.tables.rolls[roll_key] = roll

    if roll.failure and roll.account_key:
        batch_key = keys.batch_key(roll.account_key, member.client_id, member.batch_id)
        task.emit(topics.limits, batch_key, BatchFailed(roll.failure, roll.size, task.now))
    if order and roll.failure:
        task.emit(topics.operations, order.operation_key, Screened("limits", roll.failure))
    elif order:
        task.emit(topics.limits, keys.hold_key(str(member.account_key), order.operation_key), order)
