"""The statement file that a camt.052 names: a zip of one CSV. BCB's column names are not known, so they are given."""

import csv
import io
import zipfile
from collections.abc import Iterator
from typing import IO, NamedTuple

from pix import money
from spi.xml import BadMessage

# A day of 30 million entries is about 3 GB as text.
MAX_BYTES = 16 * 1024**3
_MAX_LINE_BYTES = 64 * 1024


class Columns(NamedTuple):
    id: str
    amount: str
    side: str
    credit: str
    debit: str


def lines(file: IO[bytes], columns: Columns) -> Iterator[tuple[str, int]]:
    """Each entry's id, and its centavos: positive for a credit."""
    signs = {columns.credit: 1, columns.debit: -1}
    try:
        with zipfile.ZipFile(file) as archive:
            [member] = archive.infolist()
            if member.file_size > MAX_BYTES:
                raise ValueError
            text = io.TextIOWrapper(archive.open(member), "utf-8-sig", errors="replace", newline="")
            rows = csv.DictReader(iter(lambda: text.readline(_MAX_LINE_BYTES), ""))
            if absent := [name for name in columns[:3] if name not in (rows.fieldnames or ())]:
                raise BadMessage("bad_statement", f"it has no column {absent[0]}, only {str(rows.fieldnames)[:300]}")
            for row in rows:
                try:
                    yield row[columns.id][:64], signs[row[columns.side]] * money.from_text(row[columns.amount])
                except (KeyError, TypeError, ValueError):
                    raise BadMessage("bad_statement", f"line {rows.line_num} has an unknown side or amount") from None
    except (zipfile.BadZipFile, csv.Error, ValueError):
        raise BadMessage("bad_statement", f"it is not a zip of one CSV of at most {MAX_BYTES} bytes") from None
