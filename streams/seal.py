"""The seal on every record that a lane writes: an HMAC that a Kafka password alone cannot forge.

A lane has root keys, each with an id. A record is sealed under a key that is derived from a root, for one writer and
one topic. A process that has the roots writes as `LANE`. Any other is given only the derived keys that its role needs,
and so can seal nothing else. In format 1 every record is sealed under the root itself.
"""

import hmac
import re
import struct
from collections.abc import Mapping
from copy import copy
from functools import lru_cache
from typing import NamedTuple, Self

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC

from cabine.streams.errors import Misconfigured
from cabine.streams.topic import Headers, Record

FORMAT_VERSION = 2
# The writer of whatever is sealed by a process that has the root keys.
LANE = "lane"

_HEADER = "seal"
# The header's value: format version, sequence number (0 outside the changelog), HMAC, and then the signer.
_SEAL = struct.Struct(">BQ32s")
# What the HMAC covers before the key and the value: format version, sequence number, partition, and their lengths.
_COVERED = struct.Struct(">BQiii")
# A root key's id and, unless the root itself is used, the writer.
_SIGNER = re.compile(rb"([a-zA-Z0-9_.-]{1,64})(?:/([a-z]{1,20}))?")
_GENERATION = re.compile(r"\.g[0-9]+\.")


class BrokenSeal(Exception):
    """The lane did not write this record, or not in this place."""


class UnknownKey(Misconfigured):
    """A record under a key that this process may not use. The lane may well have written it, so it is never skipped."""

    CAUSE = "unknown_key"


class NewerFormat(Misconfigured):
    """What a later release has stored. This one must not guess at it."""

    def __init__(self, where: str, version: int) -> None:
        super().__init__(f"{where} holds data of format {version}; this release reads up to {FORMAT_VERSION}")


class Signer(NamedTuple):
    """Who has sealed a topic's records, and under which root."""

    key_id: str
    writer: str
    # As the header has it.
    name: bytes
    # Has been fed what all of those records share. Copying it is cheaper than a new one.
    primed: HMAC


def derived_name(key_id: str, writer: str, topic: str) -> str:
    """Names a derived key. It has no generation, so that scaling a lane changes no key."""
    return f"{key_id}/{writer}/{without_generation(topic)}"


def without_generation(topic: str) -> str:
    return _GENERATION.sub(".", topic)


def key_id_of(record: Record) -> str | None:
    """The root key that a record says it is sealed under. Nothing is checked."""
    found = _SIGNER.fullmatch((dict(record.headers).get(_HEADER) or b"")[_SEAL.size :])
    return found[1].decode() if found else None


