"""One partition's rows and timers: what is on disk, under what the open transaction has written.

A row may fall due at some instant. A timer is a row too, whose key orders it by table and by one-second window, and
whose value lists the keys to look at then. Timers are never cancelled, which would cost a write for each payment. The
rule is only that a row has some timer at or before its instant: one that fires early is set again, and one whose row
is gone does nothing.

A finished row may be in a pack instead: see packs.py.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from msgspec import msgpack

from cabine.streams import packs
from cabine.streams.rows import NEVER, Rows, due_of, row_key, stored_row, table_of

_TIMER_SUFFIX = struct.Struct(">qQ")
_KEYS_PER_TIMER = 200
# Keeps a timer within what Kafka takes, however long its keys are.
_CHARACTERS_PER_TIMER = 500_000
# Stands for a key that has not been read from the disk. No row is this short.
_UNREAD = b"?"
POSITIONS = b"#positions"
# Rows share a pack only if they expire within the same period, since it is kept as long as its last.
_PACK_SPAN_MS = 3_600_000


class Disk(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def scan(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]: ...


class NoDisk:
    """An empty disk, for a state that is only written."""

    def get(self, key: bytes) -> None:
        return None

    def scan(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        return iter(())


def timer_key(table: str, window: int, serial: int = 0) -> bytes:
    return b"@%b:%b" % (table.encode(), _TIMER_SUFFIX.pack(window, serial))


def window_of(timer: bytes) -> int:
    return int(_TIMER_SUFFIX.unpack(timer[-_TIMER_SUFFIX.size :])[0])


class State:
    """Reads see three layers: what the record at hand has written, then the open transaction, then the disk."""

    def __init__(self, disk: Disk, sequence: int) -> None:
        self.disk = disk
        # The sequence number of the changelog's last record.
        self.sequence = sequence
        # The next offset to read, for each input. Kept with the rows, so that no reset of the group replays history.
        stored = disk.get(POSITIONS)
        self.positions: dict[str, int] = msgpack.decode(stored) if stored else {}
        # What handlers keep, by its type, for as long as this worker has the partition. None of it is stored.
        self.memory: dict[type, Any] = {}
        # What the open transaction has written, and what the record at hand has, until `keep` or `undo`.
        self.written: Rows = {}
        self._savepoint: Rows = {}
        # What this transaction has read from the disk.
        self._read: Rows = {}
        # By table and window: the keys that get a timer when the transaction ends, as an ordered set.
        self._armed: dict[tuple[str, int], dict[str, None]] = {}
        # The rows to pack when the transaction ends, each with when it expires.
        self._packing: dict[bytes, tuple[bytes, int]] = {}
        # By table: the window of its earliest timer.
        self._next_window: dict[str, int] = {}

    def get(self, key: bytes) -> bytes | None:
        if key in self._savepoint:
            return self._savepoint[key]
        if key in self.written:
            return self.written[key]
        value = self._read.get(key, _UNREAD)
        if value is _UNREAD:
            value = self._read[key] = self.disk.get(key)
        return value

    def put(self, table: str, key: str, value: bytes, due_at: int, now: int) -> None:
        """Writes a row, and sets a timer unless one that is still to come will look at it in time."""
        raw_key = row_key(table, key)
        previous = self.get(raw_key)
        was_due_at = due_of(previous) if previous else NEVER
        if due_at < was_due_at or was_due_at <= now:
            self.arm(table, key, due_at)
        self._savepoint[raw_key] = stored_row(due_at, value)

    def delete(self, key: bytes) -> None:
        if self.get(key) is not None:
            self._savepoint[key] = None

    def pack(self, key: bytes, value: bytes, expires_at: int) -> None:
        """Has a row packed. Any ordinary row under its key hides it, so this needs no undoing."""
        self._packing[key] = value, expires_at

    def get_packed(self, key: bytes) -> bytes | None:
        """A packed row's value."""
        if key in self._packing:
            return self._packing[key][0]
        serial = self.get(packs.INDEX_PREFIX + key)
        pack = serial and self.get(packs.key_of(key, serial))
        return packs.rows_of(pack)[key] if pack else None

    def in_pack(self, pack_key: bytes, among: Iterable[bytes]) -> list[bytes]:
        """Those of the keys whose rows have not been packed again since that pack."""
        serial = packs.serial_of(pack_key)
        return [key for key in among if key not in self._packing and self.get(packs.INDEX_PREFIX + key) == serial]

    def write_again(self, key: bytes) -> None:
        """Has the transaction write what a key holds. A pack is replaced, since it would hide those made after it."""
        row = self.disk.get(key)
        self.written[key] = row
        if row and packs.is_pack(key):
            rows = packs.rows_of(row)
            for each in self.in_pack(key, rows):
                self.pack(each, rows[each], due_of(row))
            self.written[key] = None

    def keep(self) -> None:
        """Adds the record's writes to the transaction."""
        self.written.update(self._savepoint)
        self._savepoint.clear()

    def undo(self) -> None:
        """Drops the record's writes. Timers that it set stay set: they will find nothing to do."""
        self._savepoint.clear()

    def arm(self, table: str, key: str, due_at: int) -> None:
        """Sets a timer for the key, at the first whole second that is not before `due_at`."""
        if due_at != NEVER:
            window = (due_at + 999) // 1000
            self._armed.setdefault((table, window), {})[key] = None

    def next_due_at(self, table: str) -> int:
        if table not in self._next_window:
            first = next(self._timers(table, 0), None)
            self._next_window[table] = window_of(first[0]) if first else NEVER
        return self._next_window[table] * 1000

    def first_due_from(self, table: str, instant: int) -> int | None:
        """The earliest timer that is not before that instant."""
        first = next(self._timers(table, instant // 1000), None)
        return window_of(first[0]) * 1000 if first else None

    def close_timers(self, table: str, as_of: int, limit: int) -> list[str]:
        """Removes the earliest timers up to `as_of`, and returns their keys: `limit` at most."""
        keys: list[str] = []
        # Starting at the known next window spares RocksDB a walk over the tombstones of all earlier ones.
        start = self.next_due_at(table) // 1000
        next_window = NEVER
        for timer, listed in self._timers(table, start):
            window = window_of(timer)
            room = limit - len(keys)
            if window * 1000 > as_of or room == 0:
                next_window = window
                break
            waiting = msgpack.decode(listed)
            keys += waiting[:room]
            self.written[timer] = msgpack.encode(waiting[room:]) if len(waiting) > room else None
            if len(waiting) > room:
                next_window = window
                break
        self._next_window[table] = next_window
        return keys

    def timer_after(self, table: str, cursor: bytes) -> tuple[bytes, list[str]] | None:
        """The table's first timer whose own key is past the cursor, and the keys that it lists."""
        found = next(self.disk.scan(cursor + b"\0", timer_key(table, NEVER)), None)
        return found and (found[0], msgpack.decode(found[1]))

    def finish(self) -> Rows:
        """Ends the transaction, and returns all that it wrote. They must reach the disk before the next one."""
        rows = self.written
        self._write_packs(rows)
        for (table, window), armed in self._armed.items():
            self._next_window[table] = min(window, self.next_due_at(table) // 1000)
            keys = list(armed)
            size = max(1, min(_KEYS_PER_TIMER, _CHARACTERS_PER_TIMER // max(1, *map(len, keys))))
            for start in range(0, len(keys), size):
                timer = timer_key(table, window, self.sequence + len(rows))
                rows[timer] = msgpack.encode(keys[start : start + size])
        rows[POSITIONS] = msgpack.encode(self.positions)
        self.written = {}
        self._read = {}
        self._armed = {}
        return rows

    def _write_packs(self, rows: Rows) -> None:
        groups: dict[tuple[str, int], dict[bytes, bytes]] = {}
        expiries: dict[tuple[str, int], int] = {}
        for key, (value, expires_at) in self._packing.items():
            table = table_of(key)
            group = packs.table_for(table), expires_at // _PACK_SPAN_MS
            groups.setdefault(group, {})[key] = value
            expiries[group] = max(expiries.get(group, 0), expires_at)
        for group, values in groups.items():
            for pack in packs.encode(values):
                serial = f"{self.sequence + len(rows):010x}"
                rows[row_key(group[0], serial)] = stored_row(expiries[group], pack)
                self.arm(group[0], serial, expiries[group])
        self._packing = {}

    def _timers(self, table: str, first_window: int) -> Iterator[tuple[bytes, bytes]]:
        for timer, listed in self.disk.scan(timer_key(table, first_window), timer_key(table, NEVER)):
            if (current := self.written.get(timer, listed)) is not None:
                yield timer, current
