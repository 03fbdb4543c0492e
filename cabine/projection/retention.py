"""Drops from the projection what is older than the retention. Open operations stay."""

import sqlite3

from cabine.pix.time import MINUTE, Instant
from cabine.projection import reconciliation
from cabine.projection.writer import ALL_TIME

_PURGED_AT_ONCE = 5000


def purge(database: sqlite3.Connection, before: Instant) -> bool:
    """Drops some of what is from before that instant, and says whether there may be more."""
    bounds = {"before": before, "limit": _PURGED_AT_ONCE}
    finished = database.execute("SELECT operation_id FROM outcomes WHERE finished_at < :before LIMIT :limit", bounds)
    operation_ids = [tuple(row) for row in finished]
    for table in ("events", "operations", "outcomes"):
        database.executemany(f"DELETE FROM {table} WHERE operation_id = ?", operation_ids)
    has_more = len(operation_ids) == _PURGED_AT_ONCE
    for table in ("archive", "alerts", "entries", "transfers", "listed_settlements", "readings"):
        deleted = database.execute(
            f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE at < :before LIMIT :limit)", bounds
        )
        has_more |= deleted.rowcount == _PURGED_AT_ONCE
    database.execute("DELETE FROM minutes WHERE minute > ? AND minute < ?", (ALL_TIME, before // MINUTE))
    reconciliation.purge(database, before)
    database.commit()
    return has_more
