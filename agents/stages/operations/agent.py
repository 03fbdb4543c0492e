"""Operations: the stage around the status funnel, and the only writer of outcomes."""

from typing import get_args

from cabine.agents.contracts import topics
from cabine.agents.contracts.records import (
    BatchMember,
    Booked,
    CreditCheck,
    Draft,
    GiveBack,
    OperationForgotten,
    OrderImported,
    Spent,
)
from cabine.agents.stages.general.ageing import age_key
from cabine.agents.stages.limits.batches import member_key
from cabine.agents.stages.packing import Packer
from cabine.agents.stages.setup import order_key
from cabine.agents.stages.stage import Stage
from cabine.agents.stages.treasury.positions import TREASURY
from cabine.pix import funnel, inquiry, limits, screening
from cabine.pix.facts import Evidence, Fact, Gate, Imported, Screening
from cabine.pix.lifecycle import Status
from cabine.pix.operation import Operation
from cabine.pix.step import OperationStep
from cabine.pix.time import DAY, SECOND, Instant
from cabine.pix.transfers import Return, key_of
from cabine.schemas import published
from cabine.streams.lane import Refused
from cabine.streams.processor import AnyTopic
from cabine.tables.rows import Age, Break, Breaks, EarlyEvidence, QueuedQuery

_MAX_EARLY_EVIDENCE = 100
# Of one operation. `alerts` has any beyond this.
_MAX_BREAKS = 100
# Added to an order's key where money that left by some other way is counted, since its own key has been given back.
_ELSEWHERE = "/elsewhere"


def unknown_operation(key: str) -> Refused:
    return Refused("unknown_operation", f"this lane has no operation {key}")


def _gate(gate: Gate, order: Screening) -> tuple[AnyTopic, str]:
    if gate == "antifraud":
        return topics.fraud_checks, order.operation_key
    if gate == "limits":
        return topics.limits, f"{limits.account_key(order.payer)}/{order.operation_key}"
    return topics.treasury, f"{TREASURY}/{order.operation_key}"


