"""The one status funnel: every fact about an operation, and every tick of its clock, passes through here."""

from typing import assert_never

from cabine.pix import admission, disputes, ids, inquiry, lifecycle, returns, screening
from cabine.pix.codes import Rejection
from cabine.pix.facts import (
    CreditChecked,
    Direction,
    Evidence,
    Fact,
    Held,
    Imported,
    Inadmissible,
    MessageRefused,
    Ordered,
    PaymentDecided,
    Received,
    Screened,
    SendReported,
    Taken,
)
from cabine.pix.lifecycle import Status, Trigger
from cabine.pix.operation import Operation
from cabine.pix.policy import AGES_MS, CLOCK_SKEW_MS, RETURN_WINDOW_MS, Policy, Timing
from cabine.pix.step import OperationStep
from cabine.pix.time import Instant
from cabine.pix.transfers import Transfer

_MAY_REPEAT = "it is so old that it may repeat an operation now forgotten"


def begin(fact: Fact, now: Instant, policy: Policy) -> Operation | None:
    """The operation that a fact about an unknown one starts, or None if the fact can start none."""
    transfer: Transfer
    direction: Direction
    if isinstance(fact, Ordered):
        transfer, direction, order, since = fact.transfer, "outgoing", fact.order, fact.order.issued_at
    elif isinstance(fact, Received):
        transfer, direction, order, since = fact.transfer, "incoming", None, fact.received_at
    elif isinstance(fact, Imported):
        transfer, direction, order, since = fact.transfer, fact.direction, fact.order, fact.created_at
    elif isinstance(fact, Evidence) and fact.entry and fact.direction and fact.verdict != "undecided":
        transfer, direction, order, since = fact.entry, fact.direction, None, fact.received_at
        if _may_be_forgotten(transfer, fact.settled_at, now, policy.timing):
            raise Inadmissible("too_old", _MAY_REPEAT)
    else:
        return None
    if now - since >= policy.timing.retention_ms:
        raise Inadmissible("too_old", _MAY_REPEAT)
    return Operation(transfer, direction, policy.ispb, created_at=now, changed_at=now, order=order)


def _may_be_forgotten(transfer: Transfer, settled_at: Instant | None, now: Instant, timing: Timing) -> bool:
    """Whether an operation that the SPI reports is old enough to have had its outcome here, and left the tables.

    It is the operation's own age that counts, and not that of the answer. The retention may once have been shorter
    than it is now, but never shorter than the window for returns.
    """
    minted_at = ids.time_of(transfer.operation_id) or now
    ended_at = min(settled_at or minted_at - ids.ID_LIFETIME_MS, minted_at + ids.ID_LIFETIME_MS)
    return now - ended_at >= min(timing.retention_ms, RETURN_WINDOW_MS - CLOCK_SKEW_MS)


def advance(step: OperationStep, fact: Fact) -> None:
    match fact:
        case SendReported():
            _send_reported(step, fact)
        case Evidence():
            _evidence(step, fact)
        case Ordered():
            _ordered(step, fact)
        case Imported():
            admission.imported(step, fact)
        case Screened():
            screening.on_verdict(step, fact)
        case Held():
            screening.on_held(step, fact)
        case Received():
            _received(step, fact)
        case CreditChecked():
            admission.answer(step, Rejection("core", "refused", fact.code) if fact.code else None)
        case Taken():
            step.operation.takers.setdefault(fact.taker, None)
        case MessageRefused():
            _message_refused(step, fact)
        case PaymentDecided():
            admission.check(step)
        case _:
            assert_never(fact)
    _conclude(step)


def on_time(step: OperationStep) -> None:
    """No clock rejects what the SPI may hold: time only refuses what we have not answered, and prompts questions."""
    admission.on_time(step)
    screening.on_time(step)
    inquiry.on_time(step)
    operation = step.operation
    if _ages(operation):
        operation.ages_passed = sum(step.now - operation.open_since >= age for age in AGES_MS)
    _conclude(step)


def release_orphan(step: OperationStep, statement: str) -> None:
    """Ends an orphan as the SPI reported it. Takes two operators."""
    operation = step.operation
    if operation.status is not Status.ORPHAN:
        raise Inadmissible("not_allowed", "the operation is not an orphan")
    if operation.claimed_by and operation.order is None:
        raise Inadmissible("not_allowed", "a parked order has its id: `attach-order`, or `dismiss` that order first")
    # Such an orphan is no longer made, but one may be stored.
    step.withholds_outcome = operation.order is None and _may_be_forgotten(
        operation.transfer, operation.settled_at, operation.created_at, step.policy.timing
    )
    _closed_by_operators(step, operation.rejection is None, statement)


