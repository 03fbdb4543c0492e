"""Opening a lane's projection."""

import sqlite3
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

_SCHEMA = files("cabine.projection").joinpath("schema.sql").read_text()
# An outgoing operation takes from the Conta PI, and an incoming one adds to it.
SIGNED_CENTS = "CASE direction WHEN 'incoming' THEN amount_cents ELSE -amount_cents END"


def path_for(folder: Path, ispb: str, topic_ids: list[str]) -> Path:
    """Another schema, or topics made anew, give another file. The ones that it replaces are deleted."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    name = f"projection-{ispb}-{sha256(' '.join([_SCHEMA, *topic_ids]).encode()).hexdigest()[:12]}.sqlite"
    whole = (folder / name).exists()
    for old in folder.glob(f"projection-{ispb}-*"):
        if not (whole and old.name.startswith(name)):
            old.unlink()
    (folder / name).touch(mode=0o600)
    return folder / name


def connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=30)
    database.row_factory = sqlite3.Row
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -65536;"
        "PRAGMA wal_autocheckpoint = 10000;" + _SCHEMA
    )
    return database
