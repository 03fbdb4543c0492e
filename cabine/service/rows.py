"""Rows of the projection as clients get them: with instants as text, or as CSV."""

import csv
import io
from collections.abc import Iterable

from cabine.pix.time import to_text
from cabine.service.lane import Json

_FORMULA_STARTS = ("=", "+", "-", "@")
# It tells Excel that the file is UTF-8.
_BYTE_ORDER_MARK = "\ufeff"


def is_instant(column: str) -> bool:
    return column == "at" or column.endswith("_at")


def with_instants_as_text(rows: Iterable[Json]) -> list[Json]:
    return [
        {name: to_text(value) if is_instant(name) and isinstance(value, int) else value for name, value in row.items()}
        for row in rows
    ]


def as_csv(columns: Iterable[str], rows: Iterable[Json]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows(map(_escape_formula, row.values()) for row in with_instants_as_text(rows))
    return _BYTE_ORDER_MARK + text.getvalue()


def _escape_formula(cell: object) -> object:
    """Marks text that starts like a formula, which a spreadsheet would run."""
    return "'" + cell if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell
