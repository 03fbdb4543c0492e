"""Reads a lost site's tables from the mirror of its changelog, for `cabine recover state`.

The mirror is only read: it is cut at no transaction's end, so no lane could run on it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from msgspec import msgpack, structs

from cabine.agents.contracts import keys, topics
from cabine.agents.contracts.records import RestoredLimits, RestoredTreasury
from cabine.delivery import Delivery
from cabine.errors import UserError
from cabine.pix import lifecycle
from cabine.pix.brake import LaneState
from cabine.pix.operation import Operation
from cabine.pix.restored import RestoredOrder
from cabine.streams import admin, changelog, reading
from cabine.streams.lane import Lane, partition_of
from cabine.streams.layout import LAYOUT, Layout
from cabine.streams.rows import is_row, row_key, value_of
from cabine.streams.seal import BrokenSeal, UnknownKey
from cabine.streams.topic import CHANGELOG, FENCE_KEY
from cabine.tables import Tables
from cabine.tables.declaration import DeclaredTable

_LANE_STATE = row_key(Tables.lane_state.name, keys.LANE_STATE)


class Restored(NamedTuple):
    treasury: RestoredTreasury
    # By account, and by order.
    limits: dict[str, RestoredLimits]
    orders: dict[str, RestoredOrder]


class Mirror:
    def __init__(self, lane: Lane, alias: str, generation: int | None) -> None:
        """`alias` is what the mirror puts before each topic's name. `generation` overrides the mirrored layout's."""
        copy = replace(lane, prefix=f"{alias}.{lane.prefix}")
        found = _layout(lane, copy)
        # The lost lane, whose names the seals cover; and its copy.
        self._lost = replace(lane, generation=generation or found.generation)
        copy = replace(copy, generation=self._lost.generation)
        described = _describe(copy, copy.name(CHANGELOG))
        self._copy = replace(copy, partitions=described.partitions)
        self._id = described.id
        # The changelog is whole once it has all that was copied to it from the generation before.
        self._whole_from = found.sequences if found.phase == "running" and not generation else {}

    def read(self) -> Restored:
        keep: dict[DeclaredTable[Any], Callable[[Any], object]] = {
            **dict.fromkeys((Tables.lane_state, Tables.outflow, Tables.participants, Tables.positions), _always),
            Tables.accounts: lambda account: account.choices,
            Tables.operations: lambda operation: operation.order and operation.status in lifecycle.WAITING,
            # The lost site may itself have been a second one.
            Tables.restored: _always,
        }
        rows = self._rows(keep, is_wanted=_always)
        treasury = RestoredTreasury(
            mirror_id=self._id,
            state=rows[Tables.lane_state].get(keys.LANE_STATE, LaneState()),
            outflow=rows[Tables.outflow].get(keys.TREASURY),
            participants={keys.last_part(key): row for key, row in rows[Tables.participants].items()},
            positions={keys.last_part(key): row for key, row in rows[Tables.positions].items()},
        )
        limits = {key: RestoredLimits(account.choices) for key, account in rows[Tables.accounts].items()}
        orders = {
            key: structs.replace(row, is_checked=False, is_confirmed=False)
            for key, row in rows[Tables.restored].items()
        }
        return Restored(treasury, limits, orders | self._orders(list(rows[Tables.operations].values())))

    def _orders(self, operations: list[Operation]) -> dict[str, RestoredOrder]:
        """Reads the mirror again for their bodies' digests: those of every order would not fit in memory."""
        by_key = {keys.order_key(each.order.client_id, each.order.order_id): each for each in operations if each.order}
        seen = self._rows({Tables.orders: _always}, by_key.__contains__)[Tables.orders] if by_key else {}
        return {
            key: RestoredOrder.of(each, body_digest=seen[key].body_digest if key in seen else b"")
            for key, each in by_key.items()
        }

    def _rows(
        self, keep: dict[DeclaredTable[Any], Callable[[Any], object]], is_wanted: Callable[[str], object]
    ) -> dict[DeclaredTable[Any], dict[str, Any]]:
        """The latest rows of these tables, where `is_wanted` takes the key and `keep` the row."""
        decoders = {table.name.encode(): (table, msgpack.Decoder(table.row_type).decode) for table in keep}
        rows: dict[DeclaredTable[Any], dict[str, Any]] = {table: {} for table in keep}
        for raw_key, value in self._changes():
            name, _, rest = raw_key.partition(b":")
            if name not in decoders or not is_wanted(key := rest.decode()):
                continue
            table, decode = decoders[name]
            row = decode(value_of(value)) if value else None
            if row is not None and keep[table](row):
                rows[table][key] = row
            else:
                rows[table].pop(key, None)
        return rows

    def _changes(self) -> Iterator[tuple[bytes, bytes | None]]:
        """Each record that the lost lane wrote, once, though a mirror may repeat some."""
        sequences = dict.fromkeys(range(self._copy.partitions), 0)
        treasurys = partition_of(keys.TREASURY.encode(), self._copy.partitions)
        unsealed = set()
        for _, record in self._copy.history(CHANGELOG):
            sequence = changelog.sequence_of(self._lost, record)
            if sequence > sequences[record.partition]:
                sequences[record.partition] = sequence
                unsealed.discard(record.key)
                # Every partition has a copy of the lane's state, and none is ahead of the treasury's.
                if record.key != _LANE_STATE or record.partition == treasurys:
                    yield record.key, record.value
            elif not sequence and record.key and is_row(record.key):
                unsealed.add(record.key)
        name = self._copy.name(CHANGELOG)
        if unsealed or not any(sequences.values()):
            raise UserError(
                f"{name} is empty, or has rows that do not bear this lane's seal. "
                "The mirror must keep each record's partition and headers"
            )
        if any(sequences.get(number, 0) < least for number, least in self._whole_from.items()):
            raise UserError(f"{name} was not yet whole when the site was lost: name the one before with --generation")


