"""Avro's single-object encoding: C3 01, the writer schema's CRC-64 fingerprint, then the record."""

import json
from functools import cache
from importlib.resources import files
from io import BytesIO
from typing import Any, cast

from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, to_parsing_canonical_form


class NotAvro(ValueError):
    pass


class Contract:
    def __init__(self, name: str) -> None:
        self.name = name
        self.schema: dict[str, Any] = json.loads(files("schemas").joinpath(f"{name}.avsc").read_bytes())
        canonical = to_parsing_canonical_form(self.schema)
        self.marker = b"\xc3\x01" + bytes.fromhex(fingerprint(canonical, "CRC-64-AVRO"))
        # The canonical form has no logical types, so instants and dates stay the integers that Avro stores.
        self._plain = parse_schema(json.loads(canonical))
        self._rich = parse_schema(self.schema)

    def encode(self, record: dict[str, Any]) -> bytes:
        """A field that is left out is null, a key that the schema lacks is ignored, and a union takes (name, value)."""
        buffer = BytesIO()
        buffer.write(self.marker)
        schemaless_writer(buffer, self._plain, record)
        return buffer.getvalue()

    def decode(self, data: bytes) -> dict[str, Any]:
        """As `encode` takes it."""
        return self._read(data, self._plain, return_record_name=True)

    def decode_rich(self, data: bytes) -> dict[str, Any]:
        """With datetimes and dates, for people."""
        return self._read(data, self._rich)

    def _read(self, data: bytes, schema: Any, **options: Any) -> dict[str, Any]:
        if not data.startswith(self.marker):
            raise NotAvro(f"it does not start with C3 01 and the fingerprint of {self.name}.avsc")
        buffer = BytesIO(data)
        buffer.seek(len(self.marker))
        try:
            record = schemaless_reader(buffer, schema, None, **options)
        except (EOFError, IndexError, OverflowError, ValueError):
            raise NotAvro(f"it is not a record of {self.name}.avsc") from None
        if buffer.tell() != len(data):
            raise NotAvro("it has bytes after the end of its record")
        return cast("dict[str, Any]", record)


@cache
def contract(name: str) -> Contract:
    return Contract(name)
