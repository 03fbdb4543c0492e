"""Which rule applies to an order, and what it allows."""

from typing import NamedTuple

from pix import brasilia
from pix.controls import Rule
from pix.facts import Screening
from pix.time import Instant


class Allowance(NamedTuple):
    """A cumulative limit in one period. `counter` ends in the period's date."""

    counter: str
    limit_cents: int | None
    amount_cents: int


def mismatch(rule: Rule, order: Screening, at: Instant) -> str | None:
    """Why the rule does not apply, or None if it does."""
    context = order.context
    for name, wanted, actual in (
        ("institution", rule.institution, [order.payer.ispb]),
        ("kind", rule.kind, [order.kind]),
        ("client", rule.client, [order.client_id]),
        ("user", rule.user, [context.user]),
        ("group", rule.group, context.groups),
    ):
        if wanted is not None and not any(same_name(wanted, each) for each in actual):
            return f"it is for the {name} {wanted}"
    day = rule.day_of(at)
    if day is None:
        return f"it is for {rule.start} to {rule.end}"
    if rule.days != "every" and brasilia.is_business_day(day) != (rule.days == "business"):
        return f"it is for {rule.days} days, and its window opened on {day}"
    return None


def same_name(one: str, other: str | None) -> bool:
    return other is not None and one.strip().casefold() == other.strip().casefold()


def precedence(rule: Rule) -> tuple[bool | int, ...]:
    """The greatest wins: the more particular about who, then about what, then about when."""
    chosen_by = rule.user, rule.group, rule.client, rule.institution, rule.kind
    return *(each is not None for each in chosen_by), rule.days != "every", -rule.minutes


def winner(rules: list[Rule], order: Screening, at: Instant) -> Rule | None:
    """Between equals, the first in the list."""
    return max((rule for rule in rules if mismatch(rule, order, at) is None), key=precedence, default=None)


def _extended(rule: Rule, at: Instant, usual: int | None, extended: int | None) -> int | None:
    day = rule.day_of(at)
    return extended if extended is not None and day and brasilia.is_business_day(day) else usual


def allowance(rule: Rule, amount_cents: int, at: Instant) -> Allowance:
    """A window that crosses midnight is one period, dated by the day on which it opened."""
    limit_cents = _extended(rule, at, rule.daily_cents, rule.business_day_daily_cents)
    return Allowance(f"rule {rule.name} {rule.day_of(at) or brasilia.day_of(at)}", limit_cents, amount_cents)


def breach(rule: Rule, amount_cents: int, spent: dict[str, int], at: Instant) -> str | None:
    """How the order is outside the rule, or None if it is within it."""
    maximum = _extended(rule, at, rule.maximum_cents, rule.business_day_maximum_cents)
    counter, daily, _ = allowance(rule, amount_cents, at)
    if amount_cents < rule.minimum_cents:
        return f"it is under the minimum of the rule {rule.name}, {rule.minimum_cents} centavos"
    if maximum is not None and amount_cents > maximum:
        return f"it is over the maximum of the rule {rule.name}, {maximum} centavos"
    if daily is not None and spent.get(counter, 0) + amount_cents > daily:
        return f"the rule {rule.name} has {max(0, daily - spent.get(counter, 0))} centavos left for the day"
    return None
