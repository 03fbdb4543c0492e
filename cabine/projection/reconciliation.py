"""Our books beside the SPI's: each day's statement, and the balance of the Conta PI."""

import sqlite3
from collections.abc import Iterator
from datetime import date

from cabine.projection.database import SIGNED_CENTS
from pix import brasilia
from pix.time import DAY, MINUTE, Instant

_BY_STR = "FROM entries WHERE kind = 'liquidity' AND at >= :start AND at < :end"
_DIFFERENCES = f"""
    INSERT INTO differences
    WITH by_str AS MATERIALIZED (SELECT reference, amount_cents AS cents {_BY_STR})
    SELECT :day, theirs.id, coalesce({SIGNED_CENTS}, by_str.cents) AS ours, theirs.cents
    FROM statement_lines AS theirs LEFT JOIN operations ON operation_id = theirs.id AND status = 'settled'
    LEFT JOIN by_str ON reference = theirs.id
    WHERE theirs.day = :day AND ours IS NOT theirs.cents
    UNION ALL
    SELECT :day, ours.*, NULL FROM (
        SELECT operation_id AS name, {SIGNED_CENTS} FROM operations
        WHERE status = 'settled' AND settled_at >= :start AND settled_at < :end
        UNION ALL SELECT * FROM by_str
    ) AS ours
    WHERE NOT EXISTS (SELECT 1 FROM statement_lines WHERE day = :day AND id = name)
"""


def compare_statements(database: sqlite3.Connection, fetched_by: Instant) -> Iterator[tuple[str, Instant, int]]:
    """For each whole statement not yet compared: its day, when it was fetched, and the number of differences."""
    waiting = database.execute(
        "SELECT day, at FROM statements WHERE entries IS NOT NULL AND differences IS NULL AND at <= ?", (fetched_by,)
    )
    for day, fetched_at in waiting.fetchall():
        start = brasilia.midnight(date.fromisoformat(day))
        database.execute("DELETE FROM differences WHERE day = ?", (day,))
        # A statement of a day that has not ended has nothing later than its request.
        period = {"day": day, "start": start, "end": min(start + DAY, fetched_at)}
        count = database.execute(_DIFFERENCES, period).rowcount
        database.execute("UPDATE statements SET differences = ? WHERE day = ?", (count, day))
        database.execute("DELETE FROM statement_lines WHERE day = ?", (day,))
        database.commit()
        yield day, fetched_at, count


def moved_cents(database: sqlite3.Connection, after: Instant, until: Instant) -> int:
    """By our books, what the Conta PI gained between two instants. Whole minutes come from their totals."""
    first, last = after // MINUTE + 1, max(until // MINUTE, after // MINUTE + 1)
    whole = database.execute(
        "SELECT sum(CASE name WHEN 'settled incoming' THEN total WHEN 'settled outgoing' THEN -total END) "
        "FROM minutes WHERE minute >= ? AND minute < ?",
        (first, last),
    ).fetchone()[0]
    edge = f"SELECT sum({SIGNED_CENTS}) FROM operations WHERE status = 'settled' AND settled_at BETWEEN ? AND ?"
    edges = (after + 1, min(until, first * MINUTE - 1)), (last * MINUTE, until)
    by_str = database.execute(f"SELECT sum(amount_cents) {_BY_STR}", {"start": after + 1, "end": until + 1})
    whole = (whole or 0) + (by_str.fetchone()[0] or 0)
    return int(whole) + sum(database.execute(edge, period).fetchone()[0] or 0 for period in edges)
