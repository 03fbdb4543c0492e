"""Packs a batch's transactions into messages. A signature and a request cost far more than a transaction does."""

from msgspec import Struct

from cabine.agents.contracts import topics
from cabine.agents.contracts.records import Draft
from cabine.agents.stages.stage import Stage
from cabine.pix.facts import Role
from cabine.pix.operation import Operation
from cabine.pix.time import MINUTE, SECOND
from cabine.pix.transfers import Payment, Return, key_of
from cabine.spi.messages import camt060, pacs002, pacs004, pacs008
from cabine.spi.messages.common import AnyType

# A message takes the earliest `send_by` of its transactions, so only those this close share one.
_SEND_BY_SPREAD_MS = 2 * SECOND
# Short, so that an outage leaves no backlog of questions in the outbox.
_QUERY_SEND_WITHIN_MS = MINUTE


class Packer:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._open: dict[tuple[int, Role, str], Draft] = {}

    def reserve(self, operation: Operation, role: Role) -> str:
        """The MsgId that the operation will go under, if `place` follows."""
        stage, priority = self._stage, operation.transfer.priority
        if role == "transfer":
            send_by = operation.deadline_at
        elif role == "answer":
            send_by = stage.now + stage.timing.limit_ms(priority)
        else:
            send_by = stage.now + min(_QUERY_SEND_WITHIN_MS, stage.timing.query_timeout_ms)
        draft = self._open.get((stage.processor.partition, role, priority))
        if (
            draft is None
            or len(draft.operation_keys) == (1 if role == "query" else 500 if priority == "PAGAGD" else 10)
            or abs(draft.send_by - send_by) > _SEND_BY_SPREAD_MS
            or key_of(operation.transfer) in draft.operation_keys
        ):
            draft = Draft(stage.mint_message_id(), role, priority, send_by)
        self._reserved = draft, send_by
        return draft.message_id

    def place(self, operation: Operation) -> None:
        """Must be a handler's last act, since no savepoint can undo it."""
        (draft, send_by), transfer = self._reserved, operation.transfer
        if not draft.operation_keys:
            # The draft comes back to `close` in the transaction's next round, with all that has joined it by then.
            self._stage.emit(topics.operations, key_of(transfer), draft)
            self._open[self._stage.processor.partition, draft.role, draft.priority] = draft
        draft.send_by = min(draft.send_by, send_by)
        draft.operation_keys.append(key_of(transfer))
        if draft.role == "answer":
            draft.answers.append(self._answer(operation))
        else:
            draft.transfers.append(transfer)

    def close(self, draft: Draft) -> None:
        stage = self._stage
        slot = stage.processor.partition, draft.role, draft.priority
        if self._open.get(slot) is draft:
            del self._open[slot]
        needs_taking = draft.role == "transfer" and draft.priority != "PAGPRI"
        scheduled = draft.priority == "PAGAGD" and draft.role != "query"
        stage.post(
            *self._body(draft),
            draft.message_id,
            draft.role,
            draft.send_by,
            draft.operation_keys,
            needs_taking,
            scheduled,
        )

    def _answer(self, operation: Operation) -> pacs002.Status:
        transfer, code = operation.transfer, operation.answer or ""
        if code == "ACSP":
            return pacs002.Status(transfer.operation_id, transfer.end_to_end_id, "ACSP")
        known = pacs002.TYPE.has(code, self._stage.setup.version(pacs002.TYPE))
        reason = pacs002.Reason(code if known else "DS04")
        return pacs002.Status(transfer.operation_id, transfer.end_to_end_id, "RJCT", [reason])

    def _body(self, draft: Draft) -> tuple[AnyType, Struct]:
        head = draft.message_id, self._stage.now
        if draft.role == "answer":
            return pacs002.TYPE, pacs002.Statuses(*head, draft.answers)
        if draft.role == "query":
            subject = draft.transfers[0].operation_id
            return camt060.TYPE, camt060.Question(*head, "camt.054", self._stage.ispb, subject)
        if payments := [each for each in draft.transfers if isinstance(each, Payment)]:
            return pacs008.TYPE, pacs008.Payments(*head, draft.priority, payments)
        return pacs004.TYPE, pacs004.Returns(*head, [each for each in draft.transfers if isinstance(each, Return)])
