"""Packs: hundreds of finished rows, compressed into one.

A row that has finished is seldom read again, and only waits to expire. In a pack it shares its Kafka record, seal,
timer and tombstone with the others. A pack is an ordinary row, of the table `pack.<table>`, under a serial number.

Each disk works out for itself an index from a row's key to its latest pack, so the index is never in the changelog.
A read looks for an ordinary row first, and only then in the index. So a packed row is changed by storing an ordinary
one, which is packed again in its turn; and no pack is ever changed. Should a row's later pack expire first, a rebuilt
disk shows the earlier version until that expires too: both are of a finished row that is past its retention.
"""

from collections.abc import Callable
from compression import zstd
from functools import lru_cache

from msgspec import Raw, Struct, msgpack

from cabine.streams.rows import Rows, value_of

_TABLE_PREFIX = "pack."
_KEY_PREFIX = _TABLE_PREFIX.encode()
INDEX_PREFIX = b"#in:"
_ROWS_PER_PACK = 1000
# With the largest row on top of it, a pack still fits in one of Kafka's batches.
_BYTES_PER_PACK = 512 * 1024


class _Pack[Values](Struct, array_like=True):
    # Each with its table's prefix, as an ordinary row's.
    keys: list[bytes]
    values: Values


_decode = msgpack.Decoder(_Pack[list[bytes]]).decode
_decode_keys = msgpack.Decoder(_Pack[Raw]).decode


def table_for(table: str) -> str:
    """The table that holds that table's packs."""
    return _TABLE_PREFIX + table


def is_pack(key: bytes) -> bool:
    return key.startswith(_KEY_PREFIX)


def key_of(row_key: bytes, serial: bytes) -> bytes:
    """The key of the pack that the index names for a row."""
    return b"%b%b:%b" % (_KEY_PREFIX, row_key.partition(b":")[0], serial)


def serial_of(pack_key: bytes) -> bytes:
    return pack_key.partition(b":")[2]


def encode(rows: dict[bytes, bytes]) -> list[bytes]:
    """The values of as many packs as the rows need."""
    found = [_Pack[list[bytes]]([], [])]
    size = 0
    for key in sorted(rows):
        if len(found[-1].keys) == _ROWS_PER_PACK or size >= _BYTES_PER_PACK:
            found.append(_Pack([], []))
            size = 0
        found[-1].keys.append(key)
        found[-1].values.append(rows[key])
        size += len(key) + len(rows[key])
    return [zstd.compress(msgpack.encode(each)) for each in found]


@lru_cache(maxsize=8)
def rows_of(pack: bytes) -> dict[bytes, bytes]:
    """The values in a stored pack, by key. The result is shared, and must not be changed."""
    found = _decode(zstd.decompress(value_of(pack)))
    return dict(zip(found.keys, found.values, strict=True))


def index_changes(rows: Rows, stored: Callable[[bytes], bytes | None]) -> Rows:
    """What a disk must write to its index together with these rows. `stored` reads what it has now."""
    changes: Rows = {}
    for key in filter(is_pack, rows):
        serial = serial_of(key)
        if pack := rows[key]:
            changes.update(dict.fromkeys(_index_keys(pack), serial))
        elif deleted := stored(key):
            for entry in _index_keys(deleted):
                # Otherwise a later pack has the row.
                if (changes[entry] if entry in changes else stored(entry)) == serial:
                    changes[entry] = None
    return changes


def _index_keys(pack: bytes) -> list[bytes]:
    return [INDEX_PREFIX + key for key in _decode_keys(zstd.decompress(value_of(pack))).keys]
