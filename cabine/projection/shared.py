"""A projection in PostgreSQL, which every replica of the API shares. Each lane has a schema of its own.

One replica writes, for as long as it holds an advisory lock. The others hear from it through NOTIFY. The large tables
have a partition for each day, and a default one for what is dated ahead or has outlived its day.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import batched
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Table

from cabine.errors import UserError
from cabine.pix.time import DAY, MINUTE
from cabine.projection import schema
from cabine.projection.database import Database, Unavailable
from cabine.streams.clock import wall_clock

_LOOPBACK = {"127.0.0.1", "::1", "localhost"}
_DEFAULTS = {"connect_timeout": 2, "tcp_user_timeout": 5000, "keepalives_idle": 5, "application_name": "cabine"}
# A writer that freezes loses its lock after this long.
_WRITER_SILENT_MS = 15_000
_QUERY_TIMEOUT_MS = 5000
_LOCK_TIMEOUT_MS = 200
# A notification holds under 8,000 bytes. The key of a valid order is no longer than this.
_LONGEST_KEY = 450
_KEYS_PER_NOTIFICATION = 16


def options_of(url: str) -> dict[str, Any]:
    """libpq's options. Past loopback the server's certificate is checked, unless the URL says otherwise."""
    try:
        given = conninfo_to_dict(url)
    except psycopg.Error:
        raise UserError("`api.database` must hold a URL such as postgresql://user:password@host/name") from None
    hosts = [host for name in ("host", "hostaddr") for host in str(given.get(name, "")).split(",") if host]
    # Errors name the host, the port and the database, and a stray character would put part of the password in one.
    if any("@" in str(given.get(name, "")) for name in ("host", "port", "dbname")):
        raise UserError("in the password of `api.database`, write @ as %40 and / as %2F")
    is_local = bool(hosts) and all(host in _LOOPBACK or host.startswith("/") for host in hosts)
    return _DEFAULTS | ({} if is_local else {"sslmode": "verify-full"}) | given


class SharedDatabase(Database):
    is_shared = True
    _PLACEHOLDER = "%s"

    def __init__(self, options: dict[str, Any], ispb: str, retention_ms: int, *, serves_requests: bool) -> None:
        super().__init__("postgresql+psycopg", lambda: psycopg.connect(**options))
        self._schema = f"lane_{ispb.lower()}"
        self._retention_ms = retention_ms
        self._partitions: set[str] = set()
        self._next_change_at = 0
        self._is_listening = False
        self.execute(f"SET search_path = {self._schema}")
        self.execute(f"SET statement_timeout = {_QUERY_TIMEOUT_MS if serves_requests else 0}")

    @contextmanager
    def changing_tables(self) -> Iterator[Connection]:
        with super().changing_tables() as connection:
            self.execute(f"SET LOCAL idle_in_transaction_session_timeout = {_WRITER_SILENT_MS}")
            self.execute("SELECT pg_advisory_xact_lock(hashtext(:name), 0)", name=self._schema)
            if not self.count("pg_namespace WHERE nspname = :name", name=self._schema):
                self.execute(f"CREATE SCHEMA {self._schema}")
            yield connection
            for table in schema.BY_DAY:
                self.execute(f"CREATE TABLE IF NOT EXISTS {table.name}_rest PARTITION OF {table.name} DEFAULT")

    def become_writer(self) -> bool:
        [is_writer] = self.column("SELECT pg_try_advisory_lock(hashtext(:name), 1)", name=self._schema)
        if is_writer:
            self.execute("UNLISTEN *")
            self.execute(f"SET lock_timeout = {_LOCK_TIMEOUT_MS}")
            self.execute(f"SET idle_session_timeout = {_WRITER_SILENT_MS}")
            self.execute(f"SET idle_in_transaction_session_timeout = {_WRITER_SILENT_MS}")
            self._partitions = {name for table in schema.BY_DAY for name in self._days_of(table).values()}
        return bool(is_writer)

    def announce(self, keys: Collection[str]) -> None:
        short = (key for key in keys if len(json.dumps(key)) <= _LONGEST_KEY + 2)
        if texts := [json.dumps(some) for some in batched(short, _KEYS_PER_NOTIFICATION, strict=False)]:
            query = "SELECT pg_notify(:name, value) FROM json_array_elements_text(CAST(:texts AS json))"
            self.execute(query, name=self._schema, texts=json.dumps(texts))

    def announced(self, timeout_s: float) -> set[str]:
        if not self._is_listening:
            self.execute(f"LISTEN {self._schema}")
            self._is_listening = True
        driver: Any = self._connection.connection.driver_connection
        try:
            return {
                key for each in driver.notifies(timeout=timeout_s, stop_after=1) for key in json.loads(each.payload)
            }
        except psycopg.Error as error:
            raise Unavailable(type(error).__name__) from None

    def make_room(self, table: Table, days: Collection[int]) -> None:
        now = wall_clock()
        for day in sorted(days) if now >= self._next_change_at else ():
            name = f"{table.name}_{day}"
            if name not in self._partitions and (now - self._retention_ms) // DAY <= day <= now // DAY + 1:
                moved = f"DELETE FROM {table.name}_rest WHERE day = {day} RETURNING *"
                if self._change_unless_locked(
                    f"LOCK TABLE {table.name}_rest",
                    f"CREATE TABLE {name} (LIKE {table.name})",
                    f"WITH moved AS ({moved}) INSERT INTO {name} SELECT * FROM moved",
                    f"ALTER TABLE {table.name} ATTACH PARTITION {name} FOR VALUES IN ({day})",
                ):
                    self._partitions.add(name)

    def drop_days(self, table: Table, before_day: int, unless: str) -> bool:
        for day, name in self._days_of(table).items():
            if day < before_day:
                with self.transaction():
                    # Readers wait from the dropping on, so the slow search comes before it.
                    is_dropped = self._change_unless_locked(
                        f"CREATE TEMPORARY TABLE kept ON COMMIT DROP AS SELECT * FROM {name} WHERE {unless}",
                        f"DROP TABLE {name}",
                        f"INSERT INTO {table.name} SELECT * FROM kept",
                    )
                if not is_dropped:
                    return False
                self._partitions.discard(name)
        return True

    def _change_unless_locked(self, *statements: str) -> bool:
        """Gives way to a long reader, such as a backup: every request would queue behind a change that waits for it."""
        self.execute("SAVEPOINT change")
        try:
            for statement in statements:
                self.execute(statement)
        except Unavailable as error:
            if not str(error).startswith(psycopg.errors.LockNotAvailable.__name__):
                raise
            self.execute("ROLLBACK TO SAVEPOINT change")
            self._next_change_at = wall_clock() + MINUTE
            return False
        return True

    def _days_of(self, table: Table) -> dict[int, str]:
        """The names of a table's partitions, by day."""
        names = self.column(
            "SELECT relname FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = to_regclass(:name)",
            name=table.name,
        )
        return {int(day): name for name in names if (day := name.rpartition("_")[2]).isdecimal()}
