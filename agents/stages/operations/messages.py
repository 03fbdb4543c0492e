"""Our messages about operations: payments (pacs.008), returns (pacs.004), answers (pacs.002), queries (camt.060)."""

from typing import Any, NamedTuple

from msgspec import Struct

from cabine.agents import topology
from cabine.agents.base.task import Task
from cabine.agents.contracts import topics
from cabine.agents.contracts.records import Draft
from cabine.agents.stages import outbox
from cabine.pix.facts import Role
from cabine.pix.operation import Operation
from cabine.pix.time import MINUTE, Instant
from cabine.pix.transfers import Payment, Return, key_of
from cabine.spi import bucket
from cabine.spi.messages import camt060, pacs002, pacs004, pacs008
from cabine.spi.messages.common import AnyType
from cabine.streams.processor import AnyTopic

# Short, so that an outage leaves no backlog of questions in the outbox.
_QUERY_SEND_WITHIN_MS = MINUTE
_SCHEDULED_PER_MESSAGE = 500


class _Kind(NamedTuple):
    """Tells the packer which operations can share a message."""

    role: Role
    priority: str

    @property
    def capacity(self) -> int:
        if self.role == "query":
            return 1
        return _SCHEDULED_PER_MESSAGE if self.priority == "PAGAGD" else bucket.TRANSACTIONS_PER_MESSAGE

    def record(self, message_id: str, send_by: Instant, items: dict[str, Any]) -> tuple[AnyTopic, Draft]:
        draft = Draft(message_id, self.role, self.priority, send_by, operation_keys=list(items))
        if self.role == "answer":
            draft.answers = list(items.values())
        else:
            draft.transfers = list(items.values())
        return topics.operations, draft


def reserve(task: Task, operation: Operation, role: Role) -> str:
    """Finds an operation a place in a message, and returns the message's MsgId."""
    priority = operation.transfer.priority
    if role == "transfer":
        send_by = operation.deadline_at
    elif role == "answer":
        send_by = task.now + task.timing.limit_ms(priority)
    else:
        send_by = task.now + min(_QUERY_SEND_WITHIN_MS, task.timing.query_timeout_ms)
    return task.packer.reserve(_Kind(role, priority), key_of(operation.transfer), send_by)


def place(task: Task, operation: Operation, role: Role) -> None:
    """Puts an operation in the place reserved. The packer then sends the whole message to `send`, as a `Draft`."""
    task.packer.place(_answer(task, operation) if role == "answer" else operation.transfer)


def _answer(task: Task, operation: Operation) -> pacs002.Status:
    transfer = operation.transfer
    code = operation.answer or ""
    if code == "ACSP":
        return pacs002.Status(transfer.operation_id, transfer.end_to_end_id, "ACSP")
    is_known = pacs002.TYPE.has(code, task.setup.version(pacs002.TYPE))
    reason = pacs002.Reason(code if is_known else "DS04")
    return pacs002.Status(transfer.operation_id, transfer.end_to_end_id, "RJCT", [reason])


@topology.operations.on(Draft)
def send(task: Task, _: str, draft: Draft) -> None:
    """Writes a packed message, and puts it in the outbox."""
    outbox.post(
        task,
        *_body(task, draft),
        message_id=draft.message_id,
        role=draft.role,
        send_by=draft.send_by,
        about=draft.operation_keys,
        needs_taking=draft.role == "transfer" and draft.priority != "PAGPRI",
        is_scheduled=draft.priority == "PAGAGD" and draft.role != "query",
    )


def _body(task: Task, draft: Draft) -> tuple[AnyType, Struct]:
    header = draft.message_id, task.now
    if draft.role == "answer":
        return pacs002.TYPE, pacs002.Statuses(*header, draft.answers)
    if draft.role == "query":
        [transfer] = draft.transfers
        return camt060.TYPE, camt060.Question(*header, "camt.054", task.ispb, transfer.operation_id)
    if payments := [each for each in draft.transfers if isinstance(each, Payment)]:
        return pacs008.TYPE, pacs008.Payments(*header, draft.priority, payments)
    return pacs004.TYPE, pacs004.Returns(*header, [each for each in draft.transfers if isinstance(each, Return)])
