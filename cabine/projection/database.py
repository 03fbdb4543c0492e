"""A connection to a lane's projection. Queries are written once, in the SQL that SQLite and PostgreSQL share."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import sqlalchemy
from sqlalchemy import Connection, CursorResult, Table, TextClause
from sqlalchemy.exc import DBAPIError

Json = dict[str, Any]


class Unavailable(Exception):
    """The database has failed, or is no longer the one that was being written. The text has no personal data."""


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        # Later lines may quote a row.
        raise Unavailable(f"{type(error.orig).__name__}: {str(error.orig).partition('\n')[0]}") from None


def _storable(value: object) -> object:
    """PostgreSQL's text cannot hold a NUL, which a search or a refused record can."""
    if isinstance(value, list):
        return [_storable(each) for each in value]
    return value.replace("\0", "\ufffd") if isinstance(value, str) else value


@lru_cache(maxsize=512)
def _statement(sql: str, lists: tuple[str, ...]) -> TextClause:
    return sqlalchemy.text(sql).bindparams(*(sqlalchemy.bindparam(name, expanding=True) for name in lists))


@cache
def _insert(table: Table, columns: tuple[str, ...], placeholder: str, keep_old: bool) -> str:
    key = [column.name for column in table.primary_key]
    changes = ", ".join(f"{name} = excluded.{name}" for name in columns if name not in key)
    on_conflict = "DO NOTHING" if keep_old else f"({', '.join(key)}) DO UPDATE SET {changes}"
    values = ", ".join([placeholder] * len(columns))
    return f"INSERT INTO {table.name} ({', '.join(columns)}) VALUES ({values}) ON CONFLICT {on_conflict}"


class Database:
    """For one thread at a time. A query names its arguments, as `:day`; a list is for `IN :days`.

    Outside `transaction`, each statement commits by itself. The last methods do nothing here, and are for a database
    that replicas share.
    """

    is_shared = False
    _PLACEHOLDER = "?"

    def __init__(self, dialect: str, connect: Callable[[], Any]) -> None:
        engine = sqlalchemy.create_engine(
            f"{dialect}://",
            creator=connect,
            poolclass=sqlalchemy.NullPool,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
        )
        with explained():
            self._connection = engine.connect()

    def close(self) -> None:
        """It never fails, even if the connection has."""
        self._connection.invalidate()

    def execute(self, sql: str, /, **arguments: object) -> int:
        """Returns how many rows it changed."""
        return self._run(sql, arguments, lambda result: result.rowcount)

    def rows(self, sql: str, /, **arguments: object) -> list[Json]:
        return self._run(sql, arguments, lambda result: [row._asdict() for row in result])

    def row(self, sql: str, /, **arguments: object) -> Json | None:
        return next(iter(self.rows(sql, **arguments)), None)

    def column(self, sql: str, /, **arguments: object) -> list[Any]:
        """The first column of each row."""
        return self._run(sql, arguments, lambda result: list(result.scalars()))

    def count(self, from_clause: str, /, **arguments: object) -> int:
        return int(self.column(f"SELECT count(*) FROM {from_clause}", **arguments)[0])

    def put(self, table: Table, *rows: Json, keep_old: bool = False) -> None:
        """Stores rows that all have the same columns. Each replaces any with its key, unless `keep_old`."""
        if rows:
            self._put(table, tuple(rows[0]), [tuple(map(_storable, row.values())) for row in rows], keep_old)

    def put_whole(self, table: Table, rows: Sequence[tuple[Any, ...]], *, keep_old: bool = False) -> None:
        """The quick way, for a table that is by day: each row has every column in order, and no text of a user's."""
        if rows:
            self.make_room(table, {row[0] for row in rows})
            self._put(table, tuple(table.c.keys()), rows, keep_old)

    def _put(self, table: Table, columns: tuple[str, ...], rows: Sequence[tuple[Any, ...]], keep_old: bool) -> None:
        with explained():
            self._connection.exec_driver_sql(_insert(table, columns, self._PLACEHOLDER, keep_old), list(rows))

    def _run[T](self, sql: str, arguments: Json, read: Callable[[CursorResult[Any]], T]) -> T:
        lists = tuple(name for name, value in arguments.items() if isinstance(value, list))
        values = {name: _storable(value) for name, value in arguments.items()}
        if self._connection.invalidated:
            raise Unavailable("the connection has been lost")
        with explained():
            return read(self._connection.execute(_statement(sql, lists), values))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """If the block fails, the connection must be closed, which undoes it."""
        self.execute("BEGIN")
        yield
        self.execute("COMMIT")

    def has_table(self, table: Table) -> bool:
        return sqlalchemy.inspect(self._connection).has_table(table.name)

    @contextmanager
    def changing_tables(self) -> Iterator[Connection]:
        """A transaction in which no other replica changes them."""
        with explained(), self.transaction():
            yield self._connection

    def become_writer(self) -> bool:
        """Whether this connection is now the one that writes, for as long as it stays open."""
        return True

    def announce(self, keys: Collection[str]) -> None:
        """Tells the other replicas which keys the open transaction changes."""

    def announced(self, timeout_s: float) -> set[str]:
        """Waits for the writer to announce some keys."""
        return set()

    def make_room(self, table: Table, days: Collection[int]) -> None:
        """Called before rows of these days are stored."""

    def drop_days(self, table: Table, before_day: int, unless: str) -> bool:
        """Drops the partitions of the days before that one, but for the rows of which `unless` is true.

        Returns False if it must be tried again later.
        """
        return True
