"""The status funnel: everything that happens to an operation passes through here, one fact at a time.

A fact (pix/facts.py) is a piece of news about one payment or return. For each, the operations stage:

1. finds the stored `Operation`, or has `begin` make one;
2. calls `advance`, which changes the operation and lists in an `OperationStep` what must be sent and published;
3. stores the operation and does what the step lists, in one transaction;
4. sets a timer for `due_at`, and calls `on_time` when it fires.

This file decides what a fact means, and pix/lifecycle.py whether it may change the status. Neither does any I/O.

An outgoing Pix, when all goes well:

    Fact            From            Handled by              Status afterwards
    Ordered         intake          admission.order         SCREENING, or QUEUED if it has no gate to visit
    Screened        each gate       screening.on_verdict    QUEUED after the last gate, with a place in a pacs.008
    SendReported    the link        _send_reported          SENT
    Evidence        the SPI's ACSC  _evidence               SETTLED, and published on `settled`

An incoming Pix:

    Received        a pacs.008      admission.credit        CHECKING, while the core is asked
    CreditChecked   the core        admission.on_verdict    ACCEPTED, with a place in a pacs.002
    SendReported    the link        _send_reported          ANSWERED
    Evidence        the SPI's ACCC  _evidence               SETTLED, and published on `settled`

Facts may come late, twice or out of order; one that brings nothing new moves no status. When the SPI stays silent,
pix/inquiry.py asks it with a camt.060, whose answer is more `Evidence`. When it contradicts what is known here, a final
status stands, and a break (a difference that operators must resolve) is opened.
"""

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
from cabine.pix.transfers import Transfer, key_of

_MAY_REPEAT = "it is so old that it may repeat an operation now forgotten"


def begin(fact: Fact, now: Instant, policy: Policy) -> Operation | None:
    """The operation that a fact about an unknown one starts, or None if the fact can start none."""
    transfer: Transfer
    direction: Direction
    order = None
    if isinstance(fact, Ordered):
        transfer = fact.transfer
        direction = "outgoing"
        order = fact.order
        began_at = fact.order.issued_at
    elif isinstance(fact, Received):
        transfer = fact.transfer
        direction = "incoming"
        began_at = fact.received_at
    elif isinstance(fact, Imported):
        transfer = fact.transfer
        direction = fact.direction
        order = fact.order
        began_at = fact.created_at
    elif isinstance(fact, Evidence) and fact.entry and fact.direction and fact.verdict != "undecided":
        transfer = fact.entry
        direction = fact.direction
        began_at = fact.received_at
        if _may_be_forgotten(transfer, fact.settled_at, now, policy.timing):
            raise Inadmissible("too_old", _MAY_REPEAT)
    else:
        return None
    if now - began_at >= policy.timing.retention_ms:
        raise Inadmissible("too_old", _MAY_REPEAT)
    return Operation(transfer, direction, policy.ispb, created_at=now, changed_at=now, order=order)


def advance(step: OperationStep, fact: Fact) -> None:
    """Applies one fact to the step's operation. Raises `Inadmissible` for a fact that must be parked."""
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
            admission.on_verdict(step, fact)
        case Taken():
            step.operation.takers.setdefault(fact.taker, None)
        case MessageRefused():
            _message_refused(step, fact)
        case PaymentDecided():
            admission.check(step)
        case _:
            assert_never(fact)
    _conclude(step)


def _ordered(step: OperationStep, fact: Ordered) -> None:
    """Admits a new order. A repeat changes nothing, and another order under the same id is a dispute."""
    operation = step.operation
    if operation.status is Status.NEW:
        admission.order(step, fact)
    elif operation.order != fact.order:
        disputes.claim(step, fact)


def _received(step: OperationStep, fact: Received) -> None:
    """Admits a new credit. One that the SPI sends again gets the answer that it got before."""
    operation = step.operation
    operation.keep_ids(fact.message_id, fact.resource_id)
    if operation.status is Status.NEW:
        admission.credit(step, fact)
    elif operation.direction != "incoming" or operation.transfer.amount_cents != fact.transfer.amount_cents:
        raise Inadmissible("id_reused", "the SPI sent another amount or direction under an id that we know")
    elif operation.answer is not None:
        step.note("answer_repeated", step.send("answer"))


