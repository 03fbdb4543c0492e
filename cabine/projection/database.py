"""Opening a lane's projection, and the pieces of SQL that its readers share."""

import sqlite3
from datetime import date
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

from msgspec import msgpack

from cabine.errors import UserError
from cabine.pix import brasilia, lifecycle

# That of RHEL 9.
LEAST_SQLITE = (3, 34)
_SCHEMA = files("cabine.projection").joinpath("schema.sql").read_text()
# An outgoing operation takes from the Conta PI, and an incoming one adds to it.
SIGNED_CENTS = "CASE direction WHEN 'incoming' THEN amount_cents ELSE -amount_cents END"
# The `id`, `cents` and `at` of each settled operation that has no `settled_at`, as when operators close one. It belongs
# to the start of its accounting date. A weekend's accounting date is the Monday, so where a statement lists the
# operation under that same date, the statement's instant is taken.
SETTLED_WITHOUT_INSTANT = f"""
    SELECT ours.operation_id AS id, {SIGNED_CENTS} AS cents,
        coalesce(listed.at, midnight(ours.accounting_date), finished_at) AS at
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


def _midnight(number: int | None) -> int | None:
    return None if number is None else brasilia.midnight(date.fromordinal(_EPOCH.toordinal() + number))


def path_for(folder: Path, ispb: str, topic_ids: list[str]) -> Path:
    """Names the lane's file, and deletes those that it replaces. Another schema, or new topics, give another name."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    name = f"projection-{ispb}-{sha256(' '.join([_SCHEMA, *topic_ids]).encode()).hexdigest()[:12]}.sqlite"
    exists = (folder / name).exists()
    for old in folder.glob(f"projection-{ispb}-*"):
        # SQLite's -wal and -shm files are kept only with their database.
        is_current = exists and old.name.startswith(name)
        if not is_current:
            old.unlink()
    (folder / name).touch(mode=0o600)
    return folder / name


def connect(path: Path) -> sqlite3.Connection:
    """A connection for one thread at a time, which need not be this one."""
    if sqlite3.sqlite_version_info < LEAST_SQLITE:
        raise UserError(
            f"the API needs SQLite {'.'.join(map(str, LEAST_SQLITE))}; this Python has {sqlite3.sqlite_version}"
        )
    database = sqlite3.connect(path, timeout=30, check_same_thread=False)
    database.row_factory = sqlite3.Row
    database.create_function("midnight", 1, _midnight, deterministic=True)
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -65536;"
        "PRAGMA wal_autocheckpoint = 10000;" + _SCHEMA
    )
    return database


def view(database: sqlite3.Connection, kind: str, name: str) -> dict[str, Any] | None:
    """What the lane last put on `views` under that kind and name."""
    rows = database.execute("SELECT data FROM views WHERE kind = ? AND name = ?", (kind, name)).fetchall()
    return msgpack.decode(rows[0]["data"]) if rows else None
