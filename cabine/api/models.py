"""The API's JSON, derived from the Avro contracts so that the two cannot drift apart."""

from datetime import date, datetime
from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, defstruct
from msgspec.structs import asdict

from cabine.pix import money
from cabine.pix.controls import shaped
from cabine.pix.time import from_datetime
from cabine.pix.transfers import SHAPES, TEXT_LENGTHS, Context, Payment, Return
from cabine.schemas import contract, orders
from cabine.service.orders import Submission

MAX_BATCH = 1000
_MAX_TEXT = 1000
_PLAIN = {
    "string": str,
    "long": int,
    "int": int,
    "boolean": bool,
    "null": None,
    "timestamp-millis": datetime,
    "date": date,
}

OrderId = Annotated[str, shaped("[ -~]{1,128}"), Meta(description="Unique for the client. It never pays twice.")]


def _checked(name: str, kind: Any) -> Any:
    """For requests: the shape of each field. The rules between fields are the lane's, and come back as a rejection."""
    if kind is int:
        return Annotated[int, Meta(ge=0, le=money.MAX_CENTS if name.endswith("_cents") else 100_000)]
    if kind is datetime:
        return Annotated[datetime, Meta(tz=True)]
    if kind is not str:
        return kind
    if name in SHAPES and name not in (*TEXT_LENGTHS, "pix_key"):
        return Annotated[str, shaped(SHAPES[name][0].pattern)]
    return Annotated[str, Meta(max_length=_MAX_TEXT)]


def _type(name: str, avro: Any, request: bool) -> Any:
    if isinstance(avro, list):
        return reduce(or_, reversed([_type(name, each, request) for each in avro]))
    if isinstance(avro, dict) and avro["type"] == "array":
        return Annotated[list[_type(name, avro["items"], request)], Meta(max_length=100)]  # type: ignore[misc]
    kind = _PLAIN[avro["logicalType"] if isinstance(avro, dict) else avro]
    return _checked(name, kind) if request else kind


def _model(record: dict[str, Any], name: str | None = None, extra: Any = (), request: bool = False) -> Any:
    fields: list[Any] = [
        (each["name"], Annotated[_type(each["name"], each["type"], request), Meta(description=each["doc"])])
        + ((None,) if request and "default" in each else ())
        for each in record["fields"]
    ]
    namespace = {"__doc__": record["doc"]}
    return defstruct(
        name or record["name"], [*extra, *fields], namespace=namespace, kw_only=True, forbid_unknown_fields=request
    )


_ORDER = {each["name"]: each["type"] for each in contract("orders").schema["fields"]}
_ENVELOPE = [("order_id", OrderId), ("context", _model(_ORDER["context"][1], request=True) | None, None)]

PaymentOrder = _model(_ORDER["transfer"][0], "PaymentOrder", _ENVELOPE, request=True)
ReturnOrder = _model(_ORDER["transfer"][1], "ReturnOrder", _ENVELOPE, request=True)


class Batch(Struct, forbid_unknown_fields=True):
    payments: Annotated[list[PaymentOrder], Meta(max_length=MAX_BATCH)] = []  # type: ignore[valid-type]
    returns: Annotated[list[ReturnOrder], Meta(max_length=MAX_BATCH)] = []  # type: ignore[valid-type]


# Responses are built as plain data. These describe them in the OpenAPI document, and a test holds them to it.
_Outcome = Annotated[
    dict[str, Any],
    Meta(extra_json_schema={"anyOf": [{"$ref": f"#/components/schemas/{n}"} for n in ("Settled", "Rejected")]}),
]
OUTCOMES = _model(contract("settled").schema), _model(contract("rejected").schema)
_Event = _model(contract("events").schema)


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
    state: Literal["done", "proposed", "pending"]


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


def _fields(model: Struct) -> dict[str, Any]:
    return {name: from_datetime(v) if isinstance(v, datetime) else v for name, v in asdict(model).items()}


def submission(model: Struct, place: str = "") -> Submission:
    fields = _fields(model)
    order_id, context = fields.pop("order_id"), fields.pop("context")
    transfer = orders.build(Return, fields) if isinstance(model, ReturnOrder) else orders.build(Payment, fields)
    return Submission(order_id, transfer, context and orders.build(Context, _fields(context)), place + "order_id")
