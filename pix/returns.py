"""A return against its payment: whether it may go ahead, and the payment's running totals."""

from cabine.pix.codes import Rejection
from cabine.pix.lifecycle import Status
from cabine.pix.operation import Operation
from cabine.pix.policy import RETURN_WINDOW_MS
from cabine.pix.step import OperationStep
from cabine.pix.time import Instant
from cabine.pix.transfers import Payment, Return


def _refusal(code: str, detail: str) -> Rejection:
    return Rejection(by="cabine", cause="not_returnable", code=code, detail=detail)


NO_SUCH_PAYMENT = _refusal("DS04", "end_to_end_id names no settled payment that went the other way in this lane")


def fault(operation: Operation, payment: Operation | None, now: Instant) -> Rejection | None:
    """Why a return may not go ahead against this payment, or None if it may."""
    transfer = operation.transfer
    assert isinstance(transfer, Return)
    if payment is None or payment.status is not Status.SETTLED or payment.direction == operation.direction:
        return NO_SUCH_PAYMENT
    original = payment.transfer
    assert isinstance(original, Payment)
    if (transfer.payer_ispb, transfer.receiver_ispb) != (original.receiver_ispb, original.payer_ispb):
        return _refusal("DS04", "the participants are not those of the payment, reversed")
    if transfer.return_reason == "SL02" and original.cash_cents is None:
        return _refusal("SL02", "return_reason SL02 is only for a Pix Saque or Troco")
    # The SPI has already applied the window to what it delivers. Cash handed out is exempt from it.
    age_ms = now - (payment.settled_at or payment.created_at)
    exempt = operation.direction == "incoming" or transfer.amount_cents <= (original.cash_cents or 0)
    if age_ms > RETURN_WINDOW_MS and not exempt:
        return _refusal("DT05", "the payment settled more than 90 days ago")
    if transfer.amount_cents > payment.returnable_cents:
        return _refusal("AM09", f"only {payment.returnable_cents} centavos of the payment can still be returned")
    return None


def reserve(step: OperationStep) -> None:
    """Counts a return from the moment it is admitted, so that two under way cannot exceed the payment."""
    operation = step.operation
    payment = step.payment
    if payment is not None:
        operation.reserved = True
        payment.returning_cents += operation.transfer.amount_cents
        step.note("return_started", about=payment, detail=operation.transfer.operation_id)


def conclude(step: OperationStep) -> None:
    """Takes a return that has ended out of its payment's returns under way, and counts it if it settled."""
    operation = step.operation
    payment = step.payment
    settled = operation.status is Status.SETTLED
    if payment is None or not (settled or operation.reserved):
        return
    if operation.reserved:
        operation.reserved = False
        payment.returning_cents -= operation.transfer.amount_cents
    if settled:
        payment.returned_cents += operation.transfer.amount_cents
    step.note("return_settled" if settled else "return_rejected", about=payment, detail=operation.transfer.operation_id)
