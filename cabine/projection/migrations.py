"""Makes a projection's tables, or brings those of an earlier release up to date."""

import secrets
from collections.abc import Callable

from cabine.errors import UserError
from cabine.projection import schema
from cabine.projection.database import Database

# Each takes the tables from one version to the next, beginning with version 1. Steps are only ever added.
STEPS: list[Callable[[Database], None]] = []


def version() -> int:
    return len(STEPS) + 1


def migrate(database: Database, topic_ids: str) -> None:
    """Tables that say nothing of themselves, or that were filled from other topics, are made anew."""
    with database.changing_tables() as connection:
        found = database.row("SELECT * FROM progress") if database.has_table(schema.progress) else None
        if found and found["version"] > version():
            raise UserError(f"a later release has moved the projection to version {found['version']}: upgrade this API")
        if found and found["topic_ids"] == topic_ids:
            for step in STEPS[found["version"] - 1 :]:
                step(database)
            database.execute("UPDATE progress SET version = :version WHERE version < :version", version=version())
            return
        schema.metadata.drop_all(connection)
        schema.metadata.create_all(connection)
        progress = {"build": secrets.token_hex(8), "version": version(), "topic_ids": topic_ids, "commits": 0}
        database.put(schema.progress, progress | {"is_current": False, "is_behind": True})
