"""A lane's controls, as its operators write them: in the settings, or later through `set-controls`."""

from collections.abc import Iterator
from datetime import date, timedelta
from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from cabine.pix import brasilia, ids, money
from cabine.pix.rule_index import RuleIndex
from cabine.pix.time import Instant


def shaped(pattern: str) -> Meta:
    """A whole-text pattern that Python and JSON Schema read alike: in Python, `$` would let a line feed by."""
    return Meta(pattern=rf"^(?:{pattern})(?![\s\S])")


LONGEST_WINDOW_SECONDS = 7 * 86_400

Cents = Annotated[int, Meta(ge=0, le=money.MAX_CENTS)]
Clock = Annotated[str, shaped("([01][0-9]|2[0-3]):[0-5][0-9]")]
Name = Annotated[str, Meta(min_length=1, max_length=100)]
Ispb = Annotated[str, shaped(ids.ISPB.pattern)]


class Written(Struct, forbid_unknown_fields=True, kw_only=True, omit_defaults=True):
    """What people write by hand, so a misspelt field is an error."""


class Hours(Written, kw_only=True):
    """In Brasília, from `start` up to but not including `end`. It may cross midnight. Equal times are the whole day."""

    start: Clock = "00:00"
    end: Clock = "00:00"

    def day_of(self, instant: Instant) -> date | None:
        """The day on which the window around `instant` opened, or None if it is outside."""
        day, clock = brasilia.day_and_clock(instant)
        ends_next_day = self.end <= self.start
        if self.start <= clock and (ends_next_day or clock < self.end):
            return day
        return day - timedelta(days=1) if ends_next_day and clock < self.end else None

    @property
    def minutes(self) -> int:
        start, end = (int(clock[:2]) * 60 + int(clock[3:]) for clock in (self.start, self.end))
        return (end - start) % 1440 or 1440


class Rule(Hours, kw_only=True):
    """An alçada. What it leaves out, it does not choose by or limit."""

    name: Name
    institution: Ispb | None = None
    kind: Literal["payment", "return"] | None = None
    user: Name | None = None
    group: Name | None = None
    client: Name | None = None
    days: Literal["every", "business", "other"] = "every"
    minimum_cents: Cents = 0
    maximum_cents: Cents | None = None
    daily_cents: Cents | None = None
    # The extended limits, which stand in for the two above on business days.
    business_day_maximum_cents: Cents | None = None
    business_day_daily_cents: Cents | None = None
    approvals: Annotated[int, Meta(ge=0, le=20)] = 0


class Regulatory(Written, kw_only=True):
    """BCB's limits on customers, with BCB's figures as defaults. They are known at second hand."""

    enabled: bool = True
    night_start: Clock = "20:00"
    late_night_start: Clock = "22:00"
    night_end: Clock = "06:00"
    night_cents: Cents = 1_000_00
    company_daily_cents: Cents | None = None
    automatic_daily_cents: Cents | None = None
    device_payment_cents: Cents = 200_00
    device_daily_cents: Cents = 1_000_00
    cash_day_cents: Cents = 3_000_00
    cash_night_cents: Cents = 1_000_00
    # An unauthorised payment institution, or a participant that connects through an IT provider.
    restricted_institution: bool = False
    restricted_payment_cents: Cents = 15_000_00
    raise_after_hours: Annotated[int, Meta(ge=0, le=48)] = 24
    automatic_raise_after_hours: Annotated[int, Meta(ge=0, le=48)] = 8


class Cap(Written, kw_only=True):
    window_seconds: Annotated[int, Meta(ge=1, le=LONGEST_WINDOW_SECONDS)]
    amount_cents: Cents | None = None
    count: Annotated[int, Meta(ge=0, le=10**12)] | None = None


class Brake(Hours, kw_only=True):
    """On all that leaves the lane. Its hours are the lane's operating hours."""

    caps: Annotated[list[Cap], Meta(max_length=10)] = []
    largest_cents: Cents | None = None


class Controls(Written, kw_only=True, dict=True):
    rules: Annotated[list[Rule], Meta(max_length=1000)] = []
    regulatory: Regulatory | None = None
    brake: Brake | None = None
    hold_minutes: Annotated[int, Meta(ge=1, le=660)] = 480
    # Dates that are not business days for this lane, besides the banks' national holidays.
    holidays: Annotated[list[date], Meta(max_length=1000)] = []

    def __post_init__(self) -> None:
        if len({rule.name for rule in self.rules}) < len(self.rules):
            raise ValueError("Two rules have the same name, and would share one daily limit")

    @property
    def customer_limits(self) -> Regulatory:
        return self.regulatory or _REGULATORY

    @cached_property
    def may_need_approvals(self) -> bool:
        return any(rule.approvals for rule in self.rules)

    @cached_property
    def rule_index(self) -> RuleIndex:
        return RuleIndex(self.rules, self.holidays)

    @property
    def caps(self) -> list[Cap]:
        return self.brake.caps if self.brake else []

    @property
    def bounds_outflow(self) -> bool:
        """Whether the brake limits the money that can leave. A count does only if each payment has a limit too."""
        has_largest = self.brake is not None and self.brake.largest_cents is not None
        return any(cap.amount_cents is not None or (has_largest and cap.count is not None) for cap in self.caps)

    def with_caps_of(self, other: Controls) -> Controls:
        """These controls, with the other's bound on the money that can leave added to their brake."""
        own = self.brake or Brake()
        theirs = other.brake or Brake()
        largest_cents = theirs.largest_cents if own.largest_cents is None else own.largest_cents
        return replace(self, brake=replace(own, caps=own.caps + theirs.caps, largest_cents=largest_cents))

    def mistakes(self, needs_cap: bool) -> Iterator[str]:
        """Why these controls must not be put in force. Decoding does not ask, so that stored ones always open."""
        for rule in self.rules:
            for name in _RULE_CEILINGS:
                ceiling_cents = getattr(rule, name)
                if ceiling_cents is not None and ceiling_cents < rule.minimum_cents:
                    yield f"the rule {rule.name} has `minimum_cents` above its `{name}`"
        if any(cap.amount_cents is None and cap.count is None for cap in self.caps):
            yield "a cap needs `amount_cents`, `count` or both"
        if needs_cap and not self.bounds_outflow:
            yield (
                "nothing bounds what a stolen key can pay: the brake needs a cap with `amount_cents`, "
                "unless the lane's settings have `pay_without_cap = true`"
            )


_REGULATORY = Regulatory()
_RULE_CEILINGS = ("maximum_cents", "daily_cents", "business_day_maximum_cents", "business_day_daily_cents")
