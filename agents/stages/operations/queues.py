"""The queues that operators work: parked records, orphans, operations that were never answered, and breaks.

Whatever may end an operation is obeyed on that operation's partition, through the status funnel.
"""

from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from cabine.agents.contracts import actions, topics
from cabine.agents.contracts.actions import Command
from cabine.agents.contracts.records import AuthenticOrder, BatchScreening, Booked, Draft, GiveBack, Outgoing, Spent
from cabine.agents.stages.operations.agent import Operations, unknown_operation
from cabine.agents.stages.setup import Setup
from cabine.agents.stages.stage import Result, Stage, Wiring
from cabine.pix import disputes, funnel
from cabine.pix.brake import LaneState
from cabine.pix.codes import Rejection
from cabine.pix.facts import Evidence, Inadmissible, Ordered, Received, Screened
from cabine.pix.lifecycle import Status
from cabine.pix.step import OperationStep
from cabine.streams.lane import Refused
from cabine.streams.parking import PARKED, Parked
from cabine.streams.processor import AnyTopic, Processor
from cabine.streams.seal import BrokenSeal
from cabine.streams.topic import Due
from cabine.tables import Tables


def _parked(command: Command) -> Parked:
    assert command.parked is not None
    return command.parked


def _operation_key(command: Command) -> str:
    return command.operation_key or command.action.operation_id


