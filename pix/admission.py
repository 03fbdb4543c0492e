"""How an operation begins: an order up to its screening, a credit up to our pacs.002, and an import."""

from msgspec.structs import replace

from cabine.pix import inquiry, lifecycle, returns, screening
from cabine.pix.codes import Rejection
from cabine.pix.facts import CreditChecked, Imported, Ordered, Received
from cabine.pix.lifecycle import Status, Trigger
from cabine.pix.operation import MAX_IDS
from cabine.pix.policy import Validator
from cabine.pix.step import OperationStep
from cabine.pix.time import SECOND, Instant
from cabine.pix.transfers import Payment, Return, key_of

_OUT_OF_TIME = Rejection(
    by="cabine", cause="out_of_time", code="AB09", detail="the SPI's time ran out before the core had had its own"
)
_NOT_OURS = Rejection(
    by="cabine", cause="unknown_participant", code="AC03", detail="this lane does not settle for receiver_ispb"
)


# Past the SPI's limit by more than any clock may be wrong, a credit only waits for the SPI's own rejection.
_SURELY_LATE_MS = 15 * SECOND


def order(step: OperationStep, fact: Ordered) -> None:
    """Starts an outgoing operation. A return first takes its participants from its payment, and is checked by it."""
    operation = step.operation
    operation.context = fact.context
    fault = fact.fault
    if isinstance(operation.transfer, Return) and fault is None:
        original = step.payment.transfer if step.payment else None
        # A client that is held to one participant has its ISPB here, and may return only what that one received.
        if original and operation.transfer.payer_ispb in ("", original.receiver_ispb):
            operation.transfer = replace(
                operation.transfer, payer_ispb=original.receiver_ispb, receiver_ispb=original.payer_ispb
            )
        fault = returns.fault(operation, step.payment, step.now)
    screening.begin(step, fault, fact.order.issued_at)


def credit(step: OperationStep, fact: Received) -> None:
    """Starts an incoming operation. A return whose payment is not final here waits for it, until the deadline."""
    operation = step.operation
    payment = step.payment
    operation.received_at = fact.received_at
    operation.available_at = min(fact.available_at or fact.received_at, fact.received_at)
    if isinstance(operation.transfer, Return) and (payment is None or not payment.final):
        # An open payment may yet settle. One that is not known at all is waited for only briefly.
        wait_until = _answer_by(step) if payment else step.now + step.policy.timing.credit_deadline_ms
        operation.deadline_at = min(wait_until, _answer_by(step))
        step.move(Trigger.RECEIVED_EARLY, fact.message_id, fact.resource_id)
        if payment is not None and len(payment.early_returns) < MAX_IDS:
            payment.early_returns.append(key_of(operation.transfer))
            step.note("return_waiting", about=payment, detail=operation.transfer.operation_id)
            inquiry.ask_at_once(step, payment)
    else:
        check(step, fact.message_id, fact.resource_id)


def check(step: OperationStep, message_id: str | None = None, resource_id: str | None = None) -> None:
    """Refuses a credit that cannot be ours, and has the core check any other. With no validator for it, accepts it."""
    operation = step.operation
    if not step.move(Trigger.RECEIVED, message_id, resource_id):
        return
    if isinstance(operation.transfer, Return):
        fault = returns.fault(operation, step.payment, step.now)
    else:
        fault = None if operation.transfer.receiver_ispb in step.policy.participants else _NOT_OURS
    if fault:
        answer(step, fault)
        return
    returns.reserve(step)
    validator = _validator_for(step)
    if validator is None:
        answer(step, rejection=None)
    elif step.now > _times_out_at(step) + _SURELY_LATE_MS:
        # After an outage, asking about thousands of these would use up the time of those that can still settle.
        operation.deadline_at = step.now + step.policy.timing.spi_limit_ms
    else:
        step.checks_credit = validator.name
        operation.deadline_at = _answer_by(step)


def _answer_by(step: OperationStep) -> Instant:
    """The last moment at which our answer can still reach the SPI in time. Clocks differ, so it is never quite past.

    The core's own deadline is kept by the edge that asks it, and counts from then.
    """
    posting_ms = step.policy.timing.posting_ms
    return max(_times_out_at(step) - posting_ms, step.now + posting_ms)


