"""CPF and CNPJ, the tax ids of people and companies. A CNPJ may hold letters."""

import re
from operator import mul

CNPJ = re.compile(r"[0-9A-Z]{12}[0-9]{2}")
DOCUMENT = re.compile(r"[0-9]{11}|" + CNPJ.pattern)

CPF_LENGTH = 11
CNPJ_LENGTH = 14

_WEIGHTS = {CPF_LENGTH: (11, 10, 9, 8, 7, 6, 5, 4, 3, 2), CNPJ_LENGTH: (6, 5, 4, 3, 2, 9, 8, 7, 6, 5, 4, 3, 2)}
_ZERO = ord("0")


def with_check_digits(base: str) -> str:
    """Completes the first 9 characters of a CPF, or the first 12 of a CNPJ."""
    weights = _WEIGHTS[len(base) + 2]
    values = [code - _ZERO for code in base.encode()]
    for row in (weights[1:], weights):
        remainder = sum(map(mul, values, row, strict=False)) % 11
        values.append(0 if remainder < 2 else 11 - remainder)
    return f"{base}{values[-2]}{values[-1]}"


def checks_out(document: str) -> bool:
    """Whether a well-formed document ends in its own check digits, and is not all zeros.

    Zeros add up, but are nobody's. Other repeated digits pass: 11111111111 is BCB's own test customer.
    """
    return with_check_digits(document[:-2]) == document and document.strip("0") != ""


def is_valid(text: str) -> bool:
    """Whether any text is a CPF or CNPJ, without punctuation."""
    return DOCUMENT.fullmatch(text) is not None and checks_out(text)
