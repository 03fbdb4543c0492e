"""Our own figure for the balance of the Conta PI, and how far a reading of the SPI's is from it.

  the SPI's closing balance of the day before
+ the Pix that we have as settled since, in and out
+ the transfers through the STR that we requested
+ what others moved: the transfers in the SPI's statements, and the remuneration
"""

from datetime import date
from typing import Any, NamedTuple

from msgspec import msgpack

from cabine.pix import brasilia
from cabine.pix.time import DAY, MINUTE, SECOND, Instant
from cabine.projection.database import Database
from cabine.projection.queries import SETTLED_WITHOUT_INSTANT, WITH_THE_SPI

# An operation's `created_at` is by our clock, and a reading by the SPI's. `doctor` holds them this close.
_CLOCK_ERROR_MS = SECOND
_SETTLED = "SELECT cents FROM operations WHERE status = 'settled' AND settled_at BETWEEN :start AND :end"
# The STR gateway's clock is not the SPI's, so a statement's instant is preferred.
_OUR_TRANSFERS = """
    SELECT amount_cents FROM entries WHERE kind = 'liquidity'
    AND coalesce((SELECT min(transfers.at) FROM transfers WHERE id = reference), at) BETWEEN :start AND :end
"""
_OTHERS_TRANSFERS = """
    SELECT at, cents, day FROM transfers
    WHERE at >= :start AND id NOT IN (SELECT reference FROM entries WHERE kind = 'liquidity')
"""


class Figure(NamedTuple):
    cents: int
    # How much of the change since the closing balance was not this lane's doing.
    by_others_cents: int


class Drift(NamedTuple):
    """The SPI's balance less our figure, once what is in flight has ended: it will be between these two."""

    lowest_cents: int
    highest_cents: int

    @property
    def certain_cents(self) -> int:
        """The part that nothing in flight can explain."""
        return min(max(0, self.lowest_cents), self.highest_cents)


def total_cents(reading: dict[str, Any]) -> int:
    """All that a reading or a closing balance has, available and blocked."""
    return int(reading["available_cents"] + reading["blocked_cents"])


def figure(database: Database, at: Instant) -> Figure | None:
    """What the Conta PI should hold at that instant, blocked funds included. None without a closing balance."""
    closings = {
        brasilia.midnight(date.fromisoformat(view["day"])) + DAY: total_cents(view)
        for view in _views(database, "closing")
    }
    start = max((end_of_day for end_of_day in closings if end_of_day <= at), default=None)
    if start is None:
        return None
    ours = _by_pix(database, start, at) + sum(database.column(_OUR_TRANSFERS, start=start, end=at))
    by_others = _by_others(database, start, at)
    return Figure(cents=closings[start] + ours + by_others, by_others_cents=by_others)


def drift(database: Database, at: Instant, spi_cents: int) -> Drift | None:
    """Sets a reading of the SPI's against our figure for that instant. None without a figure."""
    ours = figure(database, at)
    if ours is None:
        return None
    # Each of these may or may not be in the SPI's balance, and not in our figure.
    doubtful = database.column(
        f"SELECT cents FROM operations WHERE finished_at IS NULL AND status IN ({WITH_THE_SPI}) AND created_at <= :end",
        end=at + _CLOCK_ERROR_MS,
    )
    doubtful += [view["amount_cents"] for view in _views(database, "liquidity") if view["state"] == "requested"]
    # What settled in the reading's own millisecond is in our figure, and may have come just after it.
    doubtful += [-cents for cents in database.column(_SETTLED, start=at, end=at)]
    difference = spi_cents - ours.cents
    return Drift(
        lowest_cents=difference - sum(cents for cents in doubtful if cents > 0),
        highest_cents=difference - sum(cents for cents in doubtful if cents < 0),
    )


def _by_pix(database: Database, start: Instant, until: Instant) -> int:
    """What Pix moved since `start`, which is a midnight. Whole minutes come from their totals."""
    whole_minutes = database.column(
        "SELECT CASE name WHEN 'booked incoming' THEN total ELSE -total END FROM minutes "
        "WHERE minute >= :start AND minute < :end AND name IN ('booked incoming', 'booked outgoing')",
        start=start // MINUTE,
        end=until // MINUTE,
    )
    last_minute = database.column(_SETTLED, start=until // MINUTE * MINUTE, end=until)
    by_date = database.column(
        f"SELECT cents FROM ({SETTLED_WITHOUT_INSTANT}) AS ours WHERE at BETWEEN :start AND :end",
        start=start,
        end=until,
    )
    # Added up here, since SQLite's sum fails past 64 bits.
    return int(sum(whole_minutes) + sum(last_minute) + sum(by_date))


def _by_others(database: Database, start: Instant, until: Instant) -> int:
    """What the transfers that we did not request, and the remuneration, moved."""
    transfers = database.rows(_OTHERS_TRANSFERS, start=start)
    moves = [(each["at"], each["cents"]) for each in transfers]
    # A statement may list the remuneration too. It shares no id with its notice, only the day and the amount.
    listed = {(each["day"], each["cents"]) for each in transfers}
    moves += [
        (view["as_of"], view["amount_cents"])
        for view in _views(database, "remuneration")
        if (view["day"], view["amount_cents"]) not in listed
    ]
    return sum(cents for at, cents in moves if start <= at <= until)


def _views(database: Database, kind: str) -> list[dict[str, Any]]:
    return [msgpack.decode(data) for data in database.column("SELECT data FROM views WHERE kind = :kind", kind=kind)]
