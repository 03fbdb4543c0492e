"""Reads one cell of an order file, by its column. A spelling with no reading, or two, raises ValueError.

A file that is sent again is known by what its cells are read as. So a spelling that gave a valid order must go on
giving the same value, and an order id above all: under another one, it would be paid again.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from typing import Any

from cabine.pix import brasilia, money
from cabine.pix.time import Instant, from_datetime
from cabine.pix.transfers import SHAPES, padded_branch
from cabine.tools.order_files import typed_keys

_CODES = ("_type", "initiation_form", "priority", "purpose", "return_reason")
_LOST_ZEROS = (
    "Format the columns as text and fill them in again: an account without its leading zeros is another account"
)
_REAIS = re.compile(
    r"(?P<whole>[0-9]+|[1-9][0-9]{0,2}(?P<group>[., '])[0-9]{3}((?P=group)[0-9]{3})*)"
    r"((?P<mark>[.,])(?P<cents>[0-9]{1,2}))?"
)
# What a CSV holds for an error, in English and in Portuguese, for a column too narrow, or for a formula.
_NO_VALUE = re.compile(
    r"#(N/A|N/D|N/DISP|NAME\?|NOME\?|GETTING_DATA|#{2,})"
    r"|#(DIV/0|REF|VALUE|VALOR|NUM|NÚM|NULL|NULO|SPILL|DESPEJAR|CALC|FIELD|CAMPO|BUSY|BLOCKED|UNKNOWN|ERROR)!"
    r"|Erro?: ?5[0-9]{2}"
    r"|=([A-Z][A-Z.]+\(|\$?[A-Z]{1,3}\$?[0-9]).*"
)
# What exports write for an empty cell. The SPI would take each of them for an account.
_NO_ACCOUNT = ("NA", "ND", "NAN", "NULL", "NONE")
_SHOWN_AS_NUMBER = re.compile(
    r"[0-9]+[.,][0-9]+E\+?[0-9]+|[0-9]E\+[0-9]+|[0-9]+[.,]0|[0-9]{1,3}(,[0-9]{3})+", re.IGNORECASE
)
# Two ways to stop a spreadsheet from taking digits for a number: '0012 and ="0012". An e-mail may start with '.
_KEPT_AS_TEXT = re.compile('\'([^@]+)|="(.+)"')
# Text that was copied from elsewhere brings typographic dashes and spaces, and marks that cannot be seen.
_PASTED = {
    **dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), "-"),
    **dict.fromkeys(map(ord, "\u00a0\u202f"), " "),
    **dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u202a\u202c\u202d\u2060\ufeff"), ""),
}
_PUNCTUATION = re.compile(r"[\s./-]")
_ACCOUNT_LENGTH = 20
_ACCOUNT = SHAPES["receiver_account"][0]
# An account may have letters, so these would pass for one: C/C 12345-6, jan/25 and 01/02/2027.
_LABEL = re.compile(r"(c[./]?[cp]|conta|cta|poup\w*|ag\w*|op)[ .:]", re.IGNORECASE)
_MONTH = "jan|fe[bv]|mar|a[bp]r|ma[iy]|ju[nl]|ago|aug|se[pt]|o[cu]t|nov|de[cz]"
_DATE = re.compile(
    rf"([0-9]{{1,2}}[/-])?({_MONTH})([/-][0-9]{{2,4}})?|[0-9]{{1,2}}/[0-9]{{1,2}}/[0-9]{{2,4}}", re.IGNORECASE
)
# A check digit is set apart, or is a letter. Only after all four digits may there be two, as Banrisul has.
_BRANCH = re.compile(
    r"(?P<number>0{0,16}[0-9]{1,4}|[0-9]\.[0-9]{3})([ ./-]+[0-9XP]|[XP]|(?<=[0-9]{4})[ ./-]+[0-9]{2})?", re.IGNORECASE
)
# 01234 is branch 1234 as CNAB pads it, or branch 0123 and its check digit. 00001 can only be branch 1.
_PADDED_OR_CHECKED = re.compile(r"(?=[0-9]{5})0+[1-9][0-9]{1,3}")
_DAY_FIRST = re.compile(
    r"(?P<day>[0-9]{1,2})[./-](?P<month>[0-9]{1,2})[./-](?P<year>[0-9]{4}|(?<=/)[0-9]{2})"
    r"([ ,T]+(?P<hour>[0-9]{1,2})(?P<rest>:.+))?"
)


def text(cell: Any) -> str:
    """Text as it is, and a whole number as its digits."""
    if not isinstance(cell, str):
        if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
            cell = int(cell)
        if isinstance(cell, bool) or not isinstance(cell, int):
            raise ValueError("must be text")
        return str(cell)
    if _NO_VALUE.fullmatch(cell):
        raise ValueError("is a spreadsheet's error or formula, and not a value")
    # Half of a surrogate pair, which JSON can spell, is not text.
    return cell if cell.isascii() else cell.encode().decode()


def reais(cell: Any) -> int:
    """An amount in reais, as centavos."""
    if isinstance(cell, float):
        # Excel keeps 15 digits, and what lies beyond them is only binary noise.
        return money.from_text(format(Decimal(f"{cell:.15g}"), "f"))
    spelt = re.sub(r"\s", " ", text(cell)).removeprefix("R$").strip()
    if re.fullmatch(r"[0-9]{1,3}[.,][0-9]{3}", spelt):
        raise ValueError(
            "is ambiguous: its mark may be for thousands or for decimals. Write the centavos, as in 1.234,00"
        )
    match = _REAIS.fullmatch(spelt)
    if match is None or (match["mark"] and match["mark"] == match["group"]):
        raise ValueError("is not an amount in reais, such as 1234.56 or 1.234,56")
    return money.from_text(re.sub(r"[^0-9]", "", match["whole"]) + "." + (match["cents"] or ""))


def _cents(cell: Any) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", spelt := text(cell)):
        raise ValueError("must be a whole number of centavos. For reais, use the column `amount`")
    return int(spelt)


def _identifier(cell: Any) -> str:
    """The text of a branch, account, document or key, without what pasting and spreadsheets add to it."""
    spelt = text(cell)
    if not spelt.isascii():
        spelt = spelt.translate(_PASTED).strip()
    kept_as_text = _KEPT_AS_TEXT.fullmatch(spelt)
    return kept_as_text[1] or kept_as_text[2] if kept_as_text else spelt


def _digits(cell: Any) -> str:
    """Digits and letters that are not a quantity, without their punctuation."""
    if isinstance(cell, str) and cell.isdecimal():
        return cell
    spelt = _identifier(cell)
    if _SHOWN_AS_NUMBER.fullmatch(spelt):
        raise ValueError(f"was turned into a number by a spreadsheet. {_LOST_ZEROS}")
    return _PUNCTUATION.sub("", spelt).upper()


def _of_length(*lengths: int) -> Callable[[Any], str]:
    """For an ISPB or a document, whose length shows whether it has lost its zeros."""

    def read_digits(cell: Any) -> str:
        digits = _digits(cell)
        if len(digits) not in lengths and len(digits) < max(lengths) and digits.isdecimal():
            raise ValueError(f"may have lost its leading zeros. {_LOST_ZEROS}")
        return digits

    return read_digits


def _account(cell: Any) -> str:
    """An account keeps its check digit, and as many of its leading zeros as the SPI has room for."""
    digits = _digits(cell)
    if not isinstance(cell, str):
        raise ValueError(f"may have lost its leading zeros. {_LOST_ZEROS}")
    if digits in _NO_ACCOUNT:
        raise ValueError("stands for no value")
    if _DATE.fullmatch(cell):
        raise ValueError(f"was turned into a date by a spreadsheet. {_LOST_ZEROS}")
    account = digits[:-_ACCOUNT_LENGTH].lstrip("0") + digits[-_ACCOUNT_LENGTH:]
    if _LABEL.match(cell) or not _ACCOUNT.fullmatch(account):
        raise ValueError("is not an account. Give only its number and check digit, as in 12345-6")
    return account


def _branch(cell: Any) -> str:
    """A branch has four digits, without its check digit."""
    spelt = _identifier(cell)
    if _PADDED_OR_CHECKED.fullmatch(spelt):
        raise ValueError(f"may end in its check digit. Write it as {spelt[-4:]}, or as {spelt[-5:-1]}-{spelt[-1]}")
    match = _BRANCH.fullmatch(spelt)
    if match is None:
        raise ValueError("is not a branch: up to four digits and, if you like, its check digit, as in 1234-5")
    return padded_branch(str(int(match["number"].replace(".", ""))))


def pix_key(cell: Any, *, receiver_document: str | None) -> str:
    """A key in DICT's form. One that has been a number is refused: it may have lost its +, its zeros or its end."""
    if not isinstance(cell, str) or _SHOWN_AS_NUMBER.fullmatch(spelt := _identifier(cell)):
        raise ValueError("was turned into a number by a spreadsheet. Format the column as text and fill it in again")
    return typed_keys.read(spelt, receiver_document=receiver_document)


