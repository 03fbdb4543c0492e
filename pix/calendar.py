"""The banks' business days. Unlike the stock exchange's, they include 24 December and the year's last weekday."""

from collections.abc import Collection
from datetime import date
from functools import lru_cache

# Banks close on these too, though the law does not make them national holidays.
_ALSO_CLOSED_ON = ("Carnival", "Corpus Christi")


def is_business_day(day: date, lane_holidays: Collection[date]) -> bool:
    """Whether banks open on that day. `lane_holidays` are the dates that the lane has added."""
    return day.weekday() < 5 and day not in _bank_holidays(day.year) and day not in lane_holidays


@lru_cache(maxsize=8)
def _bank_holidays(year: int) -> frozenset[date]:
    # It is slow to import, and only a lane whose rules ask about days needs it.
    from holidays import country_holidays

    national = country_holidays("BR", years=year)
    optional = country_holidays("BR", years=year, categories="optional", language="en_US")
    return frozenset([*national, *(day for name in _ALSO_CLOSED_ON for day in optional.get_named(name))])
