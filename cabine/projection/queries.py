"""The pieces of SQL, and the keys, that the projection's writers and readers share."""

from datetime import date
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from msgspec import msgpack

from cabine.pix import brasilia, lifecycle
from cabine.pix.time import Instant
from cabine.projection.database import Database

# The `id`, `cents` and `at` of each settled operation that has no `settled_at`, as when operators close one. It belongs
# to the start of its accounting date. A weekend's accounting date is the Monday, so where a statement lists the
# operation under that same date, the statement's instant is taken.
SETTLED_WITHOUT_INSTANT = """
    SELECT ours.operation_id AS id, cents, coalesce(listed.at, booked_at, finished_at) AS at
    FROM operations AS ours LEFT JOIN listed_settlements AS listed
        ON listed.operation_id = ours.operation_id AND coalesce(listed.accounting_date = ours.accounting_date, TRUE)
    WHERE status = 'settled' AND settled_at IS NULL
"""
# The statuses of an operation that the SPI may have settled unknown to us, as a list for `IN`.
WITH_THE_SPI = ", ".join(f"'{status}'" for status in (*lifecycle.WITH_THE_SPI, lifecycle.Status.DISPUTED))
_EPOCH = date(1970, 1, 1)


def day_number(day: date) -> int:
    """A date as the public topics and the projection hold it."""
    return (day - _EPOCH).days


def midnight(number: int) -> Instant:
    return brasilia.midnight(date.fromordinal(_EPOCH.toordinal() + number))


def day_of_operation(operation_id: str) -> int:
    """The day that an EndToEndId or RtrId names, or 0. So an id alone says in which partition its row is."""
    return _day_named(operation_id[9:17])


@lru_cache(maxsize=1024)
def _day_named(digits: str) -> int:
    try:
        return day_number(date.fromisoformat(digits))
    except ValueError:
        return 0


def key_of(text: str) -> int:
    """64 bits that stand for an id in an index."""
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), signed=True)


def view(database: Database, kind: str, name: str) -> dict[str, Any] | None:
    """What the lane last put on `views` under that kind and name."""
    found = database.column("SELECT data FROM views WHERE kind = :kind AND name = :name", kind=kind, name=name)
    return msgpack.decode(found[0]) if found else None
