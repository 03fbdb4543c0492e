"""Amounts are integer centavos everywhere. This is their spelling in ISO 20022."""

import re

MAX_CENTS = 10**18 - 1

# As xs:decimal allows: spaces around, a plus sign, and zeros after the second decimal.
_DECIMAL = re.compile(r"\s*\+?(?=\.?[0-9])([0-9]{0,32})(?:\.([0-9]{0,2})0*)?\s*")


def to_text(cents: int) -> str:
    return f"{cents // 100}.{cents % 100:02d}"


def from_text(text: str) -> int:
    match = _DECIMAL.fullmatch(text)
    if match is None:
        raise ValueError("is not an amount with at most two decimals")
    cents = int(match[1] + (match[2] or "").ljust(2, "0"))
    if cents > MAX_CENTS:
        raise ValueError("has more than 18 digits")
    return cents
