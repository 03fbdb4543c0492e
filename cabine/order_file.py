"""Orders from a file that a person made. Whatever is ambiguous stops the whole file, before anything is sent.

Only spelling is settled here. Whether an order is valid is for the lane to say, in its outcome.
"""

import re
from collections.abc import Callable, Iterator
from datetime import datetime
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import asdict

from cabine import sheets
from cabine.errors import UserError
from pix import money
from pix.time import from_datetime
from pix.transfers import Payment, Return, Transfer

T = TypeVar("T")

_MAX_ERRORS_SHOWN = 10
_RETURN_FIELDS = ("amount_cents", "end_to_end_id", "return_reason", "return_reason_text", "priority", "description")
COLUMNS = tuple(dict.fromkeys(("order_id", "amount", *Payment.__struct_fields__, *_RETURN_FIELDS)))
_CODES = ("_type", "initiation_form", "priority", "purpose", "return_reason")
_LOST_ZEROS = (
    "Format the columns as text and fill them in again: an account without its leading zeros is another account"
)
_REAIS = re.compile(
    r"(?P<whole>[0-9]+|[1-9][0-9]{0,2}(?P<group>[., '])[0-9]{3}((?P=group)[0-9]{3})*)"
    r"((?P<mark>[.,])(?P<cents>[0-9]{1,2}))?"
)


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        cell = int(cell)
    if isinstance(cell, bool) or not isinstance(cell, str | int):
        raise ValueError("must be text")
    # Half of a surrogate pair, which JSON can spell, is not text.
    return str(cell).encode().decode()


def reais(cell: Any) -> int:
    if isinstance(cell, float):
        # Excel keeps 15 digits, and what lies beyond them is only binary noise.
        return money.from_text(format(Decimal(f"{cell:.15g}"), "f"))
    text = re.sub(r"\s", " ", _text(cell)).removeprefix("R$").strip()
    if re.fullmatch(r"[0-9]{1,3}[.,][0-9]{3}", text):
        raise ValueError(
            "is ambiguous: its mark may be for thousands or for decimals. Write the centavos, as in 1.234,00"
        )
    match = _REAIS.fullmatch(text)
    if match is None or (match["mark"] and match["mark"] == match["group"]):
        raise ValueError("is not an amount in reais, such as 1234.56 or 1.234,56")
    return money.from_text(re.sub(r"[^0-9]", "", match["whole"]) + "." + (match["cents"] or ""))


def _cents(cell: Any) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text := _text(cell)):
        raise ValueError("must be a whole number of centavos. For reais, use the column `amount`")
    return int(text)


def _number_as_text(*lengths: int) -> Callable[[Any], str]:
    """For digits that are not a quantity. `lengths` are the only right ones, if there are such."""

    def read(cell: Any) -> str:
        if re.fullmatch(r"[0-9]+[.,][0-9]+E\+?[0-9]+|[0-9]E\+[0-9]+|[0-9]+[.,]0", _text(cell), re.IGNORECASE):
            raise ValueError(f"was turned into a number by a spreadsheet. {_LOST_ZEROS}")
        text = re.sub(r"[\s./-]", "", _text(cell)).upper()
        short = lengths and text.isdecimal() and len(text) not in lengths and len(text) < max(lengths)
        if short or (not lengths and not isinstance(cell, str)):
            raise ValueError(f"may have lost its leading zeros. {_LOST_ZEROS}")
        return text

    return read


def _branch(cell: Any) -> str:
    """A branch goes without its check digit, and its leading zeros mean nothing."""
    text = re.sub(r"-[0-9xX]\Z", "", _text(cell))
    return text.zfill(4) if text.isdecimal() else text


def _instant(cell: Any) -> int:
    try:
        moment = datetime.fromisoformat(cell)
    except (TypeError, ValueError):
        moment = None
    if moment is None or moment.tzinfo is None:
        raise ValueError("must be a date and time with its zone, such as 2027-01-05T09:00:00-03:00")
    return from_datetime(moment)


@cache
def _reader(column: str) -> Callable[[Any], Any]:
    readers: dict[str | tuple[str, ...], Callable[[Any], Any]] = {
        "amount": reais,
        "_cents": _cents,
        "_at": _instant,
        "_branch": _branch,
        "_ispb": _number_as_text(8),
        "_account": _number_as_text(),
        ("payer_document", "receiver_document"): _number_as_text(11, 14),
        "_cnpj": _number_as_text(14),
        _CODES: lambda cell: _text(cell).upper(),
    }
    return next((reader for ending, reader in readers.items() if column.endswith(ending)), _text)


def cell(column: str, value: Any) -> Any:
    try:
        return _reader(column)(value)
    except ValueError as error:
        reason = "is not text" if isinstance(error, UnicodeError) else error
        raise ValueError(f"{column} {str(value)[:40]!r} {reason}") from None


def _order(cells: dict[str, Any]) -> tuple[str, Transfer]:
    if "order_id" not in cells:
        raise ValueError("order_id is empty")
    return cell("order_id", cells.pop("order_id")), transfer(cells)


def transfer(cells: dict[str, Any]) -> Transfer:
    fields = {column: cell(column, value) for column, value in cells.items()}
    if ("amount" in fields) == ("amount_cents" in fields):
        raise ValueError("it needs one of amount (in reais) and amount_cents")
    if "amount" in fields:
        fields["amount_cents"] = fields.pop("amount")
    is_return = "return_reason" in fields
    if extra := [name for name in fields if name not in (_RETURN_FIELDS if is_return else Payment.__struct_fields__)]:
        raise ValueError(f"{extra[0]} does not go with a row that has {'a' if is_return else 'no'} return_reason")
    if not is_return and not fields.keys() & {"payer_account", "receiver_account"}:
        raise ValueError("it names no account. If it is a total or a note, delete it")
    return Return(**fields) if is_return else Payment(**fields)


def read(path: Path) -> dict[str, Transfer]:
    """By order id, in the file's order."""
    return collect(path, sheets.rows(path, "order_id", COLUMNS), _order)


def collect(
    path: Path, rows: Iterator[tuple[int, dict[str, Any]]], parse: Callable[[dict[str, Any]], tuple[str, T]]
) -> dict[str, T]:
    """Every row by its id, or else an error that names the first few rows at fault."""
    found: dict[str, T] = {}
    errors = []
    try:
        for number, cells in rows:
            try:
                name, item = parse(cells)
                if name in found:
                    raise ValueError(f"the id {name!r} is on an earlier row too, and would count only once")
                found[name] = item
            except ValueError as error:
                errors.append(f"row {number}: {error}")
                if len(errors) == _MAX_ERRORS_SHOWN:
                    break
    except UserError as error:
        errors.append(str(error))
    if errors or not found:
        raise UserError("\n  ".join([f"nothing was sent from {path}", *(errors or ["it has no orders"])]))
    return found


def as_row(order_id: str, transfer: Transfer) -> dict[str, Any]:
    return {"order_id": order_id} | {name: value for name, value in asdict(transfer).items() if value}
