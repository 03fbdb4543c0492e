"""Compares each day's statement from the SPI with our books.

    The SPI has       We have                          Difference
    settled           settled, for another amount      different
    settled           rejected (or the reverse)        different
    anything          nothing, or no outcome yet       only_theirs
    nothing           settled on that day              only_ours
    settled twice     anything                         repeated
    an unknown row    anything                         unclassified

Two things are not differences. One is a rejection of ours that the SPI does not list, since most never reach it. The
other is a transfer that we did not request: the bank's treasury and BCB also move the Conta PI.
"""

from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

from cabine.agents.contracts.records import StatementLines
from cabine.pix import brasilia
from cabine.pix.time import DAY, Instant
from cabine.projection import schema
from cabine.projection.database import Database
from cabine.projection.queries import SETTLED_WITHOUT_INSTANT, day_number, day_of_operation
from cabine.spi.statement import FILE_LIFETIME_MS

_OUR_TRANSFERS = "SELECT reference AS id, amount_cents AS cents, at FROM entries WHERE kind = 'liquidity'"
_THEIRS = "statement_lines WHERE request_id = :request_id"
_SAME_OPERATION = "operations.day = theirs.operation_day AND operation_id = theirs.id"
# One line for each id that settled, though a statement may repeat it.
_LAST_SETTLED = f"""
    SELECT * FROM statement_lines AS line WHERE request_id = :request_id AND status = 'settled'
    AND NOT EXISTS (SELECT 1 FROM {_THEIRS} AND id = line.id AND status = 'settled' AND number > line.number)
"""

_KEEP_TRANSFERS = f"""
    INSERT INTO transfers (id, at, cents, day)
    SELECT id, coalesce(at, :start), cents, :day FROM ({_LAST_SETTLED}) AS theirs WHERE kind = 'transfer'
"""
_KEEP_SETTLEMENTS = f"""
    INSERT INTO listed_settlements (operation_id, at, accounting_date)
    SELECT id, coalesce(at, :start), theirs.accounting_date
    FROM ({_LAST_SETTLED}) AS theirs JOIN operations ON {_SAME_OPERATION} WHERE settled_at IS NULL
    ON CONFLICT (operation_id) DO UPDATE SET at = excluded.at, accounting_date = excluded.accounting_date
"""
_FIND_IN_THEIRS = f"""
    INSERT INTO differences
    -- The limit makes SQLite work these out once, as MATERIALIZED does from version 3.35.
    WITH our_transfers AS ({_OUR_TRANSFERS} LIMIT {2**63 - 1}),
    pairs AS (
        SELECT theirs.*,
            coalesce(operations.cents, our_transfers.cents) AS ours_cents,
            CASE WHEN our_transfers.id IS NOT NULL THEN 'settled' ELSE operations.status END AS ours_status,
            (SELECT min(number) FROM {_THEIRS} AND id = theirs.id AND status = 'settled') AS first_settled
        FROM statement_lines AS theirs
        LEFT JOIN operations ON {_SAME_OPERATION}
        LEFT JOIN our_transfers ON our_transfers.id = theirs.id
        WHERE request_id = :request_id
    ),
    judged AS (
        SELECT *, CASE
            WHEN kind = 'unknown' THEN 'unclassified'
            -- The SPI rejected one copy of what it settled.
            WHEN status = 'rejected' AND first_settled IS NOT NULL THEN NULL
            WHEN number > first_settled THEN 'repeated'
            WHEN kind = 'transfer' AND ours_status IS NULL THEN NULL
            WHEN ours_status IS NULL OR ours_status NOT IN ('settled', 'rejected') THEN 'only_theirs'
            WHEN ours_status != status OR (status = 'settled' AND ours_cents != cents) THEN 'different'
        END AS difference FROM pairs
    )
    SELECT :day, id, difference, CASE ours_status WHEN 'settled' THEN ours_cents END, cents,
        ours_status, CASE WHEN kind != 'unknown' THEN status END, kind, coalesce(at, :start)
    FROM judged WHERE difference IS NOT NULL
"""
_FIND_IN_OURS = f"""
    INSERT INTO differences
    SELECT :day, ours.id, 'only_ours', cents, NULL, 'settled', NULL, NULL, at FROM (
        SELECT operation_id AS id, cents, settled_at AS at FROM operations WHERE status = 'settled'
        UNION ALL {SETTLED_WITHOUT_INSTANT}
        UNION ALL {_OUR_TRANSFERS}
    ) AS ours
    WHERE at >= :start AND at < :end AND NOT EXISTS (SELECT 1 FROM {_THEIRS} AND id = ours.id)
"""