def is_day_first(cell: Any) -> bool:
    """Whether a date was written as 31/01/2027."""
    return isinstance(cell, str) and _DAY_FIRST.fullmatch(cell) is not None


def _year_first(spelt: str) -> str:
    """Respells 5/1/2027 9:00 as 2027-01-05 09:00, and leaves all else as it is."""
    match = _DAY_FIRST.fullmatch(spelt)
    if match is None:
        return spelt
    year = match["year"] if len(match["year"]) == 4 else f"20{match['year']}"
    day = f"{year}-{match['month']:0>2}-{match['day']:0>2}"
    return f"{day} {match['hour']:0>2}{match['rest'].replace(' ', '')}" if match["hour"] else day


def _instant(cell: Any) -> Instant:
    """A spreadsheet's time, and one written day first, are in Brasília. Any other must give its zone."""
    spelt = _year_first(str(cell))
    with suppress(ValueError):
        moment = datetime.fromisoformat(spelt)
        if moment.tzinfo is not None:
            return from_datetime(moment)
        if isinstance(cell, datetime) or (is_day_first(cell) and ":" in spelt):
            return from_datetime(moment.replace(tzinfo=brasilia.ZONE))
    raise ValueError("must be a date and time, as 2027-01-31T09:00:00-03:00 or, in Brasília, 31/01/2027 09:00")


def _date(cell: Any) -> date:
    try:
        return date.fromisoformat(_year_first(str(cell))[:10])
    except ValueError:
        raise ValueError("must be a date, as 2027-01-31 or 31/01/2027") from None


@cache
def _reader(column: str) -> Callable[[Any], Any]:
    readers: dict[str | tuple[str, ...], Callable[[Any], Any]] = {
        "amount": reais,
        "_cents": _cents,
        "_at": _instant,
        "_date": _date,
        "_branch": _branch,
        "_ispb": _of_length(8),
        "_account": _account,
        ("payer_document", "receiver_document"): _of_length(11, 14),
        "_cnpj": _of_length(14),
        _CODES: lambda cell: text(cell).upper(),
    }
    return next((reader for ending, reader in readers.items() if column.endswith(ending)), text)


def read(column: str, cell: Any, reader: Callable[[Any], Any] | None = None) -> Any:
    """The cell's value, by its column's reader unless one is given. An error names the column and the cell."""
    try:
        return (reader or _reader(column))(cell)
    except ValueError as error:
        reason = "is not text" if isinstance(error, UnicodeError) else error
        raise ValueError(f"{column} {str(cell)[:40]!r} {reason}") from None
