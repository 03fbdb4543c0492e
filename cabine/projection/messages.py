"""The SPI's messages and ours, by MsgId and PI-ResourceId: where each is archived, and which operations it names."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from compression import zstd
from typing import Any
from zlib import crc32

from sqlalchemy import Table

from cabine.agents.contracts import topics
from cabine.pix.time import DAY
from cabine.projection import schema
from cabine.projection.database import Database
from cabine.projection.queries import key_of
from cabine.streams.topic import Record

Json = dict[str, Any]


def store_archived(database: Database, records: Sequence[Record]) -> None:
    rows = []
    resources = []
    for record in records:
        message = topics.archive.decode(record.value or b"")
        at = message["archived_at"]
        about = message["definition"], message["direction"], at
        rows.append((at // DAY, key_of(message["message_id"]), *about, record.partition, record.offset))
        if message["resource_id"]:
            resources.append((at // DAY, key_of(message["resource_id"]), message["message_id"]))
    database.put_whole(schema.archive, rows, keep_old=True)
    database.put_whole(schema.resources, resources, keep_old=True)


def store_mentions(database: Database, mentions: Iterable[tuple[int, str | None, str | None, str]]) -> None:
    """Each is an event's day, MsgId, PI-ResourceId and operation id."""
    operation_ids: defaultdict[tuple[int, str], set[str]] = defaultdict(set)
    resources = {}
    for day, message_id, resource_id, operation_id in mentions:
        if message_id:
            operation_ids[day, message_id].add(operation_id)
            if resource_id:
                resources[day, resource_id] = message_id
    rows = []
    compressor = zstd.ZstdCompressor()
    for (day, message_id), names in operation_ids.items():
        listed = " ".join(sorted(names)).encode()
        packed = compressor.compress(listed, compressor.FLUSH_FRAME)
        rows.append((day, key_of(message_id), crc32(listed), packed))
    database.put_whole(schema.mentions, rows, keep_old=True)
    named = [(day, key_of(resource_id), message_id) for (day, resource_id), message_id in resources.items()]
    database.put_whole(schema.resources, named, keep_old=True)


def ids_for(database: Database, text: str) -> list[str]:
    """The MsgIds that a MsgId or a PI-ResourceId may stand for."""
    return [text, *{row["message_id"] for row in _find(database, schema.resources, "resource_key", [text])} - {text}]


def operations_in(database: Database, message_ids: Sequence[str]) -> set[str]:
    rows = _find(database, schema.mentions, "message_key", message_ids)
    return {name for row in rows for name in zstd.decompress(row["operation_ids"]).decode().split()}


def archived(database: Database, message_ids: Sequence[str]) -> list[Json]:
    """The first copy of each that is on `archive`, oldest first."""
    by_key = {key_of(each): each for each in message_ids}
    first: dict[str, Json] = {}
    for row in sorted(_find(database, schema.archive, "message_key", message_ids), key=lambda row: row["at"]):
        first.setdefault(by_key[row["message_key"]], row)
    return [{"message_id": name} | row for name, row in first.items()]


def _find(database: Database, table: Table, key_column: str, ids: Sequence[str]) -> list[Json]:
    """The day comes first in these tables' keys, so that they are written and purged at their ends. Each is tried."""
    [span] = database.rows(f"SELECT (SELECT min(day) FROM {table}) AS first, (SELECT max(day) FROM {table}) AS last")
    if span["first"] is None or not ids:
        return []
    query = f"SELECT * FROM {table} WHERE day IN :days AND {key_column} IN :keys"
    return database.rows(query, days=list(range(span["first"], span["last"] + 1)), keys=[key_of(each) for each in ids])
