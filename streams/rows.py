"""How a row is stored: under its table's name and its key, as the instant at which it falls due and then its value."""

import struct

NEVER = 2**63 - 1
_INSTANT = struct.Struct(">q")

# By key. None is a deletion.
Rows = dict[bytes, bytes | None]


def row_key(table: str, key: str) -> bytes:
    return f"{table}:{key}".encode()


def table_of(key: bytes) -> str:
    return key.partition(b":")[0].decode()


def is_row(key: bytes) -> bool:
    """Whether the key is a table's, and not a timer's (`@`) or the runtime's own (`#`)."""
    return not key.startswith((b"@", b"#"))


def stored_row(due_at: int, value: bytes) -> bytes:
    return _INSTANT.pack(due_at) + value


def due_of(row: bytes) -> int:
    return int(_INSTANT.unpack_from(row)[0])


def value_of(row: bytes) -> bytes:
    return row[_INSTANT.size :]
