"""The seal on every record that a lane writes: an HMAC that a Kafka password alone cannot forge."""

import struct
from collections.abc import Mapping
from functools import cache
from hmac import compare_digest

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC

from cabine.streams.errors import Misconfigured
from cabine.streams.topic import Headers, Record

FORMAT_VERSION = 1

_HEADER = "seal"
# The header's value: format version, sequence number (0 outside the changelog), HMAC, and then the key's id.
_SEAL = struct.Struct(">BQ32s")
# What the HMAC covers before the key and the value: format version, sequence number, partition, and their lengths.
_COVERED = struct.Struct(">BQiii")


class BrokenSeal(Exception):
    """The lane did not write this record, or not in this place."""


class NewerFormat(Misconfigured):
    """What a later release has stored. This one must not guess at it."""

    def __init__(self, where: str, version: int) -> None:
        super().__init__(f"{where} holds data of format {version}; this release reads up to {FORMAT_VERSION}")


class Seals:
    def __init__(self, keys: Mapping[str, bytes], active: str) -> None:
        """Seals with the `active` key, and accepts any of `keys`."""
        self._keys = {name.encode(): key for name, key in keys.items()}
        self.active = active
        self._active = active.encode()
        self._primed = cache(self._prime)

    def seal(self, topic: str, partition: int, key: bytes, value: bytes | None, sequence: int = 0) -> Headers:
        mac = self._mac(self._active, FORMAT_VERSION, sequence, topic, partition, key, value)
        return [(_HEADER, _SEAL.pack(FORMAT_VERSION, sequence, mac) + self._active)]

    def check(self, topic: str, record: Record) -> int:
        """Returns the record's sequence number. Raises `BrokenSeal` unless the lane wrote it to that partition."""
        seal = dict(record.headers).get(_HEADER) or b""
        key_id = seal[_SEAL.size :]
        if key_id not in self._keys:
            raise BrokenSeal("the record has no seal, or one under a key that this lane does not have")
        version, sequence, mac = _SEAL.unpack_from(seal)
        expected = self._mac(key_id, version, sequence, topic, record.partition, record.key, record.value)
        if not compare_digest(mac, expected):
            raise BrokenSeal("the record's seal does not match it")
        if version > FORMAT_VERSION:
            raise NewerFormat(topic, version)
        return int(sequence)

    def derive(self, purpose: str, data: bytes, key_id: str | None = None) -> bytes:
        """32 bytes that only this lane can work out from `data`, and always the same ones."""
        mac = self._primed(key_id.encode() if key_id else self._active, "derive " + purpose).copy()
        mac.update(data)
        return mac.finalize()

    def _prime(self, key_id: bytes, topic: str) -> HMAC:
        """An HMAC that has been fed what all of a topic's records share. Copying it is cheaper than a new one."""
        mac = HMAC(self._keys[key_id], SHA256())
        mac.update(key_id + b"\0" + topic.encode() + b"\0")
        return mac

    def _mac(
        self, key_id: bytes, version: int, sequence: int, topic: str, partition: int, key: bytes, value: bytes | None
    ) -> bytes:
        mac = self._primed(key_id, topic).copy()
        mac.update(_COVERED.pack(version, sequence, partition, len(key), -1 if value is None else len(value)) + key)
        if value:
            mac.update(value)
        return mac.finalize()
