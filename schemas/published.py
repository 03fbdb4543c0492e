"""An operation as `events`, `settled` and `rejected` show it."""

from datetime import date
from functools import lru_cache
from typing import Any

from msgspec.structs import asdict

from cabine.pix import codes, lifecycle
from cabine.pix.lifecycle import Status
from cabine.pix.operation import Operation
from cabine.pix.step import Event
from cabine.pix.transfers import Payment

_PARTY = ("document", "branch", "account", "account_type")


@lru_cache(maxsize=16)
def _days(day: str | None) -> int | None:
    """An ISO date as Avro stores it: in days since 1970."""
    return None if day is None else (date.fromisoformat(day) - date(1970, 1, 1)).days


def _common(operation: Operation) -> dict[str, Any]:
    """The fields that all three topics have."""
    transfer = operation.transfer
    order = operation.order
    rejection = operation.rejection
    record = {
        "event_id": f"{transfer.operation_id}:{operation.sequence}",
        "sequence": operation.sequence,
        "operation_id": transfer.operation_id,
        "end_to_end_id": transfer.end_to_end_id,
        "kind": "payment" if isinstance(transfer, Payment) else "return",
        "direction": operation.direction,
        "amount_cents": transfer.amount_cents,
        "settler_ispb": operation.settler_ispb,
        "settled_at": operation.settled_at,
        "accounting_date": _days(operation.accounting_date),
        "finished_at": operation.finished_at,
    }
    if order:
        record["client_id"] = order.client_id
        record["order_id"] = order.order_id
        record["issued_at"] = order.issued_at
        record["order_digest"] = order.digest
    if rejection:
        record.update(rejected_by=rejection.by, cause=rejection.cause, code=rejection.code)
    # The fields of an invalid order can hold anything, a name in the wrong column included.
    if not (rejection and rejection.field):
        record["payer_ispb"] = transfer.payer_ispb or None
        record["receiver_ispb"] = transfer.receiver_ispb or None
        record["priority"] = transfer.priority
        if isinstance(transfer, Payment):
            record["initiation_form"] = transfer.initiation_form
            record["purpose"] = transfer.purpose
            record["accepted_at"] = transfer.accepted_at or None
    return record


def event(event: Event) -> dict[str, Any]:
    operation = event.operation
    returnable = operation.status is Status.SETTLED and isinstance(operation.transfer, Payment)
    return _common(operation) | {
        "event": event.name,
        "occurred_at": operation.changed_at,
        "previous_status": event.previous_status,
        "status": operation.status,
        "status_class": lifecycle.CLASSES[operation.status],
        "message_id": event.message_id,
        "resource_id": event.resource_id,
        "detail": event.detail,
        "returnable_cents": operation.returnable_cents if returnable else None,
        "received_at": operation.received_at,
        "available_at": operation.available_at,
        "created_at": operation.created_at,
        "sent_at": operation.sent_at,
    }


def _details(operation: Operation, payment: Operation | None) -> dict[str, Any]:
    """Who pays whom, and why. A return names no customer, so it takes those of its payment, reversed."""
    record = asdict(operation.transfer)
    if payment is not None:
        original = asdict(payment.transfer)
        for side, other in (("payer", "receiver"), ("receiver", "payer")):
            record |= {f"{side}_{name}": original[f"{other}_{name}"] for name in _PARTY}
    return record


def settled(operation: Operation, payment: Operation | None) -> dict[str, Any]:
    return _details(operation, payment) | _common(operation)


def rejected(operation: Operation) -> dict[str, Any]:
    rejection = operation.rejection
    assert rejection is not None
    meaning = codes.MEANINGS.get(rejection.code or "")
    return _common(operation) | {"meaning": meaning, "field": rejection.field, "detail": rejection.detail}


def credit_check(operation: Operation, payment: Operation | None) -> dict[str, Any]:
    """The question to the core, with the names that `settled` would use."""
    record = settled(operation, payment)
    return {name: value for name, value in record.items() if value is not None and name not in ("event_id", "sequence")}
