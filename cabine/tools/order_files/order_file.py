"""Orders from a file that a person made. Whatever is ambiguous stops the whole file, before anything is sent.

Only spelling is settled here. Whether an order is valid is for the lane to say, in its outcome.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from cabine.errors import UserError
from cabine.pix.transfers import Payment, Return, Transfer
from cabine.tools.order_files import cells, sheets

_MAX_ERRORS_SHOWN = 10
_RETURN_FIELDS = ("amount_cents", "end_to_end_id", "return_reason", "return_reason_text", "priority", "description")
COLUMNS = tuple(dict.fromkeys(("order_id", "amount", *Payment.__struct_fields__, *_RETURN_FIELDS)))


def _order(row: dict[str, Any]) -> tuple[str, Transfer]:
    if "order_id" not in row:
        raise ValueError("order_id is empty")
    order_id = cells.read("order_id", row.pop("order_id"))
    typed_key = row.pop("pix_key", None)
    fields = {column: cells.read(column, cell) for column, cell in row.items()}
    if typed_key is not None:
        read_key = partial(cells.pix_key, receiver_document=fields.get("receiver_document"))
        fields["pix_key"] = cells.read("pix_key", typed_key, read_key)
    return order_id, transfer(fields)


def transfer(fields: dict[str, Any]) -> Transfer:
    """The payment or return in a row whose cells have been read."""
    if ("amount" in fields) == ("amount_cents" in fields):
        raise ValueError("it needs one of amount (in reais) and amount_cents")
    if "amount" in fields:
        fields["amount_cents"] = fields.pop("amount")
    is_return = "return_reason" in fields
    allowed = _RETURN_FIELDS if is_return else Payment.__struct_fields__
    if extra := [name for name in fields if name not in allowed]:
        raise ValueError(f"{extra[0]} does not go with a row that has {'a' if is_return else 'no'} return_reason")
    if not is_return and not fields.keys() & {"payer_account", "receiver_account"}:
        raise ValueError("it names no account. If it is a total or a note, delete it")
    return Return(**fields) if is_return else Payment(**fields)


def read(path: Path) -> dict[str, Transfer]:
    """The file's orders by their ids, in the order in which it has them."""
    return collect(path, sheets.rows(path, "order_id", COLUMNS), _order)


def collect[T](
    path: Path, rows: Iterator[sheets.Row], parse: Callable[[dict[str, Any]], tuple[str, T]]
) -> dict[str, T]:
    """Every row by its id, or else an error that names the first few rows at fault."""
    found: dict[str, T] = {}
    errors = []
    try:
        for number, row, fault in rows:
            try:
                if fault:
                    raise ValueError(fault)
                name, item = parse(row)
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