def attach_order(step: OperationStep, fact: Ordered, statement: str) -> None:
    """Gives a parked order the operation that the SPI has under its id, and ends an orphan. Takes two operators."""
    disputes.attach(step, fact, statement)
    if step.operation.status is Status.ORPHAN:
        release_orphan(step, statement)


def resolve_dispute(step: OperationStep) -> None:
    """Ends an order that a break has kept from leaving."""
    disputes.resolve_dispute(step)
    _conclude(step)


def close(step: OperationStep, settled: bool, statement: str, accounting_date: str | None) -> None:
    """Ends an operation that no answer will end. Takes two operators, who have the SPI's statement before them."""
    operation = step.operation
    if operation.status not in (*lifecycle.WITH_THE_SPI, Status.DISPUTED):
        raise Inadmissible("not_allowed", f"the operation is {operation.status}, and not waiting for the SPI")
    if step.now < inquiry.id_expires_at(operation) + step.policy.timing.limit_ms(operation.transfer.priority):
        raise Inadmissible("not_allowed", "the SPI may still settle it until its id is 12 hours old")
    if settled != (accounting_date is not None):
        raise Inadmissible(
            "not_allowed", "a settlement needs the statement's accounting date, and a rejection has none"
        )
    operation.accounting_date = accounting_date
    _closed_by_operators(step, settled, statement)


def _closed_by_operators(step: OperationStep, settled: bool, statement: str) -> None:
    code = step.operation.rejection.code if step.operation.rejection else None
    trigger = Trigger.SETTLED_BY_OPERATORS if settled else Trigger.REJECTED_BY_OPERATORS
    step.move(trigger, rejection=Rejection("operators", "closed", code, statement))
    _conclude(step)


def expires_at(operation: Operation, timing: Timing) -> Instant | None:
    """An open operation never expires, nor does one that a return under way or a parked order needs."""
    if not operation.final or operation.returning_cents or operation.claimed_by:
        return None
    return max(operation.changed_at, operation.order.issued_at if operation.order else 0) + timing.retention_ms


def due_at(operation: Operation, timing: Timing) -> Instant | None:
    """When the operation next needs `on_time`, or to be forgotten."""
    if operation.status in lifecycle.UNANSWERED:
        return operation.deadline_at
    if operation.status is Status.SCREENING:
        return screening.due_at(operation)
    times = [inquiry.due_at(operation, timing), expires_at(operation, timing)]
    if _ages(operation) and operation.ages_passed < len(AGES_MS):
        times.append(operation.open_since + AGES_MS[operation.ages_passed])
    return min((time for time in times if time is not None), default=None)


def _ages(operation: Operation) -> bool:
    """An order that waits for approvers or for its date is not stuck."""
    return not operation.final and operation.status not in lifecycle.WAITING


def _conclude(step: OperationStep) -> None:
    if step.finished:
        if step.operation.status is Status.REJECTED:
            step.gives_back += step.operation.visited
        returns.conclude(step)
        step.follow_ups += [(key, PaymentDecided()) for key in step.operation.early_returns]
        step.operation.early_returns = []


def _ordered(step: OperationStep, fact: Ordered) -> None:
    operation = step.operation
    if operation.status is Status.NEW:
        admission.order(step, fact)
    elif operation.order != fact.order:
        disputes.claim(step, fact)


def _received(step: OperationStep, fact: Received) -> None:
    operation = step.operation
    operation.keep_ids(fact.message_id, fact.resource_id)
    if operation.status is Status.NEW:
        admission.credit(step, fact)
    elif operation.direction != "incoming" or operation.transfer.amount_cents != fact.transfer.amount_cents:
        raise Inadmissible("id_reused", "the SPI sent another amount or direction under an id that we know")
    elif operation.answer is not None:
        step.note("answer_repeated", step.send("answer"))