class Seals:
    """The seals of a process that has the lane's root keys."""

    def __init__(self, keys: Mapping[str, bytes], active: str, retired: Mapping[str, bytes] | None = None) -> None:
        """Seals with the `active` key, and accepts any of `keys`. A `retired` one vouches for history alone."""
        self.active = active
        self.keys = keys
        self.retired = retired or {}
        self.format = FORMAT_VERSION
        self._writer = LANE
        self._signer = lru_cache(maxsize=1024)(self._find_signer)
        self._deriver = lru_cache(maxsize=64)(self._find_deriver)
        self._own = lru_cache(maxsize=1024)(self._find_own)

    def in_format(self, version: int) -> Self:
        """The same keys, writing that format."""
        seals = copy(self)
        seals.format = version
        return seals

    def seal(
        self, topic: str, partition: int, key: bytes, value: bytes | None, sequence: int = 0, writer: str | None = None
    ) -> Headers:
        """`writer` seals in a role's name, and so with no more than that role's authority."""
        return self._seal(self._own(self.format, topic, writer), partition, key, value, sequence)

    def fence(self, topic: str, key: bytes, value: bytes) -> Headers:
        """A seal under the root itself. A release of format 1 can check no other, and stops at this one's version."""
        return self._seal(self._own(1, topic, None), 0, key, value, 0)

    def check(self, topic: str, record: Record, is_history: bool = False) -> tuple[int, Signer]:
        """Returns the record's sequence number and its signer. Raises unless the lane wrote it to that partition."""
        seal = dict(record.headers).get(_HEADER) or b""
        signer = self._signer(seal[_SEAL.size :], topic, is_history)
        version, sequence, mac = _SEAL.unpack_from(seal)
        expected = _mac(signer.primed, version, sequence, record.partition, record.key, record.value)
        if not hmac.compare_digest(mac, expected):
            raise BrokenSeal("the record's seal does not match it")
        if version > FORMAT_VERSION:
            raise NewerFormat(topic, version) if signer.writer == LANE else BrokenSeal("its format is unknown")
        return sequence, signer

    def require(self, key_id: str, topic: str, is_history: bool = False) -> None:
        """Raises `UnknownKey` unless that root may vouch for the topic's records."""
        if key_id in self.keys or (is_history and key_id in self.retired):
            return
        if key_id in self.retired:
            raise UnknownKey(
                f"{topic} still needs the seal key `{key_id}`, which is retired: "
                "move it back to `seal.keys`, and run `cabine keys rotate`"
            )
        raise UnknownKey(f"{topic} needs the seal key `{key_id}`, which this process does not have: see docs/keys.md")

    def derive(self, purpose: str, data: bytes, key_id: str | None = None) -> bytes:
        """32 bytes that only this lane can work out from `data`, and always the same ones."""
        mac = self._deriver(key_id or self.active, purpose).copy()
        mac.update(data)
        return mac.finalize()

    def fingerprints(self) -> dict[str, bytes]:
        """For each root, something that tells it from any other, and gives nothing of it away."""
        return {key_id: self.derive("fingerprint", b"", key_id)[:8] for key_id in (*self.keys, *self.retired)}

    def key_for(self, key_id: str, writer: str | None, topic: str) -> bytes:
        """The key of one writer on one topic or, with no writer, the root."""
        root = self.keys.get(key_id) or self.retired[key_id]
        if writer is None:
            return root
        # The first byte keeps this apart from all else that a root signs, which starts with a key's id.
        return hmac.digest(root, b"\0" + derived_name(key_id, writer, topic).encode(), "sha256")

    def _seal(self, signer: Signer, partition: int, key: bytes, value: bytes | None, sequence: int) -> Headers:
        mac = _mac(signer.primed, self.format, sequence, partition, key, value)
        return [(_HEADER, _SEAL.pack(self.format, sequence, mac) + signer.name)]

    def _find_own(self, version: int, topic: str, writer: str | None) -> Signer:
        name = self.active if version == 1 else f"{self.active}/{writer or self._writer}"
        return self._find_signer(name.encode(), topic, is_history=False)

    def _find_signer(self, name: bytes, topic: str, is_history: bool) -> Signer:
        found = _SIGNER.fullmatch(name)
        if found is None:
            raise BrokenSeal("the record has no seal")
        key_id = found[1].decode()
        writer = found[2].decode() if found[2] else None
        self.require(key_id, topic, is_history)
        return Signer(key_id, writer or LANE, name, _primed(self.key_for(key_id, writer, topic), name, topic))

    def _find_deriver(self, key_id: str, purpose: str) -> HMAC:
        self.require(key_id, f"an {purpose}", is_history=True)
        return _primed(self.key_for(key_id, None, purpose), key_id.encode(), "derive " + purpose)


class RoleSeals(Seals):
    """The seals of a process that has no root, but only the keys that were derived for its roles."""

    def __init__(self, derived: Mapping[str, bytes], active: str, writer: str) -> None:
        """`derived` is by `derived_name`. It seals as `writer`, unless it is told of another."""
        super().__init__({name.partition("/")[0]: b"" for name in derived}, active)
        self._derived = derived
        self._writer = writer

    def in_format(self, version: int) -> Self:
        if version == 1:
            raise Misconfigured("this lane is in format 1, which needs the root key: set `seal.roles` after the switch")
        return super().in_format(version)

    def fingerprints(self) -> dict[str, bytes]:
        return {}

    def key_for(self, key_id: str, writer: str | None, topic: str) -> bytes:
        if writer is None:
            raise UnknownKey(f"{topic} has a record of format 1, which needs the root key `{key_id}` itself")
        key = self._derived.get(derived_name(key_id, writer, topic))
        if key is None:
            raise BrokenSeal(f"this process has no key of `{writer}` for that topic")
        return key


def _primed(key: bytes, signer_name: bytes, topic: str) -> HMAC:
    mac = HMAC(key, SHA256())
    mac.update(signer_name + b"\0" + topic.encode() + b"\0")
    return mac


def _mac(primed: HMAC, version: int, sequence: int, partition: int, key: bytes, value: bytes | None) -> bytes:
    mac = primed.copy()
    mac.update(_COVERED.pack(version, sequence, partition, len(key), -1 if value is None else len(value)) + key)
    if value:
        mac.update(value)
    return mac.finalize()
