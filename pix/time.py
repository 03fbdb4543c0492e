"""Instants and durations. Both are whole milliseconds; an instant counts from the Unix epoch, in UTC."""

from datetime import UTC, datetime, timedelta

type Instant = int

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def to_datetime(instant: Instant) -> datetime:
    return _EPOCH + instant * _MILLISECOND


def from_datetime(moment: datetime) -> Instant:
    return (moment - _EPOCH) // _MILLISECOND


def to_text(instant: Instant) -> str:
    """The SPI's spelling, such as 2027-01-05T12:00:00.000Z."""
    return to_datetime(instant).isoformat(timespec="milliseconds")[:-6] + "Z"
