"""A topic's declaration, and a record as Kafka holds it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from msgspec import Struct, msgpack

type Headers = Sequence[tuple[str, bytes | None]]

MAX_RECORD_BYTES = 3 * 1024 * 1024
FOR_EVER = -1
# The key of a record that is there only to stop an earlier release. See `Seals.fence`.
FENCE_KEY = b"#fence"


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

    @classmethod
    def is_encoded_in(cls, data: bytes) -> bool:
        """Whether a record of a stage's topic is a tick."""
        tag, *_ = msgpack.decode(data)
        return bool(tag == cls.__name__)


class Due(Struct, array_like=True, tag=True):
    """One row's timer."""

    table: str
    as_of: int


class Retry(Struct, array_like=True, tag=True):
    """A parked record on another try, still encoded. `token` comes back to whoever asked, with what came of it."""

    token: bytes
    value: bytes


class RecordTypes:
    """The types of record that a stage's topic carries: the runtime's own, and each that is added."""

    def __init__(self) -> None:
        self.union: Any = Tick | Due | Retry
        self._decoder: msgpack.Decoder[Any] | None = None

    def add(self, record_type: type) -> None:
        """It must be a tagged msgspec struct."""
        self.union |= record_type
        self._decoder = msgpack.Decoder(self.union)

    def decode(self, data: bytes) -> Any:
        if self._decoder is None:
            raise LookupError("this process has not imported the handlers of that stage")
        return self._decoder.decode(data)


@dataclass(frozen=True, eq=False)
class Topic[T]:
    name: str
    kind: Kind
    retention_ms: int
    encode: Callable[[T], bytes] = msgpack.Encoder().encode
    decode: Callable[[bytes], T] = msgpack.decode
    record_types: RecordTypes | None = None
    # Whether its records only say what has happened, and make the lane do nothing. A retired key vouches for these.
    is_history: bool = False
    # How format 1 has its records, if not as `encode` writes them.
    encode_format_1: Callable[[T], bytes] | None = None


def stage_input(name: str, retention_ms: int, *record_types: type) -> Topic[Any]:
    """A stage's topic. More types can be added to its `record_types` later."""
    types = RecordTypes()
    for record_type in record_types:
        types.add(record_type)
    return Topic(name, Kind.STAGE, retention_ms, decode=types.decode, record_types=types)


def internal[T](
    name: str, kind: Kind, retention_ms: int, record_type: type[T], *, is_history: bool = False
) -> Topic[T]:
    """A topic that only the lane reads, with one type of record: a msgspec struct."""
    return Topic(name, kind, retention_ms, decode=msgpack.Decoder(record_type).decode, is_history=is_history)


CHANGELOG: Topic[bytes] = Topic("changelog", Kind.CHANGELOG, FOR_EVER)