def _times_out_at(step: OperationStep) -> Instant:
    """When the SPI rejects a credit that it has had no answer to."""
    operation = step.operation
    transfer = operation.transfer
    timing = step.policy.timing
    counts_from = operation.available_at or operation.received_at or step.now
    if isinstance(transfer, Payment) and transfer.priority == "PAGPRI":
        # The SPI counts from AccptncDtTm, and passes nothing on after 34 of its 40 seconds.
        earliest = counts_from - timing.spi_limit_ms * 34 // 40
        counts_from = min(counts_from, max(earliest, transfer.accepted_at))
    return counts_from + timing.limit_ms(transfer.priority)


def _validator_for(step: OperationStep) -> Validator | None:
    """The first that fits the account to be credited. A return credits the account that paid."""
    payment = (step.payment or step.operation).transfer
    assert isinstance(payment, Payment)
    if step.payment:
        account = payment.payer_ispb, payment.payer_branch, payment.payer_account_type
    else:
        account = payment.receiver_ispb, payment.receiver_branch, payment.receiver_account_type
    return next((validator for validator in step.policy.validators if validator.fits(*account)), None)


def on_verdict(step: OperationStep, fact: CreditChecked) -> None:
    if fact.silence:
        detail = f"the core gave no verdict by its deadline: {fact.silence}"
        _refuse_unchecked(step, Rejection(by="cabine", cause="core_silent", code=fact.code, detail=detail))
    else:
        answer(step, Rejection(by="core", cause="refused", code=fact.code) if fact.code else None)


def _refuse_unchecked(step: OperationStep, rejection: Rejection) -> None:
    if step.operation.status is Status.CHECKING:
        answer(step, rejection)
        step.alerts.append(("credit_check_failing", f"A credit was refused, since {rejection.detail}."))


def answer(step: OperationStep, rejection: Rejection | None) -> None:
    """Decides our pacs.002. The first verdict wins, and our own RJCT is final at once."""
    operation = step.operation
    if operation.status not in lifecycle.UNANSWERED:
        return
    operation.answer = rejection.code if rejection else "ACSP"
    received_at = operation.received_at or step.now
    operation.ask_at = received_at + step.policy.stuck_after_ms(operation.transfer.priority)
    trigger = Trigger.REFUSED_HERE if rejection else Trigger.CREDIT_ACCEPTED
    step.move(trigger, step.send("answer"), rejection=rejection)


def on_time(step: OperationStep) -> None:
    """Refuses a credit that is still unanswered at its deadline."""
    operation = step.operation
    if step.now < operation.deadline_at:
        return
    if operation.status is Status.CHECKING:
        _refuse_unchecked(step, _OUT_OF_TIME)
    else:
        answer(step, returns.NO_SUCH_PAYMENT)


def imported(step: OperationStep, fact: Imported) -> None:
    """Takes over an operation of the cabine that this one replaced. The SPI is asked at once about an open one."""
    operation = step.operation
    if operation.status is not Status.NEW:
        return
    operation.created_at = fact.created_at
    operation.accounting_date = fact.accounting_date
    is_incoming = fact.direction == "incoming"
    if is_incoming:
        operation.received_at = fact.created_at
        operation.answer = "DS04" if fact.outcome == "rejected" else "ACSP"
    if fact.outcome is None:
        # Nothing is known of the other cabine's attempts, so only the id's 12 hours end them.
        operation.deadline_at = inquiry.id_expires_at(operation)
        operation.takers = {"imported": None}
        operation.ask_at = step.now
        counts_against_limits = not is_incoming and isinstance(operation.transfer, Payment)
        operation.visited = ["limits"] if counts_against_limits else []
        step.move(Trigger.IMPORTED_ANSWERED if is_incoming else Trigger.IMPORTED_SENT)
        returns.reserve(step)
    elif fact.outcome == "settled":
        operation.settled_at = fact.created_at
        step.move(Trigger.IMPORTED_SETTLED)
    else:
        step.move(Trigger.IMPORTED_REJECTED, rejection=Rejection(by="spi", cause="imported"))
    if operation.final:
        operation.published = fact.published
    step.imported = True
