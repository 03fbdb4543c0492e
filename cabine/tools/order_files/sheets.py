"""The rows of a CSV, Excel or JSON Lines file, however it was saved."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from anyascii import anyascii
from charset_normalizer import from_bytes

from cabine.errors import UserError
from cabine.tools.order_files import workbook

MAX_FILE_BYTES = 256 * 1024 * 1024
MAX_ROWS = 1_000_000
_MAX_TITLE_ROWS = 20
_MAX_LINE_CHARACTERS = 65_536
_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods")

# A row's number as its owner sees it, its cells by column, and why it must not be sent, if a workbook conceals some
# of it. Text is stripped, and empty cells are left out.
Row = tuple[int, dict[str, Any], str | None]


def column_name(cell: object) -> str:
    return re.sub(r"[^a-z0-9]+", "_", anyascii(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(cell))).lower()).strip("_")


def rows(path: Path, key: str, columns: Collection[str]) -> Iterator[Row]:
    """The rows below the first that has the column `key`. A column not in `columns` is an error."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is over {MAX_FILE_BYTES} bytes: split it")
    if path.suffix.lower() in _OTHER_WORKBOOKS:
        raise UserError(f"Cabine cannot see which rows are hidden in a file of type {path.suffix}: save it as .xlsx")
    if path.suffix.lower() in _WORKBOOKS:
        lines = workbook.lines(path, max_unzipped_bytes=4 * MAX_FILE_BYTES, max_rows=MAX_ROWS + _MAX_TITLE_ROWS)
        found = _table(lines, key)
    else:
        text = _text(path)
        is_json = text.lstrip().startswith("{")
        found = _json_lines(text) if is_json else _table(_csv(text, key), key)
    for number, cells, fault in found:
        if fault:
            yield number, {}, fault
            continue
        stripped = ((name, cell.strip() if isinstance(cell, str) else cell) for name, cell in cells)
        filled = [(name, cell) for name, cell in stripped if cell is not None and cell != ""]
        if unknown := [name for name, _ in filled if name not in columns]:
            what = (
                f"the column `{unknown[0]}` is unknown: remove it, or name it one of {', '.join(columns)}"
                if unknown[0]
                else "a cell has no heading"
            )
            raise UserError(f"row {number}: {what}")
        if len(dict(filled)) != len(filled):
            raise UserError(f"row {number}: two columns have the same name")
        if filled:
            yield number, dict(filled), None


def _text(path: Path) -> str:
    """The file's text, in whichever of the usual encodings, if its lines are neither too long nor too many."""
    decoded = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if decoded is None:
        raise UserError(f"{path} is not text: save it as CSV in UTF-8")
    text = str(decoded)
    if re.search(rf"(?<![^\r\n])[^\r\n]{{{_MAX_LINE_CHARACTERS + 1}}}", text):
        raise UserError(f"a line of {path} is longer than {_MAX_LINE_CHARACTERS} characters")
    if sum(1 for _ in re.finditer(r"[^\s,;|][^\r\n]*", text)) > MAX_ROWS + _MAX_TITLE_ROWS:
        raise UserError(f"{path} has more than {MAX_ROWS} rows: split it")
    return text


Cells = Iterator[tuple[int, Iterable[tuple[str, Any]], str | None]]


def _json_lines(text: str) -> Cells:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            try:
                pairs = json.loads(line, object_pairs_hook=tuple)
            except ValueError, RecursionError:
                pairs = None
            if not isinstance(pairs, tuple):
                raise UserError(f"row {number}: each line must be one whole JSON object")
            yield number, [(column_name(name), value) for name, value in pairs], None


def _csv(text: str, key: str) -> Iterator[workbook.Line]:
    for delimiter in ",;\t|":
        for line in text[:65536].splitlines()[:_MAX_TITLE_ROWS]:
            if delimiter in line and key in map(column_name, line.split(delimiter)):
                reader = csv.reader(
                    io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
                )
                try:
                    for number, cells in enumerate(reader, 1):
                        yield number, cells, None
                except csv.Error as error:
                    raise UserError(
                        f"line {reader.line_num}: a quote is not closed, or a cell is too long ({error})"
                    ) from None
                return


def _table(lines: Iterable[workbook.Line], key: str) -> Cells:
    """Names the cells below the header. What is above it is a title, whose faults do not matter."""
    header: list[str] = []
    for number, cells, fault in lines:
        if header:
            if any(cells) and len(cells) < len(header) - header.count(""):
                raise UserError(f"row {number}: it has fewer cells than the header, so it may have been cut short")
            yield number, zip(header + [""] * (len(cells) - len(header)), cells, strict=False), fault
        elif number > _MAX_TITLE_ROWS:
            break
        elif key in (names := [column_name(cell) for cell in cells]):
            header = names
    if not header:
        raise UserError(f"no header with the column `{key}` was found in the first {_MAX_TITLE_ROWS} rows")
