"""The clock in Brasília, by which limits and statements count, whatever the machine's own time zone."""

from datetime import date, datetime, time
from functools import lru_cache
from zoneinfo import ZoneInfo

from cabine.pix.time import MINUTE, Instant, from_datetime, to_datetime

ZONE = ZoneInfo("America/Sao_Paulo")


def local(instant: Instant) -> datetime:
    return to_datetime(instant).astimezone(ZONE)


def day_and_clock(instant: Instant) -> tuple[date, str]:
    """The clock is as in 09:30."""
    return _day_and_clock(instant // MINUTE)


@lru_cache(maxsize=256)
def _day_and_clock(minute: int) -> tuple[date, str]:
    moment = local(minute * MINUTE)
    return moment.date(), f"{moment:%H:%M}"


def day_of(instant: Instant) -> date:
    return day_and_clock(instant)[0]


def midnight(day: date) -> Instant:
    """The instant at which the day begins."""
    return from_datetime(datetime.combine(day, time(), ZONE))
