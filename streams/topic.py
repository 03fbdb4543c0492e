"""A topic's declaration, and a record as Kafka holds it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import reduce
from operator import or_
from typing import Any, Generic, TypeAlias, TypeVar

from msgspec import Struct, msgpack

T = TypeVar("T")
Headers: TypeAlias = Sequence[tuple[str, bytes | None]]

MAX_RECORD_BYTES = 3 * 1024 * 1024
FOR_EVER = -1


class Kind(Enum):
    STAGE = auto()  # A stage's input. It has the lane's partition count, and the generation in its name.
    OUTSIDE = auto()  # Written from outside the worker. Its handler gets each `Record` as it is.
    OUTPUT = auto()  # Read by others or by an edge. It keeps its name and partitions when the lane is scaled.
    SINGLE = auto()  # An output with one partition, so that it has one owner.
    COMPACTED = auto()  # An output with one partition that keeps each key's latest value.
    CHANGELOG = auto()


class Record(Struct, array_like=True, gc=False):
    partition: int
    offset: int
    key: bytes
    value: bytes | None
    headers: Headers


class Output(Struct, array_like=True, gc=False):
    topic: str
    value: bytes | None
    key: bytes
    partition: int
    headers: Headers


class Tick(Struct, array_like=True, tag=True):
    """Closes a table's due timers. It queues behind the stage's other input, so no timer overtakes its own answer."""

    table: str
    as_of: int


class Due(Struct, array_like=True, tag=True):
    """One row's timer."""

    table: str
    as_of: int


class Retry(Struct, array_like=True, tag=True):
    """A parked record on another try, still encoded. `token` comes back to whoever asked, with what came of it."""

    token: bytes
    value: bytes


@dataclass(frozen=True, eq=False)
class Topic(Generic[T]):
    name: str
    kind: Kind
    retention_ms: int
    encode: Callable[[T], bytes] = msgpack.Encoder().encode
    decode: Callable[[bytes], T] = msgpack.decode


def internal(name: str, kind: Kind, retention_ms: int, records: Any) -> Topic[Any]:
    """A topic that only the lane reads. `records` is a msgspec struct, or a union of tagged ones."""
    accepted = reduce(or_, (Tick, Due, Retry), records) if kind is Kind.STAGE else records
    return Topic(name, kind, retention_ms, decode=msgpack.Decoder(accepted).decode)


CHANGELOG: Topic[bytes] = Topic("changelog", Kind.CHANGELOG, FOR_EVER)
