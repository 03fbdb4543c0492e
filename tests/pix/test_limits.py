from datetime import date

from cabine.pix import brasilia, limits
from cabine.pix.alcada import LimitPeriod
from cabine.pix.controls import Controls, Regulatory, Rule
from cabine.pix.facts import Party
from cabine.pix.limits import Account
from cabine.pix.time import HOUR

TODAY = date(2027, 1, 5)
NOON = brasilia.midnight(TODAY) + 12 * HOUR
PERSON = Party(ispb="11111111", document="11111111111", branch="0001", account="1")


def test_a_period_is_stored_as_its_limit_and_its_day():
    period = LimitPeriod(limit="rule big payments", day=TODAY)
    assert str(period) == "rule big payments 2027-01-05"
    assert LimitPeriod.parse(str(period)) == period


def test_an_account_expires_two_days_after_its_last_period_unless_it_has_chosen_limits():
    assert Account().expires_at() == 0
    account = Account(spent={"night 2027-01-04": 1, "daily 2027-01-05": 1})
    assert account.expires_at() == brasilia.midnight(date(2027, 1, 7))
    account.choose("daily", 100, Regulatory(), asked_at=NOON)
    assert account.expires_at() is None


def test_what_remains_is_told_for_each_limit_that_is_set_and_applies_now():
    controls = Controls(rules=[Rule(name="by day", start="08:00", end="18:00", daily_cents=500)])
    account = Account(spent={"rule by day 2027-01-05": 700, "device_daily 2027-01-05": 1_00, "night 2027-01-05": 2_00})
    by_day = limits.remaining(account, PERSON, controls, NOON)
    by_night = limits.remaining(account, PERSON, controls, NOON + 9 * HOUR)
    assert by_day == {"rule by day": 0, "device_daily": 999_00, "cash_day": 3_000_00}
    assert by_night == {"device_daily": 999_00, "night": 998_00, "cash_night": 1_000_00}
