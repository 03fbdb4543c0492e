"""The API's JSON: the bodies that it takes, and those that it gives."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, defstruct
from msgspec.structs import asdict

from cabine.api import avro
from cabine.pix.controls import shaped
from cabine.pix.time import from_datetime
from cabine.pix.transfers import Context, Payment, Return
from cabine.schemas import contract, orders
from cabine.service.orders import Submission

_MAX_ORDERS_OF_A_KIND = 1000

OrderId = Annotated[str, shaped("[ -~]{1,128}"), Meta(description="Unique for the client. It never pays twice.")]

_ORDER_TYPES = {field["name"]: field["type"] for field in contract("orders").schema["fields"]}
_PAYMENT, _RETURN = _ORDER_TYPES["transfer"]
_, _CONTEXT = _ORDER_TYPES["context"]
_ENVELOPE = [("order_id", OrderId), ("context", avro.model(_CONTEXT, request=True) | None, None)]

PaymentOrder = avro.model(_PAYMENT, name="PaymentOrder", extra=_ENVELOPE, request=True)
ReturnOrder = avro.model(_RETURN, name="ReturnOrder", extra=_ENVELOPE, request=True)
# The body of `POST /batches`. The first argument is its name in the OpenAPI document.
ManyOrders = defstruct(
    "Batch",
    [
        (name, Annotated[list[order], Meta(max_length=_MAX_ORDERS_OF_A_KIND)], [])  # type: ignore[valid-type]
        for name, order in (("payments", PaymentOrder), ("returns", ReturnOrder))
    ],
    forbid_unknown_fields=True,
)


# Responses are built as plain data. These describe them in the OpenAPI document, and a test holds them to it.
_OUTCOME_REFERENCES = [{"$ref": f"#/components/schemas/{name}"} for name in ("Settled", "Rejected")]
_Outcome = Annotated[dict[str, Any], Meta(extra_json_schema={"anyOf": _OUTCOME_REFERENCES})]
OUTCOMES = [avro.model(contract(name).schema) for name in ("settled", "rejected")]
_Event = avro.model(contract("events").schema)


class OrderResult(Struct):
    """`status` is `submitted` until the lane has read the order, and then a status of the lifecycle."""

    order_id: str
    operation_id: str | None
    status: str
    outcome: _Outcome | None


class BatchResult(Struct):
    """The payments' results, then the returns'."""

    results: list[OrderResult]


class OperationDetail(Struct):
    operation_id: str
    status: str
    outcome: _Outcome | None
    events: list[_Event]  # type: ignore[valid-type]
    returns: list[dict[str, Any]]
    messages: list[dict[str, Any]]


class CommandResult(Struct):
    """With the action's own fields. `ask` has `answer`: found, not_found, timed_out, error or invalid_id."""

    command_id: str
    state: Literal["done", "partly_done", "proposed", "pending"]


class Page(Struct):
    rows: list[dict[str, Any]]


class Found(Struct):
    operations: list[dict[str, Any]]
    messages: list[dict[str, Any]]


class ProblemDetails(Struct):
    """RFC 9457."""

    type: str
    title: str
    status: int
    detail: str
    field: str | None = None


def submission(order: Struct, field_prefix: str = "") -> Submission:
    """Turns a PaymentOrder or a ReturnOrder into what the service takes. The prefix is its place in the body."""
    fields = _fields(order)
    order_id = fields.pop("order_id")
    context = fields.pop("context")
    return Submission(
        order_id=order_id,
        transfer=orders.build(Return, fields) if isinstance(order, ReturnOrder) else orders.build(Payment, fields),
        context=context and orders.build(Context, _fields(context)),
        field=field_prefix + "order_id",
    )


def _fields(model: Struct) -> dict[str, Any]:
    return {
        name: from_datetime(value) if isinstance(value, datetime) else value for name, value in asdict(model).items()
    }