def _send_reported(step: OperationStep, fact: SendReported) -> None:
    operation = step.operation
    operation.keep_ids(fact.message_id, fact.resource_id)
    if fact.role == "query":
        if fact.result == "gave_up":
            inquiry.track(step, fact.message_id, "failed_to_send")
        return
    if fact.result != "failed" and fact.role == "transfer" and operation.transfer.priority != "PAGPRI":
        operation.takers[fact.taker] = fact.at
    if fact.result == "posted":
        first = operation.sent_at is None
        operation.sent_at = operation.sent_at or fact.at
        # The SPI's answer can overtake this report, and service levels still need the instant.
        if not step.move(Trigger.POSTED, fact.message_id, fact.resource_id) and first:
            step.note("post_recorded", fact.message_id, fact.resource_id)
        return
    step.move(Trigger.SEND_FAILED, fact.message_id, detail=fact.detail)
    if fact.result == "gave_up":
        inquiry.ask_by(operation, inquiry.conclusive_from(operation, step.policy.timing))


def _message_refused(step: OperationStep, fact: MessageRefused) -> None:
    operation = step.operation
    if fact.message_id in operation.message_ids:
        return
    operation.keep_ids(fact.message_id, fact.resource_id)
    if fact.role != "query":
        step.move(Trigger.MESSAGE_REFUSED, fact.message_id, fact.resource_id)
        inquiry.ask_at_once(step, operation)
        return
    query = inquiry.track(step, fact.refused_id, "not_found" if fact.no_such_entry else "failed_to_send")
    if fact.no_such_entry and query and query.conclusive:
        code = operation.rejection.code if operation.rejection else None
        rejection = Rejection("spi", "not_found", code, "the SPI has no such entry, and no copy can still settle")
        step.move(Trigger.NOT_FOUND, fact.message_id, fact.resource_id, rejection=rejection)


def _evidence(step: OperationStep, fact: Evidence) -> None:
    operation = step.operation
    repeated = fact.message_id in operation.message_ids
    operation.keep_ids(fact.message_id, fact.resource_id)
    if fact.query_id:
        inquiry.track(step, fact.query_id, "answered")
    if operation.status is Status.NEW:
        disputes.discover(step, fact)
    elif conflict := _conflict(operation, fact):
        if not repeated:
            _contradicted(step, fact, conflict)
    elif fact.verdict == "settled":
        if lifecycle.after(operation.status, Trigger.SETTLED_BY_SPI):
            operation.settled_at, operation.accounting_date = fact.settled_at, fact.accounting_date
            step.move(Trigger.SETTLED_BY_SPI, fact.message_id, fact.resource_id)
    elif fact.verdict == "rejected":
        step.move(Trigger.REJECTED_BY_SPI, fact.message_id, fact.resource_id, rejection=fact.rejection)
    elif fact.verdict == "doubtful" and step.move(
        Trigger.DOUBTFUL_REJECTION, fact.message_id, fact.resource_id, rejection=fact.rejection
    ):
        inquiry.ask_at_once(step, operation)


def _contradicted(step: OperationStep, fact: Evidence, conflict: str) -> None:
    operation = step.operation
    step.note("contradicted", fact.message_id, fact.resource_id, detail=conflict)
    operation.break_count += 1
    text = f"Message {fact.message_id} {conflict}."
    if operation.status in lifecycle.UNSENT:
        disputes.open_dispute(step, fact)
        text += " " + disputes.verdict_in_words(operation)
    elif operation.status is Status.ORPHAN and _settles(operation, fact):
        # Nothing undoes a settlement, so that is what operators will release.
        operation.rejection = None
        operation.settled_at, operation.accounting_date = fact.settled_at, fact.accounting_date
    step.breaks.append(text)


def _conflict(operation: Operation, fact: Evidence) -> str | None:
    """How the SPI's word differs from what is known here, if it does."""
    if difference := _difference(operation, fact):
        return difference
    if operation.status in lifecycle.UNSENT and fact.verdict == "settled":
        return "has the operation as settled, but this lane has not sent it"
    if operation.status is Status.ORPHAN:
        known = "rejected" if operation.rejection else "settled"
    else:
        known = operation.status if operation.final else fact.verdict
    if fact.verdict in ("settled", "rejected") and fact.verdict != known:
        return f"has the operation as {fact.verdict}, but here it is {known}"
    return None


def _difference(operation: Operation, fact: Evidence) -> str | None:
    if fact.direction not in (None, operation.direction):
        return f"has the operation as {fact.direction}, but here it is {operation.direction}"
    if fact.entry and fact.entry.amount_cents != operation.transfer.amount_cents:
        return f"gives {fact.entry.amount_cents} centavos, but here it is {operation.transfer.amount_cents}"
    return None


def _settles(operation: Operation, fact: Evidence) -> bool:
    return fact.verdict == "settled" and _difference(operation, fact) is None
