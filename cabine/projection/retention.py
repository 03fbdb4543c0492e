"""Drops from the projection what is older than the retention. Open operations stay."""

from sqlalchemy import Table

from cabine.pix.time import DAY, MINUTE, Instant
from cabine.projection import reconciliation, schema
from cabine.projection.counters import ALL_TIME
from cabine.projection.database import Database

_PURGED_AT_ONCE = 5000


def purge(database: Database, before: Instant) -> bool:
    """Drops some of what is from before that instant, and says whether there may be more. Most goes by whole days."""
    day = before // DAY
    has_more = False
    for table in schema.BY_DAY:
        stays = f"finished_at IS NULL OR finished_at >= {day * DAY}" if table is schema.operations else "FALSE"
        if not database.drop_days(table, day, unless=stays):
            return False
        has_more |= _delete_some(database, table, f"day < {day} AND NOT ({stays})")
    # An order can end long before the day in its id, as a scheduled one does that is cancelled.
    has_more |= _delete_some(database, schema.operations, f"has_outcome AND finished_at < {day * DAY}")
    with database.transaction():
        for table in (schema.alerts, schema.entries, schema.transfers, schema.listed_settlements, schema.readings):
            database.execute(f"DELETE FROM {table} WHERE at < :before", before=before)
        database.execute(f"DELETE FROM minutes WHERE minute > {ALL_TIME} AND minute < :last", last=before // MINUTE)
        reconciliation.purge(database, before)
    return has_more


def _delete_some(database: Database, table: Table, condition: str) -> bool:
    key = ", ".join(column.name for column in table.primary_key)
    some = f"SELECT {key} FROM {table} WHERE {condition} LIMIT {_PURGED_AT_ONCE}"
    return database.execute(f"DELETE FROM {table} WHERE {condition} AND ({key}) IN ({some})") == _PURGED_AT_ONCE
