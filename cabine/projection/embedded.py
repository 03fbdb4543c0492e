"""A projection in SQLite, which each API has to itself."""

import sqlite3
from pathlib import Path

from cabine.errors import UserError
from cabine.projection.database import Database

# That of RHEL 9.
LEAST_SQLITE = (3, 34)
_SETTINGS = """
    PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -65536;
    PRAGMA wal_autocheckpoint = 10000;
"""


def path_for(folder: Path, ispb: str) -> Path:
    """Names the lane's file, and deletes what an earlier release left, or a deleted file."""
    if sqlite3.sqlite_version_info < LEAST_SQLITE:
        raise UserError(
            f"the API needs SQLite {'.'.join(map(str, LEAST_SQLITE))}; this Python has {sqlite3.sqlite_version}"
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / f"projection-{ispb}.sqlite"
    # SQLite's -wal and -shm files are kept only with their database.
    for stray in [*folder.glob(f"projection-{ispb}-*"), *([] if path.exists() else folder.glob(f"{path.name}-*"))]:
        stray.unlink()
    path.touch(mode=0o600)
    return path


def connect(path: Path | str) -> Database:
    def open_file() -> sqlite3.Connection:
        connection = sqlite3.connect(path, timeout=30, check_same_thread=False)
        connection.executescript(_SETTINGS)
        return connection

    return Database("sqlite", open_file)
