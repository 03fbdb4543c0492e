"""What cannot be processed is kept whole, with its cause, until someone redrives or dismisses it."""

import logging
import traceback
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from cabine.streams.lane import Refused
from cabine.streams.seal import BrokenSeal, UnknownKey
from cabine.streams.topic import FOR_EVER, MAX_RECORD_BYTES, Kind, Record, Topic, internal

log = logging.getLogger(__name__)

_MAX_SMALL_BYTES = 1024
_MAX_HEADERS = 16
_MAX_VALUE_BYTES = MAX_RECORD_BYTES - 64 * 1024


class Parked(Struct, array_like=True):
    id: str
    topic: str
    # The topic's full name at the time, which the record's seal covers.
    topic_name: str
    record: Record
    # Cut to fit. The whole record stays at its offset for as long as its topic keeps it.
    truncated: bool
    cause: str
    text: str
    parked_at: int


PARKED: Topic[Parked] = internal("parked", Kind.COMPACTED, FOR_EVER, Parked, is_history=True)


def describe(topic: str, topic_name: str, record: Record, error: Exception, now: int) -> Parked:
    """The record as it is to be parked, cut to fit in Kafka, with the cause that `error` gives."""
    if isinstance(error, Refused):
        cause = error.cause
        text = str(error)[:_MAX_SMALL_BYTES]
    elif isinstance(error, BrokenSeal | UnknownKey):
        cause = "broken_seal" if isinstance(error, BrokenSeal) else UnknownKey.CAUSE
        text = str(error)
    else:
        # An exception's own message may quote the record, so only its type and place are kept.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = "error"
        text = f"{type(error).__name__} in {frame.name}, line {frame.lineno}"
        log.error("%s\n%s", text, "".join(traceback.format_tb(error.__traceback__)))

    headers = [(name[:100], value and value[:_MAX_SMALL_BYTES]) for name, value in record.headers[:_MAX_HEADERS]]
    value = record.value and record.value[:_MAX_VALUE_BYTES]
    kept = replace(record, key=record.key[:_MAX_SMALL_BYTES], value=value, headers=headers)
    place = f"{topic_name} {record.partition} {record.offset} ".encode()
    parked_id = sha256(place + kept.key + (value or b"")).hexdigest()[:20]
    log.warning("parked %s from %s: %s: %s", parked_id, topic_name, cause, text)
    return Parked(
        id=parked_id,
        topic=topic,
        topic_name=topic_name,
        record=kept,
        truncated=value != record.value,
        cause=cause,
        text=text,
        parked_at=now,
    )
