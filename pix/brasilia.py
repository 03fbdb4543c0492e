"""The clock in Brasília, by which limits and statements count, whatever the machine's own time zone."""

from datetime import date, datetime, time
from zoneinfo import ZoneInfo

from pix.time import Instant, from_datetime, to_datetime

ZONE = ZoneInfo("America/Sao_Paulo")


def local(instant: Instant) -> datetime:
    return to_datetime(instant).astimezone(ZONE)


def day_of(instant: Instant) -> date:
    return local(instant).date()


def midnight(day: date) -> Instant:
    """The instant at which the day begins."""
    return from_datetime(datetime.combine(day, time(), ZONE))
