"""Derives a JSON model from an Avro record, so that the API and the topics cannot drift apart."""

from collections.abc import Iterable
from datetime import date, datetime
from functools import reduce
from operator import or_
from typing import Annotated, Any

from msgspec import Meta, defstruct

from cabine.pix import money
from cabine.pix.controls import shaped
from cabine.pix.transfers import SHAPES, TEXT_LENGTHS

_MAX_TEXT_LENGTH = 1000
_MAX_NUMBER = 100_000
_MAX_ITEMS = 100
_PYTHON_TYPES = {
    "string": str,
    "long": int,
    "int": int,
    "boolean": bool,
    "null": None,
    "timestamp-millis": datetime,
    "date": date,
}


def model(record: dict[str, Any], *, name: str | None = None, extra: Iterable[Any] = (), request: bool = False) -> Any:
    """Makes a Struct of the `extra` fields and the record's. A request's model checks each, and refuses others."""
    fields = list(extra)
    for field in record["fields"]:
        kind: Any = Annotated[_type(field["name"], field["type"], request), Meta(description=field["doc"])]
        is_optional = request and "default" in field
        fields.append((field["name"], kind, None) if is_optional else (field["name"], kind))
    namespace = {"__doc__": record["doc"]}
    return defstruct(name or record["name"], fields, namespace=namespace, kw_only=True, forbid_unknown_fields=request)


def _type(name: str, avro: Any, request: bool) -> Any:
    if isinstance(avro, list):
        return reduce(or_, reversed([_type(name, each, request) for each in avro]))
    if isinstance(avro, dict) and avro["type"] == "array":
        return Annotated[list[_type(name, avro["items"], request)], Meta(max_length=_MAX_ITEMS)]  # type: ignore[misc]
    kind = _PYTHON_TYPES[avro["logicalType"] if isinstance(avro, dict) else avro]
    return _constrained(name, kind) if request else kind


def _constrained(name: str, kind: Any) -> Any:
    """Adds the field's own shape. Checks between fields are the lane's, and come back as a rejection."""
    if kind is int:
        return Annotated[int, Meta(ge=0, le=money.MAX_CENTS if name.endswith("_cents") else _MAX_NUMBER)]
    if kind is datetime:
        return Annotated[datetime, Meta(tz=True)]
    if kind is not str:
        return kind
    is_free_text = name in TEXT_LENGTHS or name == "pix_key"
    if name in SHAPES and not is_free_text:
        return Annotated[str, shaped(SHAPES[name][0].pattern)]
    return Annotated[str, Meta(max_length=_MAX_TEXT_LENGTH)]