class Queues(Stage):
    def __init__(
        self, processor: Processor, tables: Tables, setup: Setup, wiring: Wiring, operations: Operations
    ) -> None:
        super().__init__(processor, tables, setup, wiring)
        self._operations = operations

    def register(self) -> None:
        stage = topics.operations
        self.obeys(actions.Redrive, topics.general, self._redrive)
        self.obeys(actions.Dismiss, stage, self._dismiss, key=self._key_of_parked)
        self.obeys(actions.AttachOrder, stage, self._attach, key=self._key_of_parked, version=self._version)
        self.obeys(actions.ReleaseOrphan, stage, self._release_orphan, key=_operation_key, version=self._version)
        self.obeys(actions.Close, stage, self._close, key=_operation_key, version=self._version)
        self.obeys(actions.ResolveBreak, stage, self._resolve_break, key=_operation_key)
        self.processor.on_retried = self._retried

    def _step(self, key: str) -> OperationStep:
        operation = self.tables.operations.find(key)
        if operation is None:
            raise unknown_operation(key)
        return self._operations.step(operation)

    def _version(self, key: str, _: Command) -> str:
        """A break is news that the two operators must have seen."""
        operation = self.tables.operations.find(key)
        return str(operation.break_count if operation else 0)

    # Parked records.

    def _redrive(self, _: str, command: Command) -> Result:
        parked = _parked(command)
        token = msgpack.encode(replace(command, parked=None))
        try:
            self.processor.redrive(parked, topics.BY_NAME[parked.topic], token)
        except BrokenSeal as error:
            raise Refused("broken_seal", str(error)) from None
        return None

    def _retried(self, token: bytes, again: Parked | None) -> None:
        command = msgpack.decode(token, type=Command)
        if again is None:
            self.conclude(command, "done", {})
        else:
            reason = f"it was parked again, as {again.cause}: {again.text}"
            self.conclude(command, "refused", {"reason": reason, "parked_id": again.id})

    def _open(self, parked: Parked) -> tuple[AnyTopic, str, Any]:
        """A parked record as its stage takes it. The record is None if nobody that we know wrote it."""
        topic = topics.BY_NAME[parked.topic]
        try:
            if topic is topics.orders:
                return topics.intake, *self.setup.authenticate(parked.record)
            return topic, parked.record.key.decode(), self.processor.lane.open(topic, parked.record, parked.topic_name)
        except (Refused, BrokenSeal, ValueError):
            return topic, "", None

    def _key_of_parked(self, command: Command) -> str:
        _, key, record = self._open(_parked(command))
        return key if isinstance(record, Ordered) else command.id

    def _dismiss(self, _: str, command: Command) -> Result:
        parked = _parked(command)
        topic, key, record = self._open(parked)
        rejection = Rejection("operators", "dismissed", None, command.action.reason)
        match record:
            case Draft() | Outgoing():
                raise Refused("not_allowed", "it may have reached the SPI, so only the SPI can end it: redrive it")
            case Due():
                raise Refused("not_allowed", "it is a timer, without which something would wait for ever: redrive it")
            case GiveBack() | Booked() | Spent() | LaneState():
                raise Refused("not_allowed", "a limit, a position or the controls would stay wrong: redrive it")
            case Screened(drawn=True):
                raise Refused("not_allowed", "the rest of its batch has left: redrive it")
            case Received() | Evidence() if parked.cause == "error":
                raise Refused("not_allowed", "a Pix could be left with no outcome: redrive it")
            case Ordered():
                self._dismiss_order(key, record, rejection)
            case AuthenticOrder():
                self.emit(topic, key, replace(record, fault=rejection))
            # An order that has waited has no deadline until its verdict comes.
            case Screened():
                self.emit(topic, key, replace(record, rejection=rejection))
            case BatchScreening():
                for draw in record.draws:
                    self.emit(topics.operations, draw.operation_key, Screened("limits", rejection))
        self.emit(PARKED, parked.id, None)
        return {}

    def _dismiss_order(self, key: str, order: Ordered, rejection: Rejection) -> None:
        if key in self.tables.operations:
            step = self._step(key)
            disputes.dismiss(step, order, rejection)
            self._operations.store(key, step)
        # An older one may have had an outcome, under an operation that is now forgotten.
        elif self.now - order.order.issued_at < self.timing.retention_ms:
            self.emit(topics.operations, key, replace(order, fault=rejection))

    def _attach(self, key: str, command: Command) -> Result:
        parked = _parked(command)
        order = self._open(parked)[2]
        if not isinstance(order, Ordered):
            raise Refused("not_allowed", "the record is not an order whose id is in use")
        step = self._step(key)
        funnel.attach_order(step, order, command.action.statement)
        self.emit(PARKED, parked.id, None)
        if step.operation.status is Status.SETTLED:
            # The order names the account as the limits know it, which the SPI's entry may not.
            ordered = replace(step.operation, transfer=order.transfer, context=order.context)
            self._operations.count_spent(ordered, step.operation.settled_at or self.now)
        return self._ended(key, step)

    # Orphans, and operations that were never answered.

    def _release_orphan(self, key: str, command: Command) -> Result:
        step = self._step(key)
        funnel.release_orphan(step, command.action.statement)
        return self._ended(key, step)

    def _close(self, key: str, command: Command) -> Result:
        step, action = self._step(key), command.action
        accounting_date = str(action.accounting_date) if action.accounting_date else None
        funnel.close(step, action.settled, action.statement, accounting_date)
        return self._ended(key, step)

    def _ended(self, key: str, step: OperationStep) -> dict[str, Any]:
        self._operations.store(key, step)
        operation = step.operation
        return {
            "operation_id": operation.transfer.operation_id,
            "status": operation.status.value,
            "published": step.publishes_outcome,
        }

    # Breaks.

    def _resolve_break(self, key: str, command: Command) -> Result:
        breaks, operation = self.tables.breaks.find(key), self.tables.operations.find(key)
        if breaks is None and not command.break_is_listed:
            raise Inadmissible("not_allowed", "the operation has no break")
        if breaks and breaks.found[-1].at > command.issued_at:
            raise Inadmissible("not_allowed", "it has had another break since: read that one first")
        del self.tables.breaks[key]
        self.show("break", command.action.operation_id, None)
        if operation is None or operation.status is not Status.DISPUTED:
            return {}
        step = self._step(key)
        funnel.resolve_dispute(step)
        return self._ended(key, step)
