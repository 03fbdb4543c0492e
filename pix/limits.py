"""An account's limits: BCB's, and those that its customer has chosen. No approver lifts either."""

from collections.abc import Iterator
from datetime import timedelta
from hashlib import sha256
from typing import Literal, TypeAlias

from cabine.pix import brasilia
from cabine.pix.alcada import Allowance
from cabine.pix.codes import Rejection
from cabine.pix.controls import Hours, Regulatory
from cabine.pix.facts import Inadmissible, Party, Screening
from cabine.pix.time import HOUR, Instant
from cabine.pix.transfers import Payment, Stored

# `late_night` is not an amount: 1 moves the start of the night to its later time.
Limit: TypeAlias = Literal["daily", "night", "company_daily", "automatic_daily", "late_night"]


class Choice(Stored):
    """A customer's own figure. A raise waits; until then `value` stands, where None is the lane's default."""

    value: int | None
    asked_at: Instant
    raised_to: int | None = None
    raised_at: Instant = 0


class Account(Stored):
    # By counter. Each counter's name ends in the date of its period.
    spent: dict[str, int] = {}
    choices: dict[str, Choice] = {}

    def chosen(self, limit: Limit, regulatory: Regulatory, now: Instant) -> int | None:
        default = {"daily": None, "late_night": 0}.get(limit, getattr(regulatory, f"{limit}_cents", None))
        choice = self.choices.get(limit)
        if choice is None:
            return default
        value = choice.raised_to if choice.raised_to is not None and now >= choice.raised_at else choice.value
        return default if value is None else value

    def choose(self, limit: Limit, value: int, regulatory: Regulatory, asked_at: Instant) -> Instant:
        """Returns when it takes effect. A later request replaces a raise that is waiting, and an older one fails."""
        previous, current = self.choices.get(limit), self.chosen(limit, regulatory, asked_at)
        if previous and previous.asked_at > asked_at:
            raise Inadmissible("not_allowed", "a later request has set this limit already")
        if current is None or value <= current:
            self.choices[limit] = Choice(value, asked_at)
            return asked_at
        hours = regulatory.automatic_raise_after_hours if limit == "automatic_daily" else regulatory.raise_after_hours
        self.choices[limit] = Choice(current, asked_at, value, asked_at + hours * HOUR)
        return asked_at + hours * HOUR

    def add(self, amounts: dict[str, int], sign: int, now: Instant) -> None:
        """Also forgets the periods that are over."""
        for counter, cents in amounts.items():
            self.spent[counter] = self.spent.get(counter, 0) + sign * cents
        yesterday = str(brasilia.day_of(now) - timedelta(days=1))
        self.spent = {
            counter: cents for counter, cents in self.spent.items() if cents > 0 and counter[-10:] >= yesterday
        }


def why_ineffective(limit: Limit, value: int, payer: Party, regulatory: Regulatory) -> str | None:
    """Why a customer's own limit would have no effect, or None if it would."""
    if not regulatory.enabled:
        return "customers' limits are off in this lane, whose controls have `regulatory.enabled = false`"
    if limit == "night" and len(payer.document) != 11:
        return "the night limit is for people, and this account is a company's"
    if limit == "late_night" and value > 1:
        return "the value of late_night is 1 or 0"
    return None


def account_key(payer: Party) -> str:
    """The same for every spelling: with or without leading zeros, and with a check digit X or 0."""
    account = payer.account.upper().lstrip("0")
    account = account[:-1] + "0" if account.endswith("X") else account
    spelt = f"{payer.document.upper()} {payer.ispb} {(payer.branch or '').lstrip('0')} {account}"
    return sha256(spelt.encode()).hexdigest()[:24]


def allowances(
    order: Screening, account: Account, regulatory: Regulatory, *, leaves_at: Instant, asked_at: Instant
) -> Iterator[Allowance]:
    """Each cumulative limit that the order counts against. A return counts against none.

    The two instants differ only for a scheduled order, where `asked_at` is when it was scheduled.
    """
    payment, context = order.transfer, order.context
    if not regulatory.enabled or not isinstance(payment, Payment):
        return
    day = brasilia.day_of(leaves_at)
    cash_cents = payment.cash_cents or 0
    late = account.chosen("late_night", regulatory, leaves_at)
    night_hours = Hours(start=regulatory.late_night_start if late else regulatory.night_start, end=regulatory.night_end)
    night = night_hours.day_of(leaves_at)

    def chosen(limit: Limit, period: object) -> Allowance:
        limit_cents = account.chosen(limit, regulatory, leaves_at)
        return Allowance(f"{limit} {period}", limit_cents, payment.amount_cents - cash_cents)

    if context.unregistered_device:
        yield Allowance(f"device_daily {day}", regulatory.device_daily_cents, payment.amount_cents)
    if cash_cents and night:
        yield Allowance(f"cash_night {night}", regulatory.cash_night_cents, cash_cents)
    elif cash_cents:
        yield Allowance(f"cash_day {day}", regulatory.cash_day_cents, cash_cents)
    if payment.initiation_form == "AUTO":
        yield chosen("automatic_daily", day)
        return
    yield chosen("daily", day)
    if len(payment.receiver_document) == 14:
        yield chosen("company_daily", day)
    between_people = len(payment.payer_document) == 11 and len(payment.receiver_document) != 14
    exempt = context.exempt_from_night_limit or payment.payer_document == payment.receiver_document
    # A scheduled payment counts only if it was also scheduled in that night.
    if between_people and not exempt and night and night_hours.day_of(asked_at) == night:
        yield chosen("night", night)


def breach(order: Screening, counted: list[Allowance], account: Account, regulatory: Regulatory) -> Rejection | None:
    def over(name: str, left_cents: int) -> Rejection:
        return Rejection("cabine", "limit", "AM02", f"the {name} limit leaves {max(0, left_cents)} centavos")

    if regulatory.enabled and isinstance(order.transfer, Payment):
        for name, applies, most_cents in (
            ("device_payment", order.context.unregistered_device, regulatory.device_payment_cents),
            ("restricted_payment", regulatory.restricted_institution, regulatory.restricted_payment_cents),
        ):
            if applies and order.transfer.amount_cents > most_cents:
                return over(name, most_cents)
    for counter, limit_cents, amount_cents in counted:
        spent_cents = account.spent.get(counter, 0)
        if amount_cents and limit_cents is not None and spent_cents + amount_cents > limit_cents:
            return over(counter.partition(" ")[0], limit_cents - spent_cents)
    return None