def _send_reported(step: OperationStep, fact: SendReported) -> None:
    """Records how the link's POST went. A failure rejects nothing, since the SPI may have the message all the same."""
    operation = step.operation
    operation.keep_ids(fact.message_id, fact.resource_id)
    if fact.role == "query":
        if fact.result == "gave_up":
            inquiry.track(step, fact.message_id, "failed_to_send")
        return
    attempts_are_over = fact.result != "failed"
    if attempts_are_over and fact.role == "transfer" and operation.transfer.priority != "PAGPRI":
        operation.takers[fact.taker] = fact.at
    if fact.result == "posted":
        is_first_post = operation.sent_at is None
        operation.sent_at = operation.sent_at or fact.at
        moved = step.move(Trigger.POSTED, fact.message_id, fact.resource_id)
        # The SPI's answer can overtake this report, and service levels still need the instant.
        if is_first_post and not moved:
            step.note("post_recorded", fact.message_id, fact.resource_id)
        return
    step.move(Trigger.SEND_FAILED, fact.message_id, detail=fact.detail)
    if fact.result == "gave_up":
        inquiry.ask_by(operation, inquiry.conclusive_from(operation, step.policy.timing))


def _evidence(step: OperationStep, fact: Evidence) -> None:
    """Takes the SPI's word on the operation, unless it contradicts what is known here."""
    operation = step.operation
    is_repeat = fact.message_id in operation.message_ids
    operation.keep_ids(fact.message_id, fact.resource_id)
    if fact.query_id:
        inquiry.track(step, fact.query_id, "answered")
    if operation.status is Status.NEW:
        disputes.discover(step, fact)
    elif conflict := _conflict(operation, fact):
        if not is_repeat:
            _contradicted(step, fact, conflict)
    elif fact.verdict == "settled":
        if lifecycle.after(operation.status, Trigger.SETTLED_BY_SPI):
            operation.keep_dates(fact)
            step.move(Trigger.SETTLED_BY_SPI, fact.message_id, fact.resource_id)
    elif fact.verdict == "rejected":
        step.move(Trigger.REJECTED_BY_SPI, fact.message_id, fact.resource_id, rejection=fact.rejection)
    elif fact.verdict == "doubtful":
        moved = step.move(Trigger.DOUBTFUL_REJECTION, fact.message_id, fact.resource_id, rejection=fact.rejection)
        if moved:
            inquiry.ask_at_once(step, operation)


def _message_refused(step: OperationStep, fact: MessageRefused) -> None:
    """Takes an admi.002. It rejects the operation only as the "no such entry" to a query that was asked late enough."""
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
        rejection = Rejection(
            by="spi",
            cause="not_found",
            code=operation.rejection_code,
            detail="the SPI has no such entry, and no copy can still settle",
        )
        step.move(Trigger.NOT_FOUND, fact.message_id, fact.resource_id, rejection=rejection)


def _conclude(step: OperationStep) -> None:
    """If this step has ended the operation, tells those that depend on it: its gates, its payment and its returns."""
    if not step.finished:
        return
    operation = step.operation
    if operation.gate == "budget":
        step.budget.forget(key_of(operation.transfer))
    if operation.status is Status.REJECTED:
        step.gives_back += operation.visited
    returns.conclude(step)
    step.follow_ups += [(key, PaymentDecided()) for key in operation.early_returns]
    operation.early_returns = []


# Evidence that contradicts what is known here.


def _conflict(operation: Operation, fact: Evidence) -> str | None:
    """How the SPI's word differs from what is known here, if it does."""
    if difference := _other_direction_or_amount(operation, fact):
        return difference
    if operation.status in lifecycle.UNSENT and fact.verdict == "settled":
        return "has the operation as settled, but this lane has not sent it"
    if operation.status is Status.ORPHAN:
        known = "rejected" if operation.rejection else "settled"
    elif operation.final:
        known = operation.status
    else:
        return None
    if fact.verdict in ("settled", "rejected") and fact.verdict != known:
        return f"has the operation as {fact.verdict}, but here it is {known}"
    return None


def _other_direction_or_amount(operation: Operation, fact: Evidence) -> str | None:
    if fact.direction not in (None, operation.direction):
        return f"has the operation as {fact.direction}, but here it is {operation.direction}"
    if fact.entry and fact.entry.amount_cents != operation.transfer.amount_cents:
        return f"gives {fact.entry.amount_cents} centavos, but here it is {operation.transfer.amount_cents}"
    return None


def _contradicted(step: OperationStep, fact: Evidence, conflict: str) -> None:
    """Opens a break, and keeps an order that has not been sent from leaving."""
    operation = step.operation
    step.note("contradicted", fact.message_id, fact.resource_id, detail=conflict)
    operation.break_count += 1
    text = f"Message {fact.message_id} {conflict}."
    settles_it = fact.verdict == "settled" and _other_direction_or_amount(operation, fact) is None
    if operation.status in lifecycle.UNSENT:
        disputes.open_dispute(step, fact)
        text += " " + disputes.verdict_in_words(operation)
    elif operation.status is Status.ORPHAN and settles_it:
        # Nothing undoes a settlement, so that is what operators will release.
        operation.rejection = None
        operation.keep_dates(fact)
    step.breaks.append(text)


