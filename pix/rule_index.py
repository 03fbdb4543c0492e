"""Which of a lane's rules applies to an order. Finding it costs the same among a thousand rules as among ten."""

from collections.abc import Collection, Iterable, Sequence
from datetime import date
from functools import lru_cache
from itertools import product
from typing import TYPE_CHECKING

from cabine.pix import calendar
from cabine.pix.facts import Screening
from cabine.pix.time import MINUTE, Instant

if TYPE_CHECKING:
    from cabine.pix.controls import Rule

# What a rule may choose an order by, the most particular first.
_CHOOSERS = ("user", "group", "client", "institution", "kind")
# A rule's value for each of those, in its plain form. None fits any.
type _Choice = tuple[str | None, ...]


class RuleIndex:
    def __init__(self, rules: Sequence[Rule], holidays: Collection[date]) -> None:
        self._holidays = holidays
        # Sorting is stable, so between equals the first comes first.
        self._ranked = sorted(rules, key=precedence, reverse=True)
        self._ranks: dict[_Choice, list[int]] = {}
        for rank, rule in enumerate(self._ranked):
            self._ranks.setdefault(_choice_of(rule), []).append(rank)
        # For each chooser, the values that some rule has.
        self._in_use = [{choice[index] for choice in self._ranks} for index in range(len(_CHOOSERS))]
        self._first_open = lru_cache(maxsize=4096)(self._find_first_open)

    def find(self, order: Screening, at: Instant) -> Rule | None:
        """The most particular rule that fits the order."""
        candidates = (
            in_use.intersection([None, *map(_plain, values)])
            for in_use, values in zip(self._in_use, _values_of(order), strict=True)
        )
        ranks = (self._first_open(choice, at // MINUTE) for choice in product(*candidates) if choice in self._ranks)
        rank = min((each for each in ranks if each is not None), default=None)
        return None if rank is None else self._ranked[rank]

    def _find_first_open(self, choice: _Choice, minute: int) -> int | None:
        ranks = self._ranks[choice]
        return next(
            (each for each in ranks if not _why_closed(self._ranked[each], minute * MINUTE, self._holidays)), None
        )


def precedence(rule: Rule) -> tuple[bool | int, ...]:
    """A sort key by which the greatest rule is the most particular: about who, then about what, then about when."""
    return *(each is not None for each in _choice_of(rule)), rule.days != "every", -rule.minutes


def mismatch(rule: Rule, order: Screening, at: Instant, holidays: Collection[date]) -> str | None:
    """Why the rule does not apply, or None if it does."""
    for name, wanted, values in reversed([*zip(_CHOOSERS, _choice_of(rule), _values_of(order), strict=True)]):
        if wanted is not None and wanted not in map(_plain, values):
            return f"it is for the {name} {getattr(rule, name)}"
    return _why_closed(rule, at, holidays)


def same_name(one: str, other: str | None) -> bool:
    return _plain(one) == _plain(other)


def _plain(name: str | None) -> str | None:
    return name and name.strip().casefold()


def _choice_of(rule: Rule) -> _Choice:
    return tuple(_plain(getattr(rule, name)) for name in _CHOOSERS)


def _values_of(order: Screening) -> tuple[Iterable[str | None], ...]:
    """What the order has for each chooser."""
    return [order.context.user], order.context.groups, [order.client_id], [order.payer.ispb], [order.kind]


def _why_closed(rule: Rule, at: Instant, holidays: Collection[date]) -> str | None:
    day = rule.day_of(at)
    if day is None:
        return f"it is for {rule.start} to {rule.end}"
    if rule.days != "every" and calendar.is_business_day(day, holidays) != (rule.days == "business"):
        return f"it is for {rule.days} days, and its window opened on {day}"
    return None
