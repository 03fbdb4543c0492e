"""Finds where an .xlsx sheet does not show what it holds, which the library that reads its values does not tell.

An .xlsx is a zip of XML parts. The workbook's part names each sheet's part, where rows and columns have their sizes
and cells have their formulas. The styles' part has the number formats.
"""

import re
from collections.abc import Iterator
from posixpath import join
from typing import NamedTuple
from zipfile import ZipFile

from lxml import etree

from cabine.spi.xml import Element

EVERY_COLUMN = range(16_384)
_EVERY_ROW = range(1, 1_048_577)
# Nothing smaller can be read, and a row or column that was dragged shut may keep a pixel.
_MIN_HEIGHT_POINTS = 3
_MIN_WIDTH_CHARACTERS = 0.5
# Nothing for a positive number, as in `;;;`. Or a comma after the digits, which shows the number in thousands.
_BLANK_FORMAT = re.compile(r'[ "]*;.*|[ "]+|.*[0#],+(?![,0#?]).*')
_TRUE = ("1", "true")


class Area(NamedTuple):
    """Cells that must not be part of an order. Rows count from 1, as their owner sees them, and columns from 0."""

    rows: range
    columns: range
    # What is wrong and how to mend it, for the owner.
    fault: str
    # Whether it is a fault even where the cells are read as empty.
    even_if_empty: bool = False


def column_letters(column: int) -> str:
    """A for 0, and AA for 26."""
    before, last = divmod(column, 26)
    return (column_letters(before - 1) if before else "") + chr(ord("A") + last)


def areas(archive: ZipFile, sheet_name: str) -> Iterator[Area]:
    """The sheet's hidden rows, columns and values, and its formulas that were never calculated."""
    workbook = _parse(archive, "xl/workbook.xml")
    blank_styles = _blank_styles(archive)
    awaits_calculation = any(each.get("fullCalcOnLoad") in _TRUE for each in workbook.iter("{*}calcPr"))
    number = 0
    with archive.open(_sheet_part(archive, workbook, sheet_name)) as part:
        rows = etree.iterparse(part, tag="{*}row", resolve_entities=False)
        for _, row in rows:
            number = int(row.get("r", number + 1))
            if _is_hidden(row, size="ht", minimum=_MIN_HEIGHT_POINTS):
                yield Area(range(number, number + 1), EVERY_COLUMN, "it is hidden. Show it, or delete it")
            for formula in row.iter("{*}f"):
                cell = next(formula.iterancestors())
                if _is_uncalculated(cell, awaits_calculation):
                    fault = "is a formula with no saved value. Calculate the file in a spreadsheet, and save it"
                    yield _cell_area(cell, number, fault, even_if_empty=True)
            for cell in row if blank_styles else ():
                if cell.get("s") in blank_styles:
                    yield _cell_area(cell, number, "has a format that hides its value. Show it, or delete it")
            _forget(row)
        assert rows.root is not None
        yield from _hidden_columns(rows.root)


def _forget(row: Element) -> None:
    """Frees a row that has been looked at, or the whole sheet would stay in memory."""
    row.clear()
    if (previous := row.getprevious()) is not None:
        next(row.iterancestors()).remove(previous)


def _parse(archive: ZipFile, name: str) -> Element:
    return etree.fromstring(archive.read(name), etree.XMLParser(resolve_entities=False))


def _sheet_part(archive: ZipFile, workbook: Element, sheet_name: str) -> str:
    [link_id] = workbook.xpath("*/*[local-name()='sheet'][@name=$name]/@*[local-name()='id']", name=sheet_name)
    [target] = _parse(archive, "xl/_rels/workbook.xml.rels").xpath("*[@Id=$id]/@Target", id=link_id)
    return join("/xl", str(target)).removeprefix("/")


def _blank_styles(archive: ZipFile) -> set[str]:
    """The styles whose number format, such as `;;;`, does not show the value."""
    if "xl/styles.xml" not in archive.namelist():
        return set()
    styles = _parse(archive, "xl/styles.xml")
    formats = styles.iterfind("{*}numFmts/{*}numFmt")
    blank = {each.get("numFmtId") for each in formats if _BLANK_FORMAT.fullmatch(each.get("formatCode", ""))}
    cell_styles = enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(number) for number, style in cell_styles if style.get("numFmtId", "0") in blank}


def _is_hidden(row_or_column: Element, *, size: str, minimum: float) -> bool:
    """A filter and a collapsed group both mark what they hide as `hidden`."""
    return row_or_column.get("hidden") in _TRUE or float(row_or_column.get(size, minimum)) < minimum


def _hidden_columns(sheet: Element) -> Iterator[Area]:
    default = sheet.find("{*}sheetFormatPr")
    hidden_by_default = default is not None and _is_hidden(
        default, size="defaultColWidth", minimum=_MIN_WIDTH_CHARACTERS
    )
    hidden = set(EVERY_COLUMN if hidden_by_default else ())
    for group in sheet.iterfind("{*}cols/{*}col"):
        columns = EVERY_COLUMN[int(group.attrib["min"]) - 1 : int(group.attrib["max"])]
        if _is_hidden(group, size="width", minimum=_MIN_WIDTH_CHARACTERS):
            hidden.update(columns)
        else:
            hidden.difference_update(columns)
    for column in sorted(hidden):
        yield Area(
            _EVERY_ROW, range(column, column + 1), f"column {column_letters(column)} is hidden. Show it, or delete it"
        )


def _is_uncalculated(cell: Element, awaits_calculation: bool) -> bool:
    """A library that cannot calculate saves nothing, or 0, and asks the spreadsheet to calculate on opening."""
    value = cell.findtext("{*}v")
    if awaits_calculation and value in ("0", ""):
        return True
    # A formula may well give empty text, and its cell then says that it is text.
    return value is None or (value == "" and cell.get("t") != "str")


def _cell_area(cell: Element, row: int, fault: str, even_if_empty: bool = False) -> Area:
    column = _column_of(cell)
    return Area(
        rows=range(row, row + 1),
        columns=range(column, column + 1),
        fault=f"cell {column_letters(column)}{row} {fault}",
        even_if_empty=even_if_empty,
    )


def _column_of(cell: Element) -> int:
    """A cell need not give its place, if every cell before it is there."""
    letters = cell.get("r", "").rstrip("0123456789")
    if not letters:
        return sum(1 for _ in cell.itersiblings(preceding=True))
    return sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters))) - 1
