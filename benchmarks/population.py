"""Made-up payments that compress no better than real ones: every party, account, key and order id is its own."""

from random import Random
from typing import Any
from uuid import UUID

from cabine.pix import documents

_SYLLABLES = [first + second for first in "bcdfgjlmnprstvz" for second in ("a", "e", "i", "o", "u", "ão", "ei", "an")]
_BANKS = [f"{Random(number).randrange(10**7, 9 * 10**7)}" for number in range(200)]


def uuid(random: Random) -> str:
    return str(UUID(bytes=random.randbytes(16), version=4))


def other_bank(random: Random) -> str:
    """A few have most of the payments."""
    return _BANKS[int(random.random() ** 3 * len(_BANKS))]


def _words(random: Random, count: int) -> str:
    return " ".join("".join(random.choices(_SYLLABLES, k=random.randint(2, 3))) for _ in range(count))


def _party(random: Random, side: str, *, is_company: bool) -> dict[str, Any]:
    base = f"{random.randrange(1, 10**8):08d}0001" if is_company else f"{random.randrange(1, 10**9):09d}"
    return {
        f"{side}_document": documents.with_check_digits(base),
        f"{side}_branch": f"{random.randrange(1, 10**4):04d}",
        f"{side}_account": str(random.randrange(10**5, 10**10)),
    }


def payment(random: Random) -> dict[str, Any]:
    """The fields of a payment, but for its participants. Half are to a key, and a third have a description."""
    fields = {
        "amount_cents": random.randrange(1, 900_00),
        "payer_name": _words(random, random.randint(2, 4)).title(),
        **_party(random, "payer", is_company=random.random() < 0.1),
        **_party(random, "receiver", is_company=random.random() < 0.4),
    }
    if random.random() < 0.5:
        phone = f"+55119{random.randrange(10**8):08d}"
        email = f"{random.randbytes(5).hex()}@example.com"
        key = random.choice([uuid(random), phone, email, fields["receiver_document"]])
        fields |= {"initiation_form": "DICT", "pix_key": key}
    if random.random() < 1 / 3:
        fields["description"] = _words(random, random.randint(1, 5))
    return fields
