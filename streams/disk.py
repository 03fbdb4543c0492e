"""A partition's RocksDB. It holds only committed rows, so it may be behind the changelog but never ahead of it."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import cast

import rocksdict
from msgspec import Struct, msgpack

from cabine.streams import admin, packs
from cabine.streams.clock import wall_clock
from cabine.streams.errors import DiskFailure
from cabine.streams.rows import Rows
from cabine.streams.seal import FORMAT_VERSION, NewerFormat

CHECKPOINT_KEY = b"#checkpoint"
_MEBIBYTE = 1024 * 1024


class Checkpoint(Struct, array_like=True):
    """How much of the changelog the disk holds. It is written with the rows, and to no other place."""

    next_offset: int = 0
    sequence: int = 0
    synced_at: int = 0
    format_version: int = 1
    # The seal keys without which the changelog could not be read again.
    key_ids: list[str] = []


def is_local(key: bytes) -> bool:
    """Whether no true record of the changelog has such a key."""
    return not key or key == CHECKPOINT_KEY or key.startswith(packs.INDEX_PREFIX)


@cache
def _options(partitions: int) -> rocksdict.Options:
    # Most reads are of a new payment's key, which a bloom filter answers without the disk. Filters and indexes live
    # in one cache for all partitions, so that memory does not grow with the rows.
    table = rocksdict.BlockBasedOptions()
    table.set_block_cache(rocksdict.Cache(128 * _MEBIBYTE))
    table.set_bloom_filter(10, False)
    table.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    table.set_partition_filters(True)
    table.set_cache_index_and_filter_blocks(True)
    table.set_pin_l0_filter_and_index_blocks_in_cache(True)
    table.set_pin_top_level_index_and_filter(True)
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(max(1, 32 // partitions) * _MEBIBYTE)
    # The same for rows that are still in memory.
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_memtable_whole_key_filtering(True)
    options.set_allow_concurrent_memtable_write(False)
    # The default is no limit, and every open file holds memory and a descriptor.
    options.set_max_open_files(max(20, 512 // partitions))
    options.set_keep_log_file_num(3)
    return options


class RocksDisk:
    def __init__(
        self,
        path: Path,
        partitions: int = 1,
        format_version: int = FORMAT_VERSION,
        tombstones_last_ms: int = admin.TOMBSTONE_RETENTION_MS,
    ) -> None:
        self._path = path
        self._format_version = format_version
        # For how long the changelog remembers a deletion.
        self.tombstones_last_ms = tombstones_last_ms
        self._options = _options(partitions)
        self._open()

    def _open(self) -> None:
        with self._explained():
            self._db = rocksdict.Rdict(str(self._path), self._options)
        self.read_checkpoint()

    def read_checkpoint(self) -> None:
        stored = self.get(CHECKPOINT_KEY)
        self.checkpoint = msgpack.decode(stored, type=Checkpoint) if stored else Checkpoint()
        if self.checkpoint.format_version > FORMAT_VERSION:
            raise NewerFormat(str(self._path), self.checkpoint.format_version)

    def get(self, key: bytes) -> bytes | None:
        try:
            return cast("bytes | None", self._db.get(key))
        except Exception as error:
            raise self._failure(error) from error

    def scan(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        cursor = self._db.iter()
        cursor.seek(start)
        while cursor.valid() and (key := cursor.key()) < end:
            yield key, cursor.value()
            cursor.next()
        with self._explained():
            cursor.status()

    def write(self, rows: Rows, next_offset: int, sequence: int, key_ids: Iterable[str] = ()) -> None:
        """Stores the rows and their place in the changelog, atomically. They were sealed there under `key_ids`."""
        checkpoint = Checkpoint(
            next_offset,
            sequence,
            synced_at=wall_clock(),
            format_version=max(self._format_version, self.checkpoint.format_version),
            key_ids=sorted({*self.checkpoint.key_ids, *key_ids}),
        )
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, value in chain(rows.items(), packs.index_changes(rows, self.get).items()):
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        batch.put(CHECKPOINT_KEY, msgpack.encode(checkpoint))
        with self._explained():
            self._db.write(batch)
        self.checkpoint = checkpoint

    def compact(self) -> None:
        """Does at once what RocksDB does in time: drops what has been deleted or written over."""
        self._db.flush()
        self._db.compact_range(None, None)

    def wipe(self) -> None:
        self.delete()
        self._open()

    def delete(self) -> None:
        self.close()
        # Renamed first, so that a crash cannot leave half a store under the real name.
        discarded = self._path.with_suffix(".discarded")
        shutil.rmtree(discarded, ignore_errors=True)
        shutil.rmtree(self._path.rename(discarded))

    def close(self) -> None:
        self._db.close()

    def _failure(self, error: Exception) -> DiskFailure:
        return DiskFailure(f"RocksDB in {self._path}: {error}. Make room, or delete that folder: Kafka has all it held")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turns any error into a `DiskFailure`, since rocksdict raises nothing narrower than Exception."""
        try:
            yield
        except Exception as error:
            raise self._failure(error) from error
