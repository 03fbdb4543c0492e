"""The roll call of batches: every member comes here first, whatever its payer account. See pix/batches.py."""

from hashlib import sha256
from urllib.parse import quote

from cabine.agents.contracts import topics
from cabine.agents.contracts.records import BatchFailed, BatchMember
from cabine.agents.stages.stage import Stage
from cabine.pix import batches
from cabine.pix.facts import Screened
from cabine.tables.rows import Trace


def member_key(member: BatchMember, operation_key: str) -> str:
    """It starts with the key of the batch's roll."""
    roll_key = sha256(f"{member.client_id} {member.batch_id}".encode()).hexdigest()[:24]
    return f"{roll_key}/{operation_key}"


def batch_key(account_key: str, client_id: str, batch_id: str) -> str:
    """Where a batch is kept, beside its payer's account."""
    return f"{account_key}/{client_id}/{quote(batch_id, safe='')}"


class RollCall(Stage):
    def register(self) -> None:
        self.takes(topics.limits, BatchMember, self._call)
        self.tables.rolls.expire(topics.limits)
        self.tables.roll_members.expire(topics.limits)

    def _call(self, key: str, member: BatchMember) -> None:
        expires_at = member.ordered_at + batches.KEPT_MS
        if key in self.tables.roll_members or self.now >= expires_at:
            return
        self.tables.roll_members[key] = Trace(expires_at)

        order, roll_key = member.order, key.partition("/")[0]
        called = batches.Member(member.account_key, member.size, member.send_at, is_rejected=order is None)
        roll = batches.call(self.tables.rolls.find(roll_key), called, self.now)
        self.tables.rolls[roll_key] = roll
        if roll.failure and roll.account_key:
            failed = BatchFailed(roll.failure, roll.size, self.now)
            self.emit(topics.limits, batch_key(roll.account_key, member.client_id, member.batch_id), failed)
        if order and roll.failure:
            self.emit(topics.operations, order.operation_key, Screened("limits", roll.failure))
        elif order:
            self.emit(topics.limits, f"{member.account_key}/{order.operation_key}", order)