def _always(_: object) -> bool:
    return True


def _describe(copy: Lane, name: str) -> admin.Found:
    try:
        return admin.describe(copy.cluster, [name])[name]
    except admin.NoSuchTopic:
        raise UserError(f"the mirror has no topic {name}: see its settings in docs/recovery.md") from None


def _layout(lane: Lane, copy: Lane) -> Layout:
    _describe(copy, copy.name(LAYOUT))
    latest = Layout(version=0, generation=1, partitions=0)
    unknown: UnknownKey | None = None
    for _, record in copy.history(LAYOUT):
        try:
            if record.key != FENCE_KEY:
                latest = max(latest, lane.open(LAYOUT, record), key=lambda each: each.version)
                unknown = None
        except UnknownKey as error:
            unknown = error
        except BrokenSeal:
            continue
    if unknown:
        raise unknown
    return latest


def load(lane: Lane, restored: Restored) -> bool:
    """Gives it all to the lane, and waits until the workers have it. Returns whether this is the first time."""
    if lane.format == 1:
        raise UserError("this lane is in format 1: run `cabine lanes switch-format` first")
    views = [record for _, record in lane.history(topics.views) if record.key == b"lane/state"]
    restored_from = lane.open(topics.views, views[-1]).get("restored_from") if views else None
    if restored_from not in (None, restored.treasury.mirror_id):
        raise UserError("this lane has been restored from another changelog: delete its topics, and begin again")
    delivery = Delivery(lane.cluster, lane.name(topics.general))
    records = [(keys.TREASURY, restored.treasury), *restored.limits.items(), *restored.orders.items()]
    for key, record in records:
        delivery.send(lane.output(topics.general, key, record))
    delivery.flush()
    reading.wait_for_group(lane.cluster, lane.workers_group, delivery.ends)
    return restored_from is None
