"""The one sheet of an Excel workbook: its values, and the rows whose values cannot be believed."""

import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from lxml import etree
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetVisibleEnum

from cabine.errors import UserError
from cabine.tools.order_files import concealed
from cabine.tools.order_files.concealed import EVERY_COLUMN, Area, column_letters

# A row's number as its owner sees it, its cells, and why it must not be an order, if there is a reason.
Line = tuple[int, list[Any], str | None]

# What the readers of the zip, its XML and its values raise for a damaged file.
_DAMAGED = (
    BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    etree.XMLSyntaxError,
    CalamineError,
    KeyError,
    ValueError,
)


def lines(path: Path, *, max_unzipped_bytes: int, max_rows: int) -> Iterator[Line]:
    """Each row that has a value or a fault, in order."""
    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > max_unzipped_bytes:
                raise UserError(f"{path} expands to over {max_unzipped_bytes} bytes: split it")
            sheet = _only_sheet(path)
            if sheet.height > max_rows:
                raise UserError(f"{path} has more than {max_rows} rows: split it")
            rows_above, first_column = sheet.start or (0, 0)
            values: list[list[Any]] = sheet.to_python(preserve_errors=True)
            rows = dict(enumerate(values, rows_above + 1))
            areas = chain(concealed.areas(archive, sheet.name), _merged(sheet), _errors(rows, first_column))
            faults = _faults(areas, rows, first_column)
    except _DAMAGED as error:
        raise UserError(f"{path} is not a workbook that can be read, or has a password: {error}") from None
    for number in sorted(rows.keys() | faults.keys()):
        yield number, rows.get(number, []), faults.get(number)


def _only_sheet(path: Path) -> CalamineSheet:
    workbook = CalamineWorkbook.from_path(path)
    filled = [
        (sheet, about.visible)
        for about in workbook.sheets_metadata
        if (sheet := workbook.get_sheet_by_name(about.name, load_merged_cells=True)).height
    ]
    for sheet, visibility in filled:
        if visibility != SheetVisibleEnum.Visible:
            raise UserError(f"the sheet {sheet.name!r} is hidden, and has data. Show it, or delete it")
    if len(filled) != 1:
        raise UserError(f"{path} has {len(filled)} sheets with data, and must have one")
    return filled[0][0]


def _merged(sheet: CalamineSheet) -> Iterator[Area]:
    """Merged cells show one value for all, and all but the first are read as empty, or as what they held before."""
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        name = f"{column_letters(left)}{top + 1}:{column_letters(right)}{bottom + 1}"
        yield Area(range(top + 1, bottom + 2), EVERY_COLUMN, f"cells {name} are merged. Give each its own value")


def _errors(rows: dict[int, list[Any]], first_column: int) -> Iterator[Area]:
    for number, cells in rows.items():
        if CellError in map(type, cells):
            index = list(map(type, cells)).index(CellError)
            fault = f"cell {column_letters(first_column + index)}{number} is the error {cells[index].value}"
            yield Area(range(number, number + 1), EVERY_COLUMN, fault + ". Mend it")


def _faults(areas: Iterator[Area], rows: dict[int, list[Any]], first_column: int) -> dict[int, str]:
    """The first fault of each row, by its number. An area with nothing in it conceals nothing."""
    faults: dict[int, str] = {}
    first_row = next(iter(rows))
    width = len(rows[first_row])
    for area in areas:
        start = max(area.columns.start - first_column, 0)
        stop = min(area.columns.stop - first_column, width)
        if area.even_if_empty:
            numbers = list(area.rows)
        elif start < stop:
            in_table = range(max(area.rows.start, first_row), min(area.rows.stop, first_row + len(rows)))
            numbers = [number for number in in_table if any(str(cell).strip() for cell in rows[number][start:stop])]
        else:
            numbers = []
        for number in numbers:
            faults.setdefault(number, area.fault)
    return faults
