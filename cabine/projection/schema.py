"""The projection's tables, for SQLite and PostgreSQL alike. A change here needs a step in migrations.py.

Instants are in milliseconds, and a whole-number `day` or date is in days, since 1970. A `_key` is a hash of an id:
whoever looks one up checks what it finds.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()
_TYPES: dict[str, Any] = {
    # In byte order, as SQLite has it.
    "text": Text().with_variant(Text(collation="C"), "postgresql"),
    "number": BigInteger().with_variant(Integer(), "sqlite"),
    "flag": Boolean(),
    "bytes": LargeBinary(),
}
_BY_DAY = {"postgresql_partition_by": "LIST (day)"}
_SMALL_ROWS = {"sqlite_with_rowid": False}


def _table(name: str, key: str, options: dict[str, Any] | None = None, /, **columns: str) -> Table:
    """`key` names the columns of the primary key. Each other argument gives a column its type."""
    declared = [
        Column(column, _TYPES[kind], primary_key=column in key.split(), autoincrement=False)
        for column, kind in columns.items()
    ]
    return Table(name, metadata, *declared, **options or {})


def _index(name: str, column: Column[Any], where: str | None = None) -> None:
    condition = text(where) if where else None
    Index(name, column, sqlite_where=condition, postgresql_where=condition)


# One row. `build` is new whenever the tables are made anew, and `commits` rises at least every second or two.
progress = _table(
    "progress",
    "build",
    build="text",
    version="number",
    topic_ids="text",
    commits="number",
    is_current="flag",
    is_behind="flag",
)
# What is left to read of each partition, from `next` up to `until`. Committed with the rows that it led to.
ranges = _table("ranges", "topic part until", topic="text", part="number", until="number", next="number")

# Each operation, under the day in its id, with what queries need of its latest event. histories.py has the rest.
operations = _table(
    "operations",
    "day operation_id",
    _BY_DAY,
    day="number",
    operation_id="text",
    # For a return.
    payment_id="text",
    order_key="number",
    # Negative if it is outgoing.
    cents="number",
    # NULL while only its outcome has been read.
    status="text",
    created_at="number",
    settled_at="number",
    finished_at="number",
    # Only if it settled with no `settled_at`: its accounting date, and the start of that day.
    accounting_date="number",
    booked_at="number",
    has_outcome="flag",
    history="bytes",
)
_index("by_order", operations.c.order_key, where="order_key IS NOT NULL")
_index("returns", operations.c.payment_id, where="payment_id IS NOT NULL")
_index("still_open", operations.c.created_at, where="finished_at IS NULL")
_index("by_settlement", operations.c.settled_at, where="status = 'settled'")
_index("published", operations.c.finished_at, where="has_outcome")
dictionaries = _table("dictionaries", "id", id="number", data="bytes")

# Where each signed message is on `archive`. The XML itself is fetched from Kafka when someone asks.
archive = _table(
    "archive",
    "day message_key",
    _BY_DAY | _SMALL_ROWS,
    day="number",
    message_key="number",
    definition="text",
    direction="text",
    at="number",
    part="number",
    position="number",
)
# The MsgId under each PI-ResourceId, and the operations whose events name each message.
resources = _table(
    "resources", "day resource_key", _BY_DAY | _SMALL_ROWS, day="number", resource_key="number", message_id="text"
)
mentions = _table(
    "mentions",
    "day message_key checksum",
    _BY_DAY | _SMALL_ROWS,
    day="number",
    message_key="number",
    checksum="number",
    # Separated by spaces, and compressed.
    operation_ids="bytes",
)
BY_DAY = (operations, archive, resources, mentions)

# The `positions` topic: indirect participants' statements, and what the STR moved in the Conta PI.
entries = Table(
    "entries",
    metadata,
    Column("number", _TYPES["number"], primary_key=True),
    Column("event_id", _TYPES["text"], unique=True),
    *(Column(name, _TYPES["text"]) for name in ("participant", "kind", "reference")),
    *(Column(name, _TYPES["number"]) for name in ("at", "amount_cents", "balance_cents")),
)
Index("entries_by_participant", entries.c.participant, entries.c.number)
_index("entries_by_time", entries.c.at)
_index("liquidity", entries.c.at, where="kind = 'liquidity'")

# See counters.py.
minutes = _table("minutes", "minute name", _SMALL_ROWS, minute="number", name="text", count="number", total="number")

alerts = _table(
    "alerts",
    "event_id",
    event_id="text",
    at="number",
    kind="text",
    severity="text",
    text="text",
    subject="text",
    count="number",
)
_index("alerts_by_time", alerts.c.at)
parked = _table(
    "parked", "id", id="text", number="number", at="number", topic="text", cause="text", text="text", data="bytes"
)
views = _table("views", "kind name", _SMALL_ROWS, kind="text", name="text", at="number", data="bytes")

# The latest whole statement of each day. `at` is when it was asked for; `differences` is NULL until it is compared.
statements = _table(
    "statements",
    "day",
    day="text",
    request_id="text",
    at="number",
    read_at="number",
    entries="number",
    differences="number",
)
# Lines are kept only until they have been compared with ours. Several downloads may be under way at once.
statement_parts = _table("statement_parts", "request_id", request_id="text", at="number")
statement_lines = _table(
    "statement_lines",
    "request_id id number",
    _SMALL_ROWS,
    request_id="text",
    id="text",
    number="number",
    operation_day="number",
    cents="number",
    kind="text",
    status="text",
    at="number",
    accounting_date="number",
)
differences = _table(
    "differences",
    "",
    day="text",
    id="text",
    difference="text",
    ours_cents="number",
    theirs_cents="number",
    ours_status="text",
    theirs_status="text",
    kind="text",
    at="number",
)

# What outlasts a statement's lines: its transfers, ours or others', and when the SPI settled each operation that we
# have no instant for.
transfers = _table("transfers", "id day", id="text", day="text", at="number", cents="number")
listed_settlements = _table(
    "listed_settlements", "operation_id", operation_id="text", at="number", accounting_date="number"
)

# Each reading of the balance, available and blocked together. Its drift is NULL until it has been judged.
readings = _table(
    "readings", "at", at="number", cents="number", lowest_drift_cents="number", highest_drift_cents="number"
)