# Time.


def on_time(step: OperationStep) -> None:
    """Does what has fallen due: refuses what is unsent or unanswered past its deadline, and asks about the rest.

    No clock rejects what the SPI may hold.
    """
    admission.on_time(step)
    screening.on_time(step)
    inquiry.on_time(step)
    operation = step.operation
    if _may_be_stuck(operation):
        operation.ages_passed = sum(step.now - operation.open_since >= age for age in AGES_MS)
    _conclude(step)


def on_turn(step: OperationStep) -> None:
    """Sends an order whose wait for ICOM's budget is over."""
    screening.on_turn(step)
    _conclude(step)


def due_at(operation: Operation, timing: Timing) -> Instant | None:
    """When the operation next needs `on_time`, or to be forgotten."""
    if operation.status in lifecycle.UNANSWERED:
        return operation.deadline_at
    if operation.status is Status.SCREENING:
        return screening.due_at(operation, timing)
    times = [inquiry.due_at(operation, timing), expires_at(operation, timing)]
    if _may_be_stuck(operation) and operation.ages_passed < len(AGES_MS):
        times.append(operation.open_since + AGES_MS[operation.ages_passed])
    return min((time for time in times if time is not None), default=None)


def expires_at(operation: Operation, timing: Timing) -> Instant | None:
    """When the operation may be forgotten: never while it is open, or a return under way or a parked order needs it."""
    if not operation.final or operation.returning_cents or operation.claimed_by:
        return None
    issued_at = operation.order.issued_at if operation.order else 0
    return max(operation.changed_at, issued_at) + timing.retention_ms


def only_waits_to_expire(operation: Operation, timing: Timing) -> bool:
    return operation.final and expires_at(operation, timing) is not None and inquiry.due_at(operation, timing) is None


def _may_be_stuck(operation: Operation) -> bool:
    """Whether its age counts for the ageing alert. An order that waits for approvers or for its date is not stuck."""
    return not operation.final and operation.status not in lifecycle.WAITING


def _may_be_forgotten(transfer: Transfer, settled_at: Instant | None, now: Instant, timing: Timing) -> bool:
    """Whether an operation that the SPI reports is old enough to have had its outcome here, and left the tables.

    It is the operation's own age that counts, and not that of the answer. The retention may once have been shorter
    than it is now, but never shorter than the window for returns.
    """
    minted_at = ids.time_of(transfer.operation_id) or now
    ended_at = min(settled_at or minted_at - ids.ID_LIFETIME_MS, minted_at + ids.ID_LIFETIME_MS)
    return now - ended_at >= min(timing.retention_ms, RETURN_WINDOW_MS - CLOCK_SKEW_MS)


# What operators do.


def release_orphan(step: OperationStep, statement: str) -> None:
    """Ends an orphan as the SPI reported it. Takes two operators."""
    operation = step.operation
    if operation.status is not Status.ORPHAN:
        raise Inadmissible("not_allowed", "the operation is not an orphan")
    if operation.claimed_by and operation.order is None:
        raise Inadmissible("not_allowed", "a parked order has its id: `attach-order`, or `dismiss` that order first")
    # `begin` refuses so old an orphan, but a stored one may have had its outcome published already.
    step.withholds_outcome = operation.order is None and _may_be_forgotten(
        operation.transfer, operation.settled_at, operation.created_at, step.policy.timing
    )
    _closed_by_operators(step, statement, settled=operation.rejection is None)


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
    may_settle_until = inquiry.id_expires_at(operation) + step.policy.timing.limit_ms(operation.transfer.priority)
    if step.now < may_settle_until:
        raise Inadmissible("not_allowed", "the SPI may still settle it until its id is 12 hours old")
    if settled != (accounting_date is not None):
        raise Inadmissible(
            "not_allowed", "a settlement needs the statement's accounting date, and a rejection has none"
        )
    operation.accounting_date = accounting_date
    _closed_by_operators(step, statement, settled=settled)


def _closed_by_operators(step: OperationStep, statement: str, *, settled: bool) -> None:
    trigger = Trigger.SETTLED_BY_OPERATORS if settled else Trigger.REJECTED_BY_OPERATORS
    rejection = Rejection(by="operators", cause="closed", code=step.operation.rejection_code, detail=statement)
    step.move(trigger, rejection=rejection)
    _conclude(step)
