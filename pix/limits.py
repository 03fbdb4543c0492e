"""An account's limits: BCB's, and those that its customer has chosen. No approver lifts either."""

from collections.abc import Iterator
from datetime import date, timedelta
from hashlib import sha256
from typing import Literal

from cabine.pix import alcada, brasilia
from cabine.pix.alcada import Allowance, LimitPeriod
from cabine.pix.codes import Rejection
from cabine.pix.controls import Controls, Hours, Regulatory
from cabine.pix.documents import CNPJ_LENGTH, CPF_LENGTH
from cabine.pix.facts import Inadmissible, Party, Screening
from cabine.pix.time import DAY, HOUR, Instant
from cabine.pix.transfers import Context, Payment, Stored

# `late_night` is not an amount: 1 moves the start of the night to its later time.
type Limit = Literal["daily", "night", "company_daily", "automatic_daily", "late_night"]


class Choice(Stored):
    """A customer's own figure. A raise waits; until then `value` stands, where None is the lane's default."""

    value: int | None
    asked_at: Instant
    raised_to: int | None = None
    raised_at: Instant = 0


class Account(Stored):
    """What a payer's account has spent lately, and the limits that its customer has chosen."""

    # Centavos, by the text of a `LimitPeriod`.
    spent: dict[str, int] = {}
    choices: dict[str, Choice] = {}

    def chosen(self, limit: Limit, regulatory: Regulatory, now: Instant) -> int | None:
        """The limit in force: the customer's own figure, or else the lane's default. None is no limit."""
        default = {"daily": None, "late_night": 0}.get(limit, getattr(regulatory, f"{limit}_cents", None))
        choice = self.choices.get(limit)
        if choice is None:
            return default
        value = choice.raised_to if choice.raised_to is not None and now >= choice.raised_at else choice.value
        return default if value is None else value

    def choose(self, limit: Limit, value: int, regulatory: Regulatory, asked_at: Instant) -> Instant:
        """Sets a customer's own limit, and returns when it takes effect: a cut at once, and a raise after a wait.

        A later request replaces a raise that is waiting, and an older one fails.
        """
        previous = self.choices.get(limit)
        current = self.chosen(limit, regulatory, asked_at)
        if previous and previous.asked_at > asked_at:
            raise Inadmissible("not_allowed", "a later request has set this limit already")
        if current is None or value <= current:
            self.choices[limit] = Choice(value, asked_at)
            return asked_at
        hours = regulatory.automatic_raise_after_hours if limit == "automatic_daily" else regulatory.raise_after_hours
        raised_at = asked_at + hours * HOUR
        self.choices[limit] = Choice(value=current, asked_at=asked_at, raised_to=value, raised_at=raised_at)
        return raised_at

    def add(self, amounts: dict[str, int], sign: int, now: Instant) -> None:
        """Charges the amounts, or gives them back if `sign` is -1. Also forgets the periods that are over."""
        for counter, cents in amounts.items():
            self.spent[counter] = self.spent.get(counter, 0) + sign * cents
        yesterday = brasilia.day_of(now) - timedelta(days=1)
        self.spent = {
            counter: cents
            for counter, cents in self.spent.items()
            if cents > 0 and LimitPeriod.parse(counter).day >= yesterday
        }

    def expires_at(self) -> Instant | None:
        """When it may be forgotten: two days after its last period began, and never if it has chosen limits."""
        if self.choices:
            return None
        last_day = max((LimitPeriod.parse(counter).day for counter in self.spent), default=None)
        return brasilia.midnight(last_day) + 2 * DAY if last_day else 0


def why_ineffective(limit: Limit, value: int, payer: Party, regulatory: Regulatory) -> str | None:
    """Why a customer's own limit would have no effect, or None if it would."""
    if not regulatory.enabled:
        return "customers' limits are off in this lane, whose controls have `regulatory.enabled = false`"
    if limit == "night" and len(payer.document) != CPF_LENGTH:
        return "the night limit is for people, and this account is a company's"
    if limit == "late_night" and value > 1:
        return "the value of late_night is 1 or 0"
    return None


