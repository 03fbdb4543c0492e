"""A record on the wire: a marker that names its writer's schema, then the record in Avro.

The marker is that of single-object encoding (C3 01 and the schema's fingerprint) or, once `use_registry` has been
called, Confluent's (00 and the schema's id). Both are read, under any schema that has been released.
"""

import json
import time
from collections.abc import Callable, Mapping
from functools import cache
from importlib.resources import files
from io import BytesIO
from typing import Any, NamedTuple, cast

from fastavro import parse_schema, schemaless_reader
from fastavro.schema import fingerprint, to_parsing_canonical_form

from cabine.schemas.writing import writer_for

Json = dict[str, Any]
_REGISTRY_MARKER_BYTES = 5
_FINGERPRINT_MARKER_BYTES = 10
_ASK_AGAIN_AFTER_S = 10


class NotAvro(ValueError):
    pass


class UnknownSchema(NotAvro):
    """The record may be a good one, but the registry has not said which schema its id stands for."""


class _Parsed(NamedTuple):
    # Without logical types, so that instants and dates stay the integers that Avro stores.
    plain: Any
    rich: Any
    unparsed: Json


def _without_logical_types(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_logical_types(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if "logicalType" in schema:
        return schema["type"]
    return {name: _without_logical_types(value) for name, value in schema.items()}


def _parse(schema: Json) -> _Parsed:
    plain = _without_logical_types(schema)
    return _Parsed(parse_schema(plain), parse_schema(schema), unparsed=plain)


def marker_of(data: bytes) -> bytes:
    return data[: _REGISTRY_MARKER_BYTES if data.startswith(b"\0") else _FINGERPRINT_MARKER_BYTES]


def fingerprint_of(schema: Json) -> bytes:
    """As the marker of single-object encoding."""
    return b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


class Version:
    """A version of a schema that this release writes."""

    def __init__(self, schema: Json) -> None:
        self.schema = schema
        self.fingerprint = fingerprint_of(schema)
        self.marker = self.fingerprint
        self._write = writer_for(_without_logical_types(schema))

    def encode(self, record: Json) -> bytes:
        """The record's bytes. A field left out is null, an unknown key is ignored, and a union takes (name, value)."""
        return self.marker + self._write(record)


class Contract:
    """One public topic's schema: writes its present version, and reads every released one."""

    def __init__(self, name: str) -> None:
        self.name = name
        folder = files("cabine.schemas")
        self.schema: Json = json.loads(folder.joinpath(f"{name}.avsc").read_bytes())
        by_file = {
            file.name: json.loads(file.read_bytes())
            for file in folder.joinpath("released").iterdir()
            if file.name.startswith(f"{name}.")
        }
        self.released: list[Json] = list(by_file.values())
        present = Version(self.schema)
        first = Version(by_file.get(f"{name}.1.avsc", self.schema))
        # What a lane writes while it is in format 1.
        self.first = present if first.fingerprint == present.fingerprint else first
        self.written = list(dict.fromkeys([self.first, present]))
        self.encode = present.encode
        self._current = _parse(self.schema)
        self.plain = self._current.plain
        self._writers = {fingerprint_of(schema): _parse(schema) for schema in self.released}
        self._writers[present.fingerprint] = self._current
        # Given a registry's id, its schema or None.
        self.look_up: Callable[[int], Json | None] | None = None
        self._next_look_up_s = 0.0

    def use_registry(self, ids: Mapping[int, bytes]) -> None:
        """Reads these ids, given with their fingerprints. It writes each version under the last that fits it."""
        for schema_id, its_fingerprint in ids.items():
            marker = b"\0" + schema_id.to_bytes(4)
            if parsed := self._writers.get(its_fingerprint):
                self._writers[marker] = parsed
            for version in self.written:
                if version.fingerprint == its_fingerprint:
                    version.marker = marker

    def decode(self, data: bytes) -> Json:
        """The record, as `encode` takes it."""
        return self._read(data, rich=False)

    def decode_rich(self, data: bytes) -> Json:
        """The record with datetimes and dates, for people."""
        return self._read(data, rich=True)

    def written_as(self, marker: bytes) -> Json:
        """The schema that a marker names, with no logical types."""
        return (self._writers.get(marker) or self._learn(marker)).unparsed

    def _read(self, data: bytes, rich: bool) -> Json:
        marker = marker_of(data)
        writer = self._writers.get(marker) or self._learn(marker)
        buffer = BytesIO(data)
        buffer.seek(len(marker))
        written_as = writer.rich if rich else writer.plain
        current = self._current.rich if rich else self._current.plain
        read_as = None if writer is self._current else current
        try:
            record = schemaless_reader(buffer, written_as, read_as, return_record_name=not rich)
        except EOFError, IndexError, OverflowError, ValueError:
            raise NotAvro(f"it is not a record of {self.name}.avsc") from None
        if buffer.tell() != len(data):
            raise NotAvro("it has bytes after the end of its record")
        return cast(Json, record)

    def _learn(self, marker: bytes) -> _Parsed:
        """Asks the registry about an id. After a useless one it asks nothing for a while, since a stage waits."""
        if self.look_up is None or len(marker) != _REGISTRY_MARKER_BYTES or marker[0]:
            raise NotAvro(f"it does not start with the fingerprint, or the registry's id, of {self.name}.avsc")
        schema_id = int.from_bytes(marker)
        if time.monotonic() >= self._next_look_up_s:
            schema = self.look_up(schema_id)
            if parsed := schema and self._writers.get(fingerprint_of(schema)):
                self._writers[marker] = parsed
                return parsed
            self._next_look_up_s = time.monotonic() + _ASK_AGAIN_AFTER_S
        raise UnknownSchema(f"the registry has not shown its id {schema_id} to be a version of {self.name}.avsc")


@cache
def contract(name: str) -> Contract:
    return Contract(name)
