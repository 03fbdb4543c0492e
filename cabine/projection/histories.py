"""An operation's history: its records on `events` and its outcome, as Kafka had them, compressed together.

They repeat one another, and what they share with other operations is in a dictionary. That is made once, from the
first events, and never from an outcome: only outcomes have personal data, which must go when they do.
"""

from compression import zstd
from typing import Any

from msgspec import Struct, msgpack

from cabine.projection import schema
from cabine.projection.database import Database, Unavailable
from cabine.schemas import contract

Json = dict[str, Any]

_SAMPLES = 1000
_DICTIONARY_BYTES = 16 * 1024


class History(Struct, array_like=True, gc=False):
    # By sequence number.
    events: dict[int, bytes] = {}
    # The topic that has its outcome, and the record.
    state: str | None = None
    outcome: bytes | None = None

    @property
    def last_event(self) -> bytes:
        return self.events[max(self.events)]

    def latest(self) -> Json:
        return contract("events").decode(self.last_event)

    def rich_events(self) -> list[Json]:
        return [contract("events").decode_rich(self.events[number]) for number in sorted(self.events)]

    def rich_outcome(self) -> Json | None:
        return contract(self.state).decode_rich(self.outcome) if self.state and self.outcome else None


_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(History).decode


class Histories:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._dictionaries: dict[int, zstd.ZstdDict] = {}
        self._compressor: zstd.ZstdCompressor | None = None
        # None once there is a dictionary.
        self._samples: list[bytes] | None = []

    def read(self, data: bytes) -> History:
        dictionary_id = zstd.get_frame_info(data).dictionary_id
        dictionary = self._dictionary(dictionary_id) if dictionary_id else None
        return _decode(zstd.ZstdDecompressor(dictionary).decompress(data))

    def write(self, history: History) -> bytes:
        """Only inside the writer's transaction, since it may store the dictionary."""
        if self._compressor is None:
            self._compressor = self._with_stored_dictionary()
        if self._samples is not None and history.outcome and history.events:
            self._samples.append(_encode(History(history.events)))
            if len(self._samples) == _SAMPLES:
                made = zstd.train_dict(self._samples, _DICTIONARY_BYTES)
                self.database.put(schema.dictionaries, {"id": made.dict_id, "data": made.dict_content})
                self._compressor = self._with_stored_dictionary()
        return self._compressor.compress(_encode(history), zstd.ZstdCompressor.FLUSH_FRAME)

    def _with_stored_dictionary(self) -> zstd.ZstdCompressor:
        for dictionary_id in self.database.column("SELECT id FROM dictionaries"):
            self._samples = None
            return zstd.ZstdCompressor(zstd_dict=self._dictionary(dictionary_id).as_digested_dict)
        return zstd.ZstdCompressor()

    def _dictionary(self, dictionary_id: int) -> zstd.ZstdDict:
        if dictionary_id not in self._dictionaries:
            found = self.database.column("SELECT data FROM dictionaries WHERE id = :id", id=dictionary_id)
            if not found:
                raise Unavailable("the projection has been emptied")
            self._dictionaries[dictionary_id] = zstd.ZstdDict(found[0])
        return self._dictionaries[dictionary_id]