def account_key(payer: Party) -> str:
    """An account's key. It is the same with or without leading zeros, and with a check digit of X or 0."""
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
    payment = order.transfer
    context = order.context
    if not regulatory.enabled or not isinstance(payment, Payment):
        return
    day = brasilia.day_of(leaves_at)
    cash_cents = payment.cash_cents or 0
    starts_late = account.chosen("late_night", regulatory, leaves_at)
    night_start = regulatory.late_night_start if starts_late else regulatory.night_start
    night_hours = Hours(start=night_start, end=regulatory.night_end)
    # The day on which this night began, or None by day.
    night = night_hours.day_of(leaves_at)

    def chosen(limit: Limit, period: date) -> Allowance:
        limit_cents = account.chosen(limit, regulatory, leaves_at)
        return Allowance(str(LimitPeriod(limit, period)), limit_cents, payment.amount_cents - cash_cents)

    if context.unregistered_device:
        yield Allowance(str(LimitPeriod("device_daily", day)), regulatory.device_daily_cents, payment.amount_cents)
    if cash_cents and night:
        yield Allowance(str(LimitPeriod("cash_night", night)), regulatory.cash_night_cents, cash_cents)
    elif cash_cents:
        yield Allowance(str(LimitPeriod("cash_day", day)), regulatory.cash_day_cents, cash_cents)
    if payment.initiation_form == "AUTO":
        yield chosen("automatic_daily", day)
        return
    yield chosen("daily", day)
    to_a_company = len(payment.receiver_document) == CNPJ_LENGTH
    if to_a_company:
        yield chosen("company_daily", day)
    between_people = len(payment.payer_document) == CPF_LENGTH and not to_a_company
    exempt = context.exempt_from_night_limit or payment.payer_document == payment.receiver_document
    # A scheduled payment counts only if it was also scheduled in that night.
    if between_people and not exempt and night and night_hours.day_of(asked_at) == night:
        yield chosen("night", night)


def remaining(account: Account, payer: Party, controls: Controls, now: Instant) -> dict[str, int]:
    """The centavos left of each limit that is set, and that could apply to a payment made now."""
    found = [
        alcada.allowance(rule, amount_cents=0, at=now, holidays=controls.holidays)
        for rule in controls.rules
        if rule.day_of(now)
    ]
    # One payment of each sort finds every limit that could apply.
    for payment in (
        Payment(amount_cents=1, payer_document=payer.document),
        Payment(amount_cents=1, payer_document=payer.document, receiver_document="0" * CNPJ_LENGTH),
        Payment(amount_cents=1, payer_document=payer.document, initiation_form="AUTO"),
        Payment(amount_cents=1, payer_document=payer.document, cash_cents=1),
    ):
        order = Screening(
            operation_key="",
            transfer=payment,
            payer=payer,
            receiver=payer,
            client_id="",
            context=Context(unregistered_device=True),
            deadline_at=0,
        )
        found += allowances(order, account, controls.customer_limits, leaves_at=now, asked_at=now)
    return {
        LimitPeriod.parse(counter).limit: max(0, limit_cents - account.spent.get(counter, 0))
        for counter, limit_cents, _ in found
        if limit_cents is not None
    }


def breach(order: Screening, counted: list[Allowance], account: Account, regulatory: Regulatory) -> Rejection | None:
    """The rejection for the first limit that the order would exceed, if any."""

    def over(name: str, left_cents: int) -> Rejection:
        return Rejection(
            by="cabine", cause="limit", code="AM02", detail=f"the {name} limit leaves {max(0, left_cents)} centavos"
        )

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
            return over(LimitPeriod.parse(counter).limit, limit_cents - spent_cents)
    return None
