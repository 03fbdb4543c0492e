"""Writes a record in Avro. fastavro does it, but for flat records of text and whole numbers, such as `events`.

A payment writes five of those, and they repeat most of their values. An Avro record is only its fields' bytes in a row,
so remembering each value's bytes is several times quicker. A test holds the result equal to fastavro's.
"""

from collections.abc import Callable
from io import BytesIO
from operator import getitem
from typing import Any

from fastavro import parse_schema, schemaless_writer

type Writer = Callable[[dict[str, Any]], bytes]

_REMEMBERED_VALUES = 50_000
_REMEMBERED_BYTES_EACH = 80


def avro_long(number: int) -> bytes:
    """Zigzag, and then seven bits to a byte, lowest first."""
    if not -(2**63) <= number < 2**63:
        raise OverflowError("a number is too large for Avro")
    left = (number << 1) ^ (number >> 63)
    written = bytearray()
    while left > 0x7F:
        written.append(left & 0x7F | 0x80)
        left >>= 7
    written.append(left)
    return bytes(written)


_SHORT_LENGTHS = [avro_long(length) for length in range(256)]


def _string(text: str) -> bytes:
    data = text.encode()
    return (_SHORT_LENGTHS[len(data)] if len(data) < len(_SHORT_LENGTHS) else avro_long(len(data))) + data


class _Remembered(dict[Any, bytes]):
    """The bytes of the latest values of one type."""

    def __init__(self, encode: Callable[[Any], bytes], *, is_nullable: bool) -> None:
        self._encode = encode
        self._is_nullable = is_nullable

    def __missing__(self, value: Any) -> bytes:
        if self._is_nullable:
            # The index of the union's branch comes first.
            data = b"\0" if value is None else b"\2" + self._encode(value)
        elif value is None:
            raise ValueError("a required field has no value")
        else:
            data = self._encode(value)
        if len(self) >= _REMEMBERED_VALUES:
            self.clear()
        if len(data) <= _REMEMBERED_BYTES_EACH:
            self[value] = data
        return data


# By a field's type, as text.
_FLAT_TYPES = {
    str(["null", name] if is_nullable else name): _Remembered(encode, is_nullable=is_nullable)
    for name, encode in (("string", _string), ("long", avro_long), ("int", avro_long))
    for is_nullable in (False, True)
}


def writer_for(schema: dict[str, Any]) -> Writer:
    """The schema must have no logical types."""
    fields = schema["fields"]
    if all(str(field["type"]) in _FLAT_TYPES and field.get("default") is None for field in fields):
        names = [field["name"] for field in fields]
        types = [_FLAT_TYPES[str(field["type"])] for field in fields]
        return lambda record: b"".join(map(getitem, types, map(record.get, names), strict=True))
    parsed = parse_schema(schema)

    def write(record: dict[str, Any]) -> bytes:
        buffer = BytesIO()
        schemaless_writer(buffer, parsed, record)
        return buffer.getvalue()

    return write
