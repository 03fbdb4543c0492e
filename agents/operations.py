"""Operations: the stage around the status funnel, and the only writer of outcomes."""

from typing import get_args

from agents import actions, topics
from agents.actions import Command
from agents.ageing import age_key
from agents.packer import Packer
from agents.positions import TREASURY
from agents.records import Booked, CreditCheck, Draft, GiveBack, OperationForgotten, OrderImported, Spent
from agents.setup import order_key
from agents.stage import Result, Stage
from pix import funnel, inquiry, limits, screening
from pix.facts import Evidence, Fact, Gate, Imported, Screening
from pix.lifecycle import Status
from pix.operation import Operation
from pix.step import Step
from pix.time import DAY, SECOND, Instant
from pix.transfers import Return, key_of
from schemas import published
from streams.lane import Refused
from streams.processor import AnyTopic
from tables.rows import Age, EarlyEvidence, QueuedQuery

_MAX_EARLY_EVIDENCE = 100


def _unknown(key: str) -> Refused:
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
        for action in (actions.ReleaseOrphan, actions.Close):
            self.obeys(action, topics.operations, self._decide, key=lambda command: command.operation_key or "")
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
        step = self._step(operation)
        funnel.advance(step, fact)
        self._store(key, step)

    def _decide(self, key: str, command: Command) -> Result:
        operation, action = self.tables.operations.find(key), command.action
        if operation is None:
            raise _unknown(key)
        step = self._step(operation)
        if isinstance(action, actions.Close):
            day = action.accounting_date
            funnel.close(step, action.settled, action.statement, str(day) if day else None)
        else:
            funnel.release_orphan(step, action.statement)
        self._store(key, step)
        return {"status": operation.status.value}

    def _on_time(self, key: str, operation: Operation, as_of: Instant) -> None:
        expires_at = funnel.expires_at(operation, self.timing)
        if expires_at is not None and expires_at <= as_of:
            del self.tables.operations[key]
            if operation.order:
                self.emit(
                    topics.intake, order_key(operation.order.client_id, operation.order.order_id), OperationForgotten()
                )
            return
        step, ages_passed = self._step(operation), operation.ages_passed
        funnel.on_time(step)
        if operation.ages_passed > ages_passed:
            self.emit(topics.general, age_key(key), Age(operation.ages_passed, False, self.now))
        self._store(key, step)

    def _ask(self, key: str, _: QueuedQuery, as_of: Instant) -> None:
        """The query queue is drained at the rate of its budget, however many operations are stuck."""
        del self.tables.query_queue[key]
        if operation := self.tables.operations.find(key):
            step = self._step(operation)
            inquiry.ask(step, as_of)
            self._store(key, step)

    def _give_up_waiting(self, key: str, row: EarlyEvidence, as_of: Instant) -> None:
        del self.tables.early_evidence[key]
        for fact in row.facts:
            self.processor.park(topics.operations, key, fact, _unknown(key))

    def _wait(self, key: str, fact: Fact) -> None:
        row = self.tables.early_evidence.find(key) or EarlyEvidence([], self.now + self.timing.evidence_wait_ms)
        if not isinstance(fact, Evidence) or len(row.facts) >= _MAX_EARLY_EVIDENCE:
            raise _unknown(key)
        if fact not in row.facts:
            row.facts.append(fact)
            self.tables.early_evidence[key] = row

    def _release_early_evidence(self, key: str) -> None:
        if row := self.tables.early_evidence.find(key):
            del self.tables.early_evidence[key]
            for fact in row.facts:
                self.emit(topics.operations, key, fact)

    def _step(self, operation: Operation) -> Step:
        transfer = operation.transfer
        payment = self.tables.operations.find(transfer.end_to_end_id) if isinstance(transfer, Return) else None
        state = self.lane_state()
        return Step(
            operation,
            payment,
            self.now,
            self.policy_under(state),
            self._packer.reserve,
            self.controls(state),
            state.stopped,
        )

    def _store(self, key: str, step: Step) -> None:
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
        for kind, text in step.alerts:
            self.alert(kind, text, operation_id)
            if kind == "reconciliation_break":
                self.show("break", operation_id, {"text": text})
        for target, fact in step.follow_ups:
            self.emit(topics.operations, target, fact)
        for asked, urgent in step.asks:
            self.tables.query_queue[key_of(asked.transfer)] = QueuedQuery(0 if urgent else self.now // SECOND * SECOND)
        if step.checks_credit:
            request = published.credit_check(operation, payment)
            self.emit(topics.credit_checks, key, CreditCheck(request, operation.deadline_at, step.checks_credit))
        if step.visits:
            order = screening.describe(operation, payment)
            if step.visits == "antifraud":
                order.deadline_at = screening.due_at(operation)
            self.emit(*_gate(step.visits, order), order)
        if step.sends:
            self._packer.place(operation)

    def _moved_in(self, step: Step) -> None:
        operation = step.operation
        if operation.order:
            self.emit(topics.intake, order_key(operation.order.client_id, operation.order.order_id), OrderImported())
        recent = self.now - operation.created_at < DAY
        if (
            recent
            and operation.direction == "outgoing"
            and not isinstance(operation.transfer, Return)
            and not operation.rejection
        ):
            order = screening.describe(operation, None)
            self.emit(*_gate("limits", order), Spent(order, operation.created_at))

    def _finish(self, key: str, step: Step) -> None:
        operation = step.operation
        end_to_end_id = operation.transfer.end_to_end_id
        if operation.status is Status.SETTLED:
            self.emit(topics.settled, end_to_end_id, published.settled(operation, step.payment))
            transfer, incoming = operation.transfer, operation.direction == "incoming"
            if (participant := transfer.receiver_ispb if incoming else transfer.payer_ispb) not in ("", self.ispb):
                change = participant, transfer.amount_cents if incoming else -transfer.amount_cents
                booked = Booked("credit" if incoming else "payment", transfer.operation_id, [change], self.now)
                self.emit(topics.treasury, f"{TREASURY}/{key}", booked)
        else:
            self.emit(topics.rejected, end_to_end_id, published.rejected(operation))
            for gate in operation.visited:
                if gate != "antifraud":
                    self.emit(*_gate(gate, screening.describe(operation, step.payment)), GiveBack(self.now))
        if operation.ages_passed:
            self.emit(topics.general, age_key(key), Age(operation.ages_passed, True, self.now))
