"""Alçadas, the institution's rules on who may pay how much: what the one that applies to an order allows."""

from collections.abc import Collection
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from cabine.pix import brasilia, calendar
from cabine.pix.controls import Controls, Rule
from cabine.pix.facts import Screening
from cabine.pix.time import Instant


class LimitPeriod(Struct, frozen=True):
    """One day of one cumulative limit. Spending is stored under its text, such as `daily 2027-01-05`."""

    limit: str
    day: date

    def __str__(self) -> str:
        return f"{self.limit} {self.day.isoformat()}"

    @classmethod
    @lru_cache(maxsize=1024)
    def parse(cls, text: str) -> LimitPeriod:
        limit, _, day = text.rpartition(" ")
        return cls(limit, date.fromisoformat(day))


class Allowance(NamedTuple):
    """What an order would take from a cumulative limit. `counter` is the text of a `LimitPeriod`."""

    counter: str
    limit_cents: int | None
    amount_cents: int


class Ruling(NamedTuple):
    """What the rule that applies makes of an order."""

    rule: Rule
    allowance: Allowance
    # How the order is outside the rule, or None if it is within it.
    breach: str | None

    @property
    def rejects(self) -> bool:
        return self.breach is not None and not self.rule.approvals

    @property
    def approvals_needed(self) -> int:
        return 0 if self.breach is None else self.rule.approvals


def ruling(controls: Controls, order: Screening, spent: dict[str, int], at: Instant) -> Ruling | None:
    """Judges an order by the most particular rule that fits it: between equals, the first. None if no rule fits."""
    rule = controls.rule_index.find(order, at)
    if rule is None:
        return None
    amount_cents = order.transfer.amount_cents
    return Ruling(
        rule,
        allowance=allowance(rule, amount_cents, at, controls.holidays),
        breach=breach(rule, amount_cents, spent, at, controls.holidays),
    )


def _limit_on(day: date | None, holidays: Collection[date], *, usual: int | None, extended: int | None) -> int | None:
    """The extended limit on a business day, if the rule has one, and otherwise the usual one."""
    return extended if extended is not None and day and calendar.is_business_day(day, holidays) else usual


def allowance(rule: Rule, amount_cents: int, at: Instant, holidays: Collection[date]) -> Allowance:
    """The rule's daily limit. A window that crosses midnight is one period, dated by the day on which it opened."""
    day = rule.day_of(at)
    limit_cents = _limit_on(day, holidays, usual=rule.daily_cents, extended=rule.business_day_daily_cents)
    period = LimitPeriod(f"rule {rule.name}", day or brasilia.day_of(at))
    return Allowance(str(period), limit_cents, amount_cents)


def breach(rule: Rule, amount_cents: int, spent: dict[str, int], at: Instant, holidays: Collection[date]) -> str | None:
    """How the order is outside the rule, or None if it is within it."""
    maximum = _limit_on(rule.day_of(at), holidays, usual=rule.maximum_cents, extended=rule.business_day_maximum_cents)
    counter, daily, _ = allowance(rule, amount_cents, at, holidays)
    if amount_cents < rule.minimum_cents:
        return f"it is under the minimum of the rule {rule.name}, {rule.minimum_cents} centavos"
    if maximum is not None and amount_cents > maximum:
        return f"it is over the maximum of the rule {rule.name}, {maximum} centavos"
    if daily is not None and spent.get(counter, 0) + amount_cents > daily:
        return f"the rule {rule.name} has {max(0, daily - spent.get(counter, 0))} centavos left for the day"
    return None
