"""The SPI's identifiers: their shapes, how we mint them, and the time that they carry."""

import re
import string
from datetime import UTC, datetime
from functools import lru_cache

from cabine.pix.time import HOUR, MINUTE, Instant, from_datetime, to_datetime

SPI_ISPB = "00038166"

ISPB = re.compile(r"[0-9A-Z]{8}")
MESSAGE_ID = re.compile(r"M[0-9A-Z]{8}[a-zA-Z0-9]{23}")
_TAIL = r"[0-9A-Z]{8}[0-9]{12}[a-zA-Z0-9]{11}"
END_TO_END_ID = re.compile("E" + _TAIL)
RETURN_ID = re.compile("D" + _TAIL)
OPERATION_ID = re.compile("[ED]" + _TAIL)

# The SPI refuses an operation whose id is dated further than this from its own clock.
ID_LIFETIME_MS = 12 * HOUR

_ALPHABET = (string.digits + string.ascii_letters).encode()
_BYTE_TO_CHARACTER = bytes(_ALPHABET[byte % len(_ALPHABET)] for byte in range(256))


def _characters(entropy: bytes, count: int) -> str:
    return entropy[:count].translate(_BYTE_TO_CHARACTER).decode()


@lru_cache(maxsize=64)
def _stamp(minute: int) -> str:
    return to_datetime(minute * MINUTE).strftime("%Y%m%d%H%M")


def mint_operation_id(prefix: str, ispb: str, at: Instant, entropy: bytes) -> str:
    """An EndToEndId (prefix E) or RtrId (prefix D), from at least 11 bytes of entropy."""
    return prefix + ispb + _stamp(at // MINUTE) + _characters(entropy, 11)


def mint_request_id(prefix: str, ispb: str, at: Instant, entropy: bytes) -> str:
    """An id for Pix Automático, which has a day and no time."""
    return prefix + ispb + _stamp(at // MINUTE)[:8] + _characters(entropy, 11)


def mint_message_id(ispb: str, at: Instant, entropy: bytes) -> str:
    """A MsgId. The SPI asks for no date in it, but ids that sort by time keep RocksDB's compactions cheap."""
    return mint_operation_id("M", ispb, at, entropy)


def expires_at(operation_id: str) -> Instant:
    """The last instant at which the SPI takes an operation under this id."""
    return (time_of(operation_id) or 0) + ID_LIFETIME_MS


def time_of(operation_id: str) -> Instant | None:
    """The minute in a well-formed EndToEndId or RtrId, or None if there is no such date."""
    text = operation_id[9:21]
    try:
        moment = datetime(int(text[:4]), int(text[4:6]), int(text[6:8]), int(text[8:10]), int(text[10:]), tzinfo=UTC)
    except ValueError:
        return None
    return from_datetime(moment)
