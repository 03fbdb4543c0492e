"""An order whose id the SPI already has, though this lane never sent it.

It may be the very payment that the order asks for, sent by another cabine or before the loss of a site. Rejecting it
would then release the customer's money twice, and sending it is of no use. So it waits for operators, in one of two
ways, according to which came first:

- The order: the SPI's evidence makes its operation `disputed`, until the break is resolved.
- The SPI's operation: the order is parked, and claims that operation until it is attached to it or dismissed.

Either way, it is rejected only if it is shown to be another payment.
"""

from hashlib import sha256

from msgspec.structs import replace

from cabine.pix import ids, returns
from cabine.pix.codes import Rejection, invalid
from cabine.pix.facts import Evidence, Inadmissible, Ordered, OrderReference
from cabine.pix.lifecycle import Status, Trigger
from cabine.pix.operation import Operation
from cabine.pix.step import OperationStep
from cabine.pix.transfers import Payment, Transfer, key_of

ID_TAKEN = invalid("end_to_end_id", "belongs to another operation", "FF08")

_TELLING_FIELDS = ("payer_document", "payer_account", "receiver_ispb", "receiver_document", "receiver_account")


def is_another_payment(ours: Transfer, theirs: Transfer) -> bool:
    """Whether they differ in amount or parties. A field that either leaves empty shows nothing."""

    def differs(name: str) -> bool:
        one, other = (getattr(each, name, "").upper().lstrip("0") for each in (ours, theirs))
        return bool(one and other) and one != other

    return ours.amount_cents != theirs.amount_cents or any(map(differs, _TELLING_FIELDS))


# The order came first.


def open_dispute(step: OperationStep, evidence: Evidence) -> None:
    """Takes an unsent order out of the gates, so that it neither leaves nor expires."""
    operation = step.operation
    if operation.dispute is None or (evidence.entry and not _settles_it(operation.transfer, operation.dispute)):
        operation.dispute = evidence
    if step.move(Trigger.DISPUTED, evidence.message_id, evidence.resource_id):
        step.give_back()
        operation.gate = None


def verdict_in_words(operation: Operation) -> str:
    """What resolving its break will do to a disputed order, for the operator who is about to."""
    evidence = operation.dispute
    if evidence is None or evidence.entry is None:
        return "It gives no amount: `ask` the SPI."
    if _settles_it(operation.transfer, evidence):
        return "It is this payment, so resolving settles the order."
    return "It is another payment, so resolving rejects the order."


def resolve_dispute(step: OperationStep) -> None:
    """Settles a disputed order if the SPI's entry is its payment. If not, rejects the order."""
    operation = step.operation
    evidence = operation.dispute
    if evidence is None or evidence.entry is None:
        raise Inadmissible("not_allowed", "the SPI has not said whose payment this is: `ask` it first")
    if _settles_it(operation.transfer, evidence):
        operation.keep_dates(evidence)
        step.move(Trigger.SETTLED_BY_OPERATORS, evidence.message_id, evidence.resource_id)
    elif evidence.verdict == "undecided":
        raise Inadmissible("not_allowed", "the SPI has not decided the other payment: `ask` it again")
    else:
        _reject_and_orphan(step, evidence, evidence.entry)


def _reject_and_orphan(step: OperationStep, evidence: Evidence, entry: Transfer) -> None:
    """Rejects the order under an id of its own, and leaves this id to the SPI's operation, as an orphan."""
    operation = step.operation
    assert operation.order is not None
    # As issued now, since the order may have waited for longer than new ones are remembered.
    order = Ordered(
        order=replace(operation.order, issued_at=step.now),
        transfer=operation.transfer,
        minted_id=operation.transfer.operation_id,
    )
    _reject_under_own_id(step, order, ID_TAKEN)
    returns.conclude(step)
    operation.order = None
    operation.context = None
    operation.dispute = None
    operation.transfer = entry
    operation.direction = evidence.direction or operation.direction
    discover(step, evidence)


