"""Faust tables over a partition's state. All of a lane's tables share one changelog, and one RocksDB a partition."""

import logging
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import faust
from faust.stores import base
from msgspec import msgpack

from cabine.streams import packing
from cabine.streams.lane import too_large
from cabine.streams.processor import AnyTopic, Pace, Processor
from cabine.streams.rows import NEVER, row_key, value_of
from cabine.streams.topic import MAX_RECORD_BYTES

PACK_AFTER_MS = 60_000

_encode = msgpack.Encoder().encode


class _Store[Row](base.Store[str, Row]):
    """Reads and writes on the partition of the record at hand, under its savepoint."""

    def __init__(self, table: Table[Row]) -> None:
        super().__init__("rocksdb://", table.app, table, table_name=table.name)
        self._code = table.name
        self._processor = table.processor
        self._due_at = table.due_at
        self._is_finished = table.is_finished
        self._may_have_packs = table.may_have_packs
        self.decode = msgpack.Decoder(table.row_type).decode

    def encoded(self, key: str) -> bytes | None:
        state = self._processor.state
        raw_key = row_key(self._code, key)
        if row := state.get(raw_key):
            return value_of(row)
        return state.get_packed(raw_key) if self._may_have_packs else None

    def find(self, key: str) -> Row | None:
        value = self.encoded(key)
        return None if value is None else self.decode(value)

    def __getitem__(self, key: str) -> Row:
        row = self.find(key)
        if row is None:
            raise KeyError(key)
        return row

    def __contains__(self, key: object) -> bool:
        return self.encoded(str(key)) is not None

    def put(self, key: str, row: Row) -> None:
        processor = self._processor
        value, due_at = self._stored(key, row)
        if self._is_finished and self._is_finished(row):
            # On a whole minute, so that even a quiet lane has many rows to pack at once.
            due_at = min(due_at, (processor.now // PACK_AFTER_MS + 2) * PACK_AFTER_MS)
        processor.state.put(self._code, key, value, due_at, processor.now)

    __setitem__ = put

    def pack(self, key: str, row: Row) -> None:
        state = self._processor.state
        raw_key = row_key(self._code, key)
        state.pack(raw_key, *self._stored(key, row))
        state.delete(raw_key)

    def _stored(self, key: str, row: Row) -> tuple[bytes, int]:
        """The row's value, and when it falls due."""
        processor = self._processor
        if processor.lane.partitions > 1 and not processor.belongs_here(key):
            raise ValueError("the key belongs to another partition")
        value = _encode(row)
        if len(value) > MAX_RECORD_BYTES:
            raise too_large()
        due_at = self._due_at(row)
        return value, NEVER if due_at is None else max(due_at, 0)

    def __delitem__(self, key: str) -> None:
        self._processor.state.delete(row_key(self._code, key))

    def _unsupported(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("these tables are read by key, and restored by streams.changelog")

    def __iter__(self) -> Iterator[str]:
        self._unsupported()

    def __len__(self) -> int:
        self._unsupported()

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<store of {self._code}>"

    apply_changelog_batch = reset_state = backup_partition = restore_backup = _unsupported


class Table[Row](faust.Table[str, Row]):
    """`due_at` says when a row next needs its table's timer handler, if ever.

    A row that `is_finished` only waits to expire, at its `due_at`. It is packed within two minutes, and its handler is
    never called. Format 1 has no packs.
    """

    logger = logging.getLogger("faust")

    def __init__(
        self,
        app: faust.App,
        processor: Processor,
        name: str,
        row_type: type[Row],
        due_at: Callable[[Row], int | None],
        is_finished: Callable[[Row], bool] | None,
    ) -> None:
        super().__init__(app, name=name)
        self.processor = processor
        self.row_type = row_type
        self.due_at = due_at
        # Even in format 1: a worker may take a partition just before it hears of the switch.
        self.may_have_packs = is_finished is not None
        self.is_finished = is_finished if processor.lane.format > 1 else None
        self._data = self._rows = _Store(self)
        self.find = self._rows.find
        self.decode = self._rows.decode
        # Stores a finished row straight in a pack or, in format 1, as any other.
        self.pack = self._rows.pack if self.is_finished else self._rows.put
        # Called when it is time to pack a row. It must end by doing so.
        self.on_finished: Callable[[str, Row], None] = self.pack

    def stored(self, key: str) -> bytes | None:
        """An ordinary row's bytes. Within a transaction they are one object, until the row is changed."""
        return self.processor.state.get(row_key(self.name, key))

    def on_due(self, stage: AnyTopic, handler: Callable[[str, Row, int], None], pace: Pace | None = None) -> None:
        """Calls `handler(key, row, as_of)` in `stage`, which has by then seen all its input up to `as_of`."""

        def on_time(key: str, as_of: int) -> None:
            row = self[key]
            if self.is_finished and self.is_finished(row):
                self.on_finished(key, row)
            else:
                handler(key, row, as_of)

        self.processor.add_timers(self.name, stage, on_time, pace)
        if self.is_finished:
            packing.look_after(self, stage)

    def expire(self, stage: AnyTopic) -> None:
        self.on_due(stage, lambda key, row, as_of: self.__delitem__(key))

    # Faust's own would also send each write to a changelog at once. Ours is written at the commit.
    def __getitem__(self, key: str) -> Row:
        return self._rows[key]

    def __setitem__(self, key: str, row: Row) -> None:
        self._rows.put(key, row)

    def __delitem__(self, key: str) -> None:
        del self._rows[key]

    def __contains__(self, key: object) -> bool:
        return key in self._rows