class ComparedStatement(NamedTuple):
    day: str
    asked_at: Instant
    read_at: Instant
    differences: int


def store(database: Database, part: StatementLines) -> None:
    """Keeps a part's lines. With the last part, the statement replaces any of its day that was asked for earlier."""
    database.put(schema.statement_parts, {"request_id": part.request_id, "at": part.fetched_at})
    lines = (
        {
            "request_id": part.request_id,
            "id": line.id,
            "number": line.number,
            "operation_day": day_of_operation(line.id),
            "cents": line.cents,
            "kind": line.kind,
            "status": "settled" if line.settled else "rejected",
            "at": line.at,
            "accounting_date": line.accounting_date and day_number(date.fromisoformat(line.accounting_date)),
        }
        for line in part.entries
    )
    database.put(schema.statement_lines, *lines)
    if part.total is None:
        return
    known = database.row("SELECT * FROM statements WHERE day = :day", day=part.day)
    if known is not None and known["request_id"] == part.request_id:
        # It was downloaded twice. The other attempt's lines may be gone already, so the first comparison stands.
        if known["differences"] is not None:
            _drop_lines(database, part.request_id)
    elif known is not None and known["at"] > part.fetched_at:
        _drop_lines(database, part.request_id)
    else:
        if known is not None:
            _drop_lines(database, known["request_id"])
        statement = {
            "day": part.day,
            "request_id": part.request_id,
            "at": part.fetched_at,
            "read_at": part.read_at or part.fetched_at,
            "entries": part.total,
            "differences": None,
        }
        database.put(schema.statements, statement)
    # Whatever was asked for this long before it will never be whole.
    abandoned = database.column(
        "SELECT request_id FROM statement_parts "
        "WHERE at < :before AND request_id NOT IN (SELECT request_id FROM statements)",
        before=part.fetched_at - 2 * FILE_LIFETIME_MS,
    )
    for request_id in abandoned:
        _drop_lines(database, request_id)


def purge(database: Database, before: Instant) -> None:
    """Drops the statements that were asked for before that instant."""
    for request_id in database.column("SELECT request_id FROM statement_parts WHERE at < :before", before=before):
        _drop_lines(database, request_id)
    old = "FROM statements WHERE at < :before"
    database.execute(f"DELETE FROM differences WHERE day IN (SELECT day {old})", before=before)
    database.execute(f"DELETE {old}", before=before)


def compare_statements(database: Database, read_by: Instant) -> Iterator[ComparedStatement]:
    """Fills `differences` for each whole statement that had been read by then, and has not been compared."""
    waiting = database.rows(
        "SELECT * FROM statements WHERE differences IS NULL AND read_at <= :read_by ORDER BY day", read_by=read_by
    )
    for statement in waiting:
        day = statement["day"]
        start = brasilia.midnight(date.fromisoformat(day))
        # A statement of a day that has not ended may have nothing later than its request.
        end = min(start + DAY, statement["at"])
        arguments = {"day": day, "request_id": statement["request_id"], "start": start, "end": end}
        with database.transaction():
            for table in ("differences", "transfers"):
                database.execute(f"DELETE FROM {table} WHERE day = :day", day=day)
            for query in (_KEEP_TRANSFERS, _KEEP_SETTLEMENTS, _FIND_IN_THEIRS, _FIND_IN_OURS):
                database.execute(query, **arguments)
            count = database.count("differences WHERE day = :day", day=day)
            database.execute("UPDATE statements SET differences = :count WHERE day = :day", count=count, day=day)
            _drop_lines(database, statement["request_id"])
        yield ComparedStatement(day, asked_at=statement["at"], read_at=statement["read_at"], differences=count)


def _drop_lines(database: Database, request_id: str) -> None:
    for table in ("statement_lines", "statement_parts"):
        database.execute(f"DELETE FROM {table} WHERE request_id = :request_id", request_id=request_id)
