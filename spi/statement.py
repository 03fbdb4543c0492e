"""Reads the statement file that a camt.052 names: a zip of one CSV, with a row for each entry in the Conta PI.

BCB's layout is known only at second hand. So the headings are settings, and nothing is guessed: a row that fits none of
the known kinds is given as `unknown`, and a file whose amounts or columns are in doubt is refused.
"""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import UTC, date, datetime
from typing import IO, Literal, NamedTuple

from cabine.pix import ids, money
from cabine.pix.time import DAY, Instant, from_datetime
from cabine.pix.transfers import Stored
from cabine.spi.xml import BadMessage

# At some 200 bytes a row, a day of 30 million entries is 6 GB as text.
MAX_BYTES = 16 * 1024**3
# How long ARQ keeps a file.
FILE_LIFETIME_MS = DAY
_MAX_LINE_BYTES = 64 * 1024
_MAX_ID_LENGTH = 64
_MAX_HEADER_SHOWN = 400

_STR_NUMBER = re.compile("[A-Z]{3}[0-9]{8}[a-zA-Z0-9]{9}")
_TRANSFER_ID = re.compile("L[a-zA-Z0-9]{31}")
_TRANSFER_SOURCE = re.compile("(LPI|SEL)[0-9]{4}")

# A transfer is whatever moves the Conta PI and is not a Pix: the STR's deposits and withdrawals, or the remuneration.
Kind = Literal["payment", "return", "transfer", "unknown"]


class Columns(NamedTuple):
    """The file's headings, and the two values of `side`. One from `status` on is "" if the file does not have it."""

    id: str = "idFimAFim"
    amount: str = "valor"
    side: str = "creditoOuDebito"
    credit: str = "CRDT"
    debit: str = "DBIT"
    status: str = "situacaoDaTransacao"
    return_id: str = "IdInstrucao"
    str_number: str = "numeroControleSTR"
    source: str = "nomeMensagemOrigem"
    time: str = "dataHoraSituacao"
    accounting_date: str = "dataContabil"


_REQUIRED = ("id", "amount", "side")
_OPTIONAL = ("status", "return_id", "str_number", "source", "time", "accounting_date")


class Line(Stored):
    """One entry of a statement."""

    # A payment's EndToEndId, a return's RtrId, or a transfer's STR number.
    id: str
    # Positive for a credit.
    cents: int
    kind: Kind
    # False for an operation that was rejected, and so moved nothing.
    settled: bool = True
    # Its line in the file.
    number: int = 0
    at: Instant | None = None
    accounting_date: str | None = None


class DamagedFile(BadMessage):
    """The file is not a whole zip, so another download may mend it."""


def lines(file: IO[bytes], columns: Columns) -> Iterator[Line]:
    """Each entry, once the zip has been found whole. Raises `BadMessage`, which says what is wrong and where."""
    rows = csv.reader(_text_lines(file), strict=True)
    filled = (row for row in rows if any(cell.strip() for cell in row))
    try:
        header = next(filled, None)
        if header is None:
            return
        places = _places(header, columns)
        for row in filled:
            if len(row) != len(header):
                raise ValueError(f"it has {len(row)} cells under {len(header)} headings")
            cells = {name: row[place].strip() for name, place in places.items()}
            yield _line(cells, columns, rows.line_num)
    except (csv.Error, ValueError) as error:
        raise _unreadable(f"line {rows.line_num}: {error}") from None


def kind_of_id(name: str) -> Kind:
    """What an id stands for by its shape alone, where nothing else says."""
    if ids.END_TO_END_ID.fullmatch(name):
        return "payment"
    if ids.RETURN_ID.fullmatch(name):
        return "return"
    return "transfer" if _STR_NUMBER.fullmatch(name) or _TRANSFER_ID.fullmatch(name) else "unknown"


def _unreadable(why: str) -> BadMessage:
    return BadMessage("bad_statement", why)