class Operations(Stage):
    def register(self) -> None:
        self._packer = Packer(self)
        for kind in get_args(Fact):
            self.takes(topics.operations, kind, self._fact)
        self.takes(topics.operations, Draft, lambda _, draft: self._packer.close(draft))
        # By way of the general stage, so that an import never delays a payment.
        self.takes(topics.general, Imported, lambda key, fact: self.emit(topics.operations, key, fact))
        self.tables.operations.on_due(topics.operations, self._on_time)
        self.tables.query_queue.on_due(topics.operations, self._ask, per_second=self.setup.queries_per_second)
        self.tables.early_evidence.on_due(topics.operations, self._give_up_waiting)

    def _fact(self, key: str, fact: Fact) -> None:
        operation = self.tables.operations.find(key)
        if operation is None:
            operation = funnel.begin(fact, self.now, self.setup.policy)
            if operation is None:
                self._wait(key, fact)
                return
            self._release_early_evidence(key)
        step = self.step(operation)
        funnel.advance(step, fact)
        self.store(key, step)
        if step.parks:
            self.processor.park(topics.operations, key, fact, Refused(*step.parks))

    def _on_time(self, key: str, operation: Operation, as_of: Instant) -> None:
        expires_at = funnel.expires_at(operation, self.timing)
        if expires_at is not None and expires_at <= as_of:
            del self.tables.operations[key]
            if operation.order:
                self.emit(
                    topics.intake, order_key(operation.order.client_id, operation.order.order_id), OperationForgotten()
                )
            return
        step, ages_passed = self.step(operation), operation.ages_passed
        funnel.on_time(step)
        if operation.ages_passed > ages_passed:
            self.emit(topics.general, age_key(key), Age(operation.ages_passed, False, self.now))
        self.store(key, step)

    def _ask(self, key: str, _: QueuedQuery, as_of: Instant) -> None:
        """The query queue is drained at the rate of its budget, however many operations are stuck."""
        del self.tables.query_queue[key]
        if operation := self.tables.operations.find(key):
            step = self.step(operation)
            inquiry.ask(step, as_of)
            self.store(key, step)

    def _give_up_waiting(self, key: str, row: EarlyEvidence, as_of: Instant) -> None:
        del self.tables.early_evidence[key]
        for fact in row.facts:
            self.processor.park(topics.operations, key, fact, unknown_operation(key))

    def _wait(self, key: str, fact: Fact) -> None:
        row = self.tables.early_evidence.find(key) or EarlyEvidence([], self.now + self.timing.evidence_wait_ms)
        if not isinstance(fact, Evidence) or self.processor.is_retrying or len(row.facts) >= _MAX_EARLY_EVIDENCE:
            raise unknown_operation(key)
        if fact not in row.facts:
            row.facts.append(fact)
            self.tables.early_evidence[key] = row

    def _release_early_evidence(self, key: str) -> None:
        if row := self.tables.early_evidence.find(key):
            del self.tables.early_evidence[key]
            for fact in row.facts:
                self.emit(topics.operations, key, fact)

    def step(self, operation: Operation) -> OperationStep:
        transfer = operation.transfer
        payment = self.tables.operations.find(transfer.end_to_end_id) if isinstance(transfer, Return) else None
        state = self.lane_state()
        return OperationStep(
            operation,
            payment,
            self.now,
            self.policy_under(state),
            self._packer.reserve,
            self.controls(state),
            state.stopped,
        )

    def store(self, key: str, step: OperationStep) -> None:
        operation, payment = step.operation, step.payment
        operation_id, end_to_end_id = operation.transfer.operation_id, operation.transfer.end_to_end_id
        self.tables.operations[key] = operation
        if payment is not None and step.events:
            self.tables.operations[end_to_end_id] = payment
        for event in step.events:
            self.emit(topics.events, end_to_end_id, published.event(event))
        if step.imported:
            self._moved_in(step)
        elif step.finished:
            self._finish(key, step)
        elif step.publishes_late:
            self._publish_outcome(step)
        if step.gives_back or step.finished:
            self._leave_gates(key, step)
        for kind, text in step.alerts:
            self.alert(kind, text, operation_id)
        for text in step.breaks:
            self._add_break(key, operation_id, text)
        for target, fact in step.follow_ups:
            self.emit(topics.operations, target, fact)
        for asked, urgent in step.asks:
            self.tables.query_queue[key_of(asked.transfer)] = QueuedQuery(0 if urgent else self.now // SECOND * SECOND)
        if step.checks_credit:
            request = published.credit_check(operation, payment)
            self.emit(topics.credit_checks, key, CreditCheck(request, operation.deadline_at, step.checks_credit))
        if step.visits:
            self._visit(key, step.visits, step)
        if step.sends:
            self._packer.place(operation)

    def _visit(self, key: str, gate: Gate, step: OperationStep) -> None:
        order = screening.describe(step.operation, step.payment)
        if gate == "antifraud":
            order.deadline_at = screening.due_at(step.operation)
        if gate == "limits" and order.context.batch_id:
            self._answer_roll_call(key, step, order)
        else:
            self.emit(*_gate(gate, order), order)

    def _leave_gates(self, key: str, step: OperationStep) -> None:
        """Tells the gates that have counted an order, and its batch, that it will not be paid."""
        for gate in step.gives_back:
            if gate != "antifraud":
                self.emit(*_gate(gate, screening.describe(step.operation, step.payment)), GiveBack(self.now))
        self._answer_roll_call(key, step, None)

    def _answer_roll_call(self, key: str, step: OperationStep, order: Screening | None) -> None:
        """An order that has passed every gate has no context any more, and its batch hears no more of it."""
        operation, context = step.operation, step.operation.context
        if not (context and context.batch_id and operation.order):
            return
        has_account = step.payment is not None or not isinstance(operation.transfer, Return)
        member = BatchMember(
            client_id=operation.order.client_id,
            batch_id=context.batch_id,
            account_key=limits.account_key(screening.describe(operation, step.payment).payer) if has_account else None,
            size=max(0, context.batch_size or 0),
            send_at=context.send_at or 0,
            ordered_at=operation.created_at,
            order=order,
        )
        self.emit(topics.limits, member_key(member, key), member)

    def _add_break(self, key: str, operation_id: str, text: str) -> None:
        self.alert("reconciliation_break", text, operation_id)
        breaks = self.tables.breaks.find(key) or Breaks()
        breaks.found = [*breaks.found[: _MAX_BREAKS - 1], Break(self.now, text)]
        self.tables.breaks[key] = breaks
        all_texts = " ".join(each.text for each in breaks.found)
        self.show("break", operation_id, {"at": breaks.found[0].at, "key": key, "text": all_texts})

    def _moved_in(self, step: OperationStep) -> None:
        operation = step.operation
        if operation.order:
            self.emit(topics.intake, order_key(operation.order.client_id, operation.order.order_id), OrderImported())
        if not operation.rejection:
            self.count_spent(operation, operation.created_at)

    def count_spent(self, operation: Operation, at: Instant, key_suffix: str = "") -> None:
        """Has the limits count a recent payment that did not leave through them."""
        if self.now - at < DAY and operation.direction == "outgoing" and not isinstance(operation.transfer, Return):
            order = screening.describe(operation, None)
            topic, key = _gate("limits", order)
            self.emit(topic, key + key_suffix, Spent(order, at))

    def _finish(self, key: str, step: OperationStep) -> None:
        operation = step.operation
        if step.publishes_outcome:
            self._publish_outcome(step)
            if operation.status is Status.SETTLED:
                self._book(key, operation)
        if operation.ages_passed:
            self.emit(topics.general, age_key(key), Age(operation.ages_passed, True, self.now))

    def _publish_outcome(self, step: OperationStep) -> None:
        operation = step.operation
        if operation.status is Status.SETTLED:
            self.emit(topics.settled, operation.transfer.end_to_end_id, published.settled(operation, step.payment))
        else:
            self.emit(topics.rejected, operation.transfer.end_to_end_id, published.rejected(operation))

    def _book(self, key: str, operation: Operation) -> None:
        """Has the treasury move an indirect participant's position for a settled operation."""
        transfer, incoming = operation.transfer, operation.direction == "incoming"
        if operation.dispute:
            key += _ELSEWHERE
            self.count_spent(operation, operation.settled_at or self.now, _ELSEWHERE)
        if (participant := transfer.receiver_ispb if incoming else transfer.payer_ispb) not in ("", self.ispb):
            change = participant, transfer.amount_cents if incoming else -transfer.amount_cents
            booked = Booked("credit" if incoming else "payment", transfer.operation_id, [change], self.now)
            self.emit(topics.treasury, f"{TREASURY}/{key}", booked)
