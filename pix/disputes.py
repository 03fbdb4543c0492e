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

from pix import ids
from pix.codes import Rejection, invalid
from pix.facts import Evidence, Inadmissible, Ordered, OrderReference
from pix.lifecycle import Trigger
from pix.operation import Operation
from pix.step import Step
from pix.transfers import Payment, Transfer, key_of

ID_TAKEN = invalid("end_to_end_id", "belongs to another operation", "FF08")

_TELLING_FIELDS = ("payer_document", "payer_account", "receiver_ispb", "receiver_document", "receiver_account")


def is_another_payment(ours: Transfer, theirs: Transfer) -> bool:
    """Whether they differ in amount or parties. A field that either leaves empty shows nothing."""

    def differs(name: str) -> bool:
        one, other = (getattr(each, name, "").upper().lstrip("0") for each in (ours, theirs))
        return bool(one and other) and one != other

    return ours.amount_cents != theirs.amount_cents or any(map(differs, _TELLING_FIELDS))


# The order came first.


def open_dispute(step: Step, evidence: Evidence) -> None:
    """Takes an unsent order out of the gates, so that it neither leaves nor expires."""
    operation = step.operation
    if operation.dispute is None or evidence.entry:
        operation.dispute = evidence
    if step.move(Trigger.DISPUTED, evidence.message_id, evidence.resource_id):
        step.give_back()
        operation.gate = None


def resolve_dispute(step: Step) -> None:
    """Ends a disputed order as the SPI's own entry says."""
    operation, evidence = step.operation, step.operation.dispute
    if evidence is None or evidence.entry is None:
        raise Inadmissible("not_allowed", "the SPI has not said whose payment this is: `ask` it first")
    if evidence.direction != "outgoing" or is_another_payment(operation.transfer, evidence.entry):
        step.move(Trigger.REFUSED_HERE, rejection=ID_TAKEN)
    elif evidence.verdict == "settled":
        operation.settled_at = evidence.settled_at
        operation.accounting_date = evidence.accounting_date
        step.move(Trigger.SETTLED_BY_OPERATORS, evidence.message_id, evidence.resource_id)
    else:
        raise Inadmissible("not_allowed", "the SPI contradicts itself: `close` the operation from its statement")


# The SPI's operation came first.


def claim(step: Step, fact: Ordered) -> None:
    """An order has come under the id of an operation that is not its own."""
    operation = step.operation
    if operation.order is None and operation.direction == "outgoing":
        step.parks = "matches_orphan", "the SPI already holds an operation of ours with this order's id"
    elif fact.minted_id == fact.transfer.operation_id:
        step.parks = "id_collision", "the id minted for this order belongs to another operation"
    else:
        _reject_under_own_id(step, fact, ID_TAKEN)
        return
    if _name(fact.order) not in operation.claimed_by:
        operation.claimed_by.append(_name(fact.order))


def attach(step: Step, fact: Ordered, statement: str) -> None:
    """Makes the operation the parked order's own. Its outcome is published unless it has been already."""
    operation = step.operation
    if _is_shown_to_be_another(operation, fact):
        raise Inadmissible("not_allowed", "the operation is another payment, or another order's: `dismiss` the order")
    _drop_claim(operation, fact)
    if operation.order is None:
        operation.order = fact.order
        step.note("order_attached", detail=statement)
        if operation.final and not operation.outcome_is_published:
            operation.published = step.publishes_late = True


def dismiss(step: Step, fact: Ordered, rejection: Rejection) -> None:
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
    if operation.order is not None:
        return _name(operation.order) != _name(fact.order)
    return operation.direction == "incoming" or is_another_payment(fact.transfer, operation.transfer)


def _reject_under_own_id(step: Step, fact: Ordered, rejection: Rejection) -> None:
    """Under an id that nothing else has, so that no outcome shares the other operation's."""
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
