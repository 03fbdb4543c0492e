"""Faust tables over a partition's state. All of a lane's tables share one changelog, and one RocksDB a partition."""

import logging
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import faust
from faust.stores import base
from msgspec import msgpack

from cabine.streams.lane import too_large
from cabine.streams.processor import AnyTopic, Pace, Processor
from cabine.streams.state import NEVER, row_key
from cabine.streams.topic import MAX_RECORD_BYTES

_encode = msgpack.Encoder().encode


class _Store[Row](base.Store[str, Row]):
    """Reads and writes on the partition of the record at hand, under its savepoint."""

    def __init__(self, table: Table[Row]) -> None:
        super().__init__("rocksdb://", table.app, table, table_name=table.name)
        self._code = table.name
        self._processor = table.processor
        self._due_at = table.due_at
        self._decode = msgpack.Decoder(table.row_type).decode

    def find(self, key: str) -> Row | None:
        row = self._processor.state.get(row_key(self._code, key))
        return None if row is None else self._decode(row[8:])

    def __getitem__(self, key: str) -> Row:
        row = self.find(key)
        if row is None:
            raise KeyError(key)
        return row

    def __contains__(self, key: object) -> bool:
        return self._processor.state.get(row_key(self._code, str(key))) is not None

    def put(self, key: str, row: Row) -> None:
        processor = self._processor
        if processor.lane.partitions > 1 and not processor.belongs_here(key):
            raise ValueError("the key belongs to another partition")
        value = _encode(row)
        due_at = self._due_at(row)
        if len(value) > MAX_RECORD_BYTES:
            raise too_large()
        processor.state.put(self._code, key, value, NEVER if due_at is None else max(due_at, 0), processor.now)

    __setitem__ = put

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
    """`due_at` says when a row next needs its table's timer handler, if ever."""

    logger = logging.getLogger("faust")

    def __init__(
        self, app: faust.App, processor: Processor, name: str, row_type: type[Row], due_at: Callable[[Row], int | None]
    ) -> None:
        super().__init__(app, name=name)
        self.processor = processor
        self.row_type = row_type
        self.due_at = due_at
        self._data = self._rows = _Store(self)
        self.find = self._rows.find

    def on_due(self, stage: AnyTopic, handler: Callable[[str, Row, int], None], pace: Pace | None = None) -> None:
        """Calls `handler(key, row, as_of)` in `stage`, which has by then seen all its input up to `as_of`."""
        self.processor.add_timers(self.name, stage, lambda key, as_of: handler(key, self[key], as_of), pace)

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