def _text_lines(file: IO[bytes]) -> Iterator[str]:
    """The lines of the CSV in the zip. A file of no bytes, or a zip of no files, has none."""
    if not file.seek(0, io.SEEK_END):
        return
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            if len(members) > 1 or any(member.file_size > MAX_BYTES for member in members):
                raise _unreadable(f"it is not a zip of one CSV of at most {MAX_BYTES} bytes")
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
            for member in members:
                text = io.TextIOWrapper(archive.open(member), "utf-8-sig", errors="replace", newline="")
                number = 1
                while line := text.readline(_MAX_LINE_BYTES + 1):
                    if len(line) > _MAX_LINE_BYTES:
                        raise _unreadable(f"line {number} is longer than {_MAX_LINE_BYTES} characters")
                    yield line
                    number += 1
    # RuntimeError is how zipfile refuses a password, or a compression that it lacks.
    except zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError:
        raise DamagedFile("bad_statement", "it is not a whole zip") from None


def _places(header: list[str], columns: Columns) -> dict[str, int]:
    """Where each column is, whatever the case of its heading."""
    headings = [each.strip().casefold() for each in header]
    places = {}
    for name in (*_REQUIRED, *(each for each in _OPTIONAL if getattr(columns, each))):
        wanted = getattr(columns, name)
        count = headings.count(wanted.casefold())
        if count != 1:
            raise _unreadable(
                f"{count} of its {len(header)} columns are called {wanted}, which `statement.{name}_column` names. "
                f"Its first row is {','.join(header)[:_MAX_HEADER_SHOWN]!r}"
            )
        places[name] = headings.index(wanted.casefold())
    return places


def _line(cells: dict[str, str], columns: Columns, number: int) -> Line:
    signs = {columns.credit.upper(): 1, columns.debit.upper(): -1}
    sign = signs.get(cells["side"].upper())
    if sign is None:
        raise ValueError(f"{columns.side} is neither {columns.credit} nor {columns.debit}")
    try:
        cents = money.from_text(cells["amount"])
    except ValueError as error:
        raise ValueError(f"{columns.amount} {error}") from None
    status = cells.get("status", "BOOK").upper()
    kind, name = _classify(cells)
    return Line(
        id=name[:_MAX_ID_LENGTH],
        cents=sign * cents,
        kind=kind if status in ("BOOK", "INFO") else "unknown",
        settled=status == "BOOK",
        number=number,
        at=_instant(cells.get("time"), columns.time),
        accounting_date=_date(cells.get("accounting_date"), columns.accounting_date),
    )


def _classify(cells: dict[str, str]) -> tuple[Kind, str]:
    """A row's kind, and the id that we know it by. A return's row also has its payment's id, which is not its own."""
    own_id = cells["id"]
    return_id = cells.get("return_id", own_id)
    shape = kind_of_id(own_id)
    # PACS008 in the file, PACS.008 in a camt.054.
    source = cells.get("source", "").upper().replace(".", "")
    if source == "PACS008":
        return "payment" if shape == "payment" else "unknown", own_id
    if source == "PACS004":
        return ("return", return_id) if kind_of_id(return_id) == "return" else ("unknown", own_id)
    if shape == "transfer" or _TRANSFER_SOURCE.fullmatch(source):
        name = cells.get("str_number") or own_id
        return "transfer" if name else "unknown", name
    # With no source to go by, a second id could be a return's own, or one that a payment cites.
    if "source" not in cells and return_id in ("", own_id):
        return shape, own_id
    return "unknown", own_id


def _instant(text: str | None, heading: str) -> Instant | None:
    """A cell's time. One with no zone is in UTC, as all the SPI's are."""
    if not text:
        return None
    try:
        if ":" not in text:
            raise ValueError
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{heading} is not a time such as 2027-01-31T12:00:00.000Z") from None
    return from_datetime(moment if moment.tzinfo else moment.replace(tzinfo=UTC))


def _date(text: str | None, heading: str) -> str | None:
    try:
        return str(date.fromisoformat(text)) if text else None
    except ValueError:
        raise ValueError(f"{heading} is not a date such as 2027-01-31") from None
