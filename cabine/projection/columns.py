"""Reads some fields of many Avro records at once, which a rebuild spends most of its time on otherwise."""

from collections.abc import Callable, Sequence
from functools import cache
from io import BytesIO
from itertools import groupby, repeat
from typing import Any

import fastavro

from cabine.schemas import NotAvro, contract
from cabine.schemas.codec import marker_of
from cabine.schemas.writing import avro_long

_SYNC_MARKER = bytes(range(16))
# Polars takes as long to begin as fastavro does over this many.
_FEW = 20


def read[T](name: str, values: Sequence[bytes], fields: Sequence[str], make: Callable[..., T]) -> list[T]:
    """Calls `make` with those fields of each record of that contract. One that its writer did not have is None."""
    if len(values) < _FEW:
        return [make(*map(contract(name).decode(value).get, fields)) for value in values]
    # Only a busy API pays for importing it.
    import polars

    found: list[T] = []
    for marker, alike in groupby(values, marker_of):
        bodies = [value[len(marker) :] for value in alike]
        block = b"".join(bodies)
        file = b"".join([_header(name, marker), avro_long(len(bodies)), avro_long(len(block)), block, _SYNC_MARKER])
        try:
            frame = polars.read_avro(BytesIO(file))
        except polars.exceptions.PanicException as error:
            # It is no Exception, and so would end the thread in silence.
            raise NotAvro(f"Polars cannot read some records of {name}") from error
        columns: list[Any] = [frame[each].to_list() if each in frame else repeat(None, len(bodies)) for each in fields]
        found += map(make, *columns, strict=True)
    return found


@cache
def _header(name: str, marker: bytes) -> bytes:
    """That of an Avro file, whose one block the records then are."""
    file = BytesIO()
    fastavro.writer(file, contract(name).written_as(marker), [], sync_marker=_SYNC_MARKER)
    return file.getvalue()
