"""How an operation begins: an order up to the lane's controls, and a credit up to our answer."""

from msgspec.structs import replace

from cabine.pix import inquiry, lifecycle, returns, screening
from cabine.pix.codes import Rejection
from cabine.pix.facts import Imported, Ordered, Received
from cabine.pix.lifecycle import Status, Trigger
from cabine.pix.operation import MAX_IDS
from cabine.pix.step import OperationStep
from cabine.pix.transfers import Payment, Return, key_of

_SILENT_CORE = Rejection("cabine", "core_silent", "AB09", "the core gave no verdict by the deadline")
_NOT_OURS = Rejection("cabine", "unknown_participant", "AC03", "this lane does not settle for receiver_ispb")


def order(step: OperationStep, fact: Ordered) -> None:
    operation, fault = step.operation, fact.fault
    operation.context = fact.context
    if isinstance(operation.transfer, Return) and fault is None:
        # A client that is held to one participant has its name here, and may return only what that one received.
        if step.payment is not None and operation.transfer.payer_ispb in ("", step.payment.transfer.receiver_ispb):
            original = step.payment.transfer
            reversed_parties = {"payer_ispb": original.receiver_ispb, "receiver_ispb": original.payer_ispb}
            operation.transfer = replace(operation.transfer, **reversed_parties)
        fault = returns.fault(operation, step.payment, step.now)
    screening.begin(step, fault, fact.order.issued_at)


def imported(step: OperationStep, fact: Imported) -> None:
    operation, incoming = step.operation, fact.direction == "incoming"
    if operation.status is not Status.NEW:
        return
    operation.created_at, operation.accounting_date = fact.created_at, fact.accounting_date
    if incoming:
        operation.received_at, operation.answer = fact.created_at, "DS04" if fact.outcome == "rejected" else "ACSP"
    if fact.outcome is None:
        # Nothing is known of the other cabine's attempts, so only the id's 12 hours end them.
        operation.deadline_at, operation.takers, operation.ask_at = (
            inquiry.id_expires_at(operation),
            {"imported": None},
            step.now,
        )
        operation.visited = [] if incoming or isinstance(operation.transfer, Return) else ["limits"]
        step.move(Trigger.IMPORTED_ANSWERED if incoming else Trigger.IMPORTED_SENT)
        returns.reserve(step)
    elif fact.outcome == "settled":
        operation.settled_at = fact.created_at
        step.move(Trigger.IMPORTED_SETTLED)
    else:
        step.move(Trigger.IMPORTED_REJECTED, rejection=Rejection("spi", "imported"))
    if operation.final:
        operation.published = fact.published
    step.imported = True


def credit(step: OperationStep, fact: Received) -> None:
    operation, payment = step.operation, step.payment
    operation.received_at = fact.received_at
    operation.deadline_at = step.now + step.policy.timing.credit_deadline_ms
    if isinstance(operation.transfer, Return) and (payment is None or not payment.final):
        step.move(Trigger.RECEIVED_EARLY, fact.message_id, fact.resource_id)
        if payment is not None and len(payment.early_returns) < MAX_IDS:
            payment.early_returns.append(key_of(operation.transfer))
            step.note("return_waiting", about=payment, detail=operation.transfer.operation_id)
            inquiry.ask_at_once(step, payment)
    else:
        check(step, fact.message_id, fact.resource_id)


def check(step: OperationStep, message_id: str | None = None, resource_id: str | None = None) -> None:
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
    credited = _credited_account(step)
    validator = next((each for each in step.policy.validators if each.fits(*credited)), None)
    if validator is None:
        answer(step, None)
    else:
        step.checks_credit, operation.deadline_at = validator.name, step.now + validator.deadline_ms


def _credited_account(step: OperationStep) -> tuple[str, str | None, str]:
    payment = (step.payment or step.operation).transfer
    assert isinstance(payment, Payment)
    if step.payment:
        return payment.payer_ispb, payment.payer_branch, payment.payer_account_type
    return payment.receiver_ispb, payment.receiver_branch, payment.receiver_account_type


def answer(step: OperationStep, rejection: Rejection | None) -> None:
    """Decides our pacs.002. The first verdict wins, and our own RJCT is final at once."""
    operation = step.operation
    trigger = Trigger.REFUSED_HERE if rejection else Trigger.CREDIT_ACCEPTED
    if operation.status not in lifecycle.UNANSWERED:
        return
    operation.answer = rejection.code if rejection else "ACSP"
    received_at = operation.received_at or step.now
    operation.ask_at = received_at + step.policy.stuck_after_ms(operation.transfer.priority)
    step.move(trigger, step.send("answer"), rejection=rejection)


def on_time(step: OperationStep) -> None:
    operation = step.operation
    if operation.status in lifecycle.UNANSWERED and step.now >= operation.deadline_at:
        answer(step, _SILENT_CORE if operation.status is Status.CHECKING else returns.NO_SUCH_PAYMENT)