def discover(step: OperationStep, evidence: Evidence) -> None:
    """Makes an orphan of an operation that is known only from the SPI."""
    step.operation.keep_dates(evidence)
    step.move(Trigger.DISCOVERED, evidence.message_id, evidence.resource_id, rejection=evidence.rejection)
    step.alerts.append(("orphan", f"The SPI reports as {evidence.verdict} an operation that this lane never saw."))


def _settles_it(order: Transfer, evidence: Evidence) -> bool:
    """Whether it is the SPI's entry for the very payment that the order asks for. No later word undoes that."""
    is_debit = evidence.verdict == "settled" and evidence.direction == "outgoing"
    return is_debit and evidence.entry is not None and not is_another_payment(order, evidence.entry)


# The SPI's operation came first.


def claim(step: OperationStep, fact: Ordered) -> None:
    """Parks or rejects an order that has come under the id of an operation that is not its own."""
    operation = step.operation
    # Not the order's own id, which a core may make of anything, and this text is logged.
    order = f"an order of {fact.order.client_id} for {fact.transfer.amount_cents} centavos"
    taken_id = operation.transfer.operation_id
    was_sent_from_elsewhere = operation.order is None and operation.direction == "outgoing"
    if operation.status is Status.DISPUTED or was_sent_from_elsewhere:
        step.parks = "matches_orphan", f"{order} has the id {taken_id}, which the SPI already has as ours"
    elif fact.minted_id == fact.transfer.operation_id:
        step.parks = "id_collision", f"{order} was minted the id {taken_id}, which belongs to another operation"
    else:
        _reject_under_own_id(step, fact, ID_TAKEN)
        return
    if _name(fact.order) not in operation.claimed_by:
        operation.claimed_by.append(_name(fact.order))


def attach(step: OperationStep, fact: Ordered, statement: str) -> None:
    """Makes the operation the parked order's own. Its outcome is published unless it has been already."""
    operation = step.operation
    if _is_shown_to_be_another(operation, fact):
        raise Inadmissible("not_allowed", "the operation is another payment, or another order's: `dismiss` the order")
    _drop_claim(operation, fact)
    if operation.order is None:
        operation.order = fact.order
        step.note("order_attached", detail=statement)
        if operation.final and not operation.outcome_is_published:
            operation.published = True
            step.publishes_late = True


def dismiss(step: OperationStep, fact: Ordered, rejection: Rejection) -> None:
    """Rejects the parked order, if it is shown to be another payment."""
    operation = step.operation
    _drop_claim(operation, fact)
    if _is_shown_to_be_another(operation, fact):
        _reject_under_own_id(step, fact, rejection)
    elif operation.order is None:
        raise Inadmissible(
            "not_allowed", "the SPI has a payment like it under its id, so only the SPI can end it: `attach-order`"
        )


def _is_shown_to_be_another(operation: Operation, fact: Ordered) -> bool:
    if operation.status is Status.DISPUTED:
        raise Inadmissible("not_allowed", "another order with this id is disputed: resolve its break first")
    if operation.order is not None:
        return _name(operation.order) != _name(fact.order)
    return operation.direction == "incoming" or is_another_payment(fact.transfer, operation.transfer)


def _reject_under_own_id(step: OperationStep, fact: Ordered, rejection: Rejection) -> None:
    """Rejects an order under an id that nothing else has, so that its outcome is not taken for the other's."""
    own_id = fact.minted_id
    if own_id == fact.transfer.operation_id:
        entropy = sha256(f"{own_id} {_name(fact.order)}".encode()).digest()
        own_id = ids.mint_operation_id(own_id[0], step.policy.ispb, fact.order.issued_at, entropy)
    id_field = "end_to_end_id" if isinstance(fact.transfer, Payment) else "return_id"
    transfer = replace(fact.transfer, **{id_field: own_id})
    step.follow_ups.append((key_of(transfer), replace(fact, transfer=transfer, minted_id=own_id, fault=rejection)))


def _drop_claim(operation: Operation, fact: Ordered) -> None:
    operation.claimed_by = [each for each in operation.claimed_by if each != _name(fact.order)]


def _name(order: OrderReference) -> str:
    return f"{order.client_id}:{order.order_id}"
