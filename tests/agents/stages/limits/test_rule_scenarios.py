"""Limits and rules, as tables. Each row is an order at a time in Brasília, and what must become of it.

`passes` reaches the outbox, `held` waits for approvers, and any other word is the cause of a rejection. `fails N` has
the SPI reject the order of row N.
"""

from datetime import datetime

import msgspec
import pytest

from cabine.agents.contracts.actions import FundParticipant, RemainingLimits, SetCustomerLimit
from cabine.pix import brasilia, money
from cabine.pix.controls import Controls
from cabine.pix.time import from_datetime
from cabine.pix.transfers import Context
from tests.harness import INDIRECT, MemoryLane

ACCOUNT = {"payer_document": "00000000191", "payer_branch": "0001", "payer_account": "001230"}
CASH = {"purpose": "OTHR", "cash_agent_type": "AGTEC", "cash_facilitator_ispb": "99999004"}
WORDS = {
    "to-person": {"receiver_document": "12345678909"},
    "to-self": {"receiver_document": "00000000191"},
    "to-company": {},
    "from-company": {"payer_document": "11222333000181"},
    "other-account": {"payer_account": "9"},
    "respelt": {"payer_branch": "1", "payer_account": "123X"},
    "indirect": {"payer_ispb": INDIRECT},
    "automatic": {"initiation_form": "AUTO", "transaction_id": "a" * 30},
}
CONTEXTS = {
    "new-device": {"unregistered_device": True},
    "sole-proprietor": {"exempt_from_night_limit": True},
    "treasurer": {"user": " Treasurer"},
    "teller": {"user": "someone", "groups": ["staff", "tellers"]},
}

NIGHT = """
    2027-01-05 19:59   5000.00  to-person                  passes
    2027-01-05 20:00    600.00  to-person                  passes
    2027-01-05 23:59    400.01  to-person                  limit
    2027-01-05 23:59    300.00  to-person respelt          passes
    2027-01-06 00:00    100.01  to-person                  limit
    2027-01-06 00:01   9000.00  to-company                 passes
    2027-01-06 00:01   9000.00  to-self                    passes
    2027-01-06 00:01   9000.00  to-person from-company     passes
    2027-01-06 00:01   9000.00  to-person sole-proprietor  passes
    2027-01-06 00:01   1000.00  to-person other-account    passes
    2027-01-06 05:59    100.00  to-person                  passes
    2027-01-06 05:59      0.01  to-person                  limit
    2027-01-06 06:00   5000.00  to-person                  passes
    2027-01-06 20:00   1000.00  to-person                  passes
"""

GIVEN_BACK = """
    2027-01-05 23:59   1000.00  teller                     passes
    2027-01-06 00:00    700.00  teller                     passes
    2027-01-06 00:01   fails 1
    2027-01-06 00:01    300.01  teller                     rule
    2027-01-06 00:02   fails 2
    2027-01-06 00:02   fails 2
    2027-01-06 00:03   1000.00  teller                     passes
    2027-01-06 00:03      0.01  teller                     rule
"""

NIGHT_GIVEN_BACK = """
    2027-01-05 23:59   1000.00  to-person                  passes
    2027-01-06 00:01   fails 1
    2027-01-06 00:02   1000.00  to-person                  passes
    2027-01-06 00:03      0.01  to-person                  limit
"""

PRODUCTS = """
    2027-01-05 10:00    200.01  new-device                 limit
    2027-01-05 10:00    200.00  new-device                 passes
    2027-01-05 10:00    200.00  new-device                 passes
    2027-01-05 10:00    200.00  new-device                 passes
    2027-01-05 10:00    200.00  new-device                 passes
    2027-01-05 10:00    200.00  new-device                 passes
    2027-01-05 10:00      0.01  new-device                 limit
    2027-01-05 11:00   3000.00  cash                       passes
    2027-01-05 19:59      0.01  cash                       limit
    2027-01-05 20:00   1000.00  cash                       passes
    2027-01-05 20:00   1000.00  to-person                  passes
    2027-01-05 20:00   5000.00  to-person automatic        passes
    2027-01-06 05:59      0.01  cash                       limit
    2027-01-06 10:00  15000.00  to-company                 passes
    2027-01-06 10:00  15000.01  to-company                 limit
"""

CUSTOMER = """
    2027-01-05 10:00   sets daily 50000
    2027-01-05 10:00    500.01  to-company                 limit
    2027-01-05 10:00   sets daily 900000
    2027-01-05 20:30   sets night 200000
    2027-01-05 20:30   sets late_night 1
    2027-01-06 09:59    500.01  to-company                 limit
    2027-01-06 10:00    500.01  to-company                 passes
    2027-01-06 20:29   1000.01  to-person                  limit
    2027-01-06 21:59   3000.00  to-person                  passes
    2027-01-06 22:00   2000.00  to-person                  passes
    2027-01-06 22:00      0.01  to-person                  limit
    2027-01-06 22:01   sets automatic_daily 100
    2027-01-06 22:02   sets automatic_daily 200
    2027-01-07 06:01      2.00  automatic                  limit
    2027-01-07 06:02      2.00  automatic                  passes
"""

# 8 and 9 February 2027 are Carnival, and 27 May is Corpus Christi.
CALENDAR = """
    2027-02-05 12:00   5000.00  -                          passes
    2027-02-05 12:00   5000.01  -                          held
    2027-02-05 12:00      0.99  -                          held
    2027-02-06 12:00   1000.01  -                          held
    2027-02-08 12:00   1000.01  -                          held
    2027-02-09 12:00   1000.01  -                          held
    2027-02-10 12:00   5000.00  -                          passes
    2027-05-27 12:00   1000.01  -                          held
    2027-05-28 21:59    600.00  -                          passes
    2027-05-28 22:00    500.00  -                          passes
    2027-05-29 05:59      0.01  -                          rule
    2027-05-29 22:00    600.00  -                          passes
"""

OVERLAP = """
    2027-01-05 12:00    100.01  -                          rule
    2027-01-05 12:00    200.00  indirect                   passes
    2027-01-05 12:00    300.00  indirect teller            passes
    2027-01-05 12:00    300.01  teller                     rule
    2027-01-05 12:00    400.00  indirect treasurer         passes
"""

BRAKE = """
    2027-01-05 07:59      1.00  -                          brake
    2027-01-05 08:00   5000.01  -                          brake
    2027-01-05 08:00   5000.00  -                          passes
    2027-01-05 08:30   5000.00  -                          passes
    2027-01-05 08:40   fails 4
    2027-01-05 08:59   5000.00  -                          passes
    2027-01-05 09:01   5000.00  -                          passes
    2027-01-05 09:02      0.01  -                          stopped
    2027-01-05 12:00      0.01  -                          stopped
"""

SCENARIOS = {
    "the night limit": ({}, NIGHT),
    "no approver lifts the night limit": (
        {"rules": [{"name": "all", "maximum_cents": 1, "approvals": 1}]},
        "2027-01-05 21:00 1000.01 to-person limit\n2027-01-05 21:00 1000.00 to-person held",
    ),
    "a release after midnight": ({"rules": [{"name": "day", "group": "tellers", "daily_cents": 1000_00}]}, GIVEN_BACK),
    "a release in the same night": ({}, NIGHT_GIVEN_BACK),
    "devices, cash and a restricted institution": ({"regulatory": {"restricted_institution": True}}, PRODUCTS),
    "a customer's own limits": ({}, CUSTOMER),
    "holidays, and a window that crosses midnight": (
        {
            "rules": [
                {
                    "name": "usual",
                    "minimum_cents": 100,
                    "maximum_cents": 1000_00,
                    "business_day_maximum_cents": 5000_00,
                    "approvals": 1,
                },
                {"name": "after work", "days": "business", "start": "22:00", "end": "06:00", "daily_cents": 500_00},
            ]
        },
        CALENDAR,
    ),
    "the most particular rule wins": (
        {
            "rules": [
                {"name": "everyone", "maximum_cents": 100_00},
                {"name": "listed later", "maximum_cents": 900_00},
                {"name": "returns", "kind": "return", "maximum_cents": 0},
                {"name": "another system", "client": "other", "maximum_cents": 0},
                {"name": "institution", "institution": INDIRECT, "maximum_cents": 200_00},
                {"name": "group", "group": "tellers", "maximum_cents": 300_00},
                {"name": "user", "user": "treasurer", "maximum_cents": 400_00},
            ]
        },
        OVERLAP,
    ),
    "the brake": (
        {
            "brake": {
                "start": "08:00",
                "end": "18:00",
                "largest_cents": 5000_00,
                "caps": [{"window_seconds": 3600, "amount_cents": 10_000_00}],
            }
        },
        BRAKE,
    ),
}


def instant(day, clock):
    return from_datetime(datetime.fromisoformat(f"{day} {clock}").replace(tzinfo=brasilia.ZONE))


@pytest.mark.parametrize("zone", ["America/Sao_Paulo", "Asia/Tokyo"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name, zone, time_zone):
    time_zone(zone)
    controls, table = SCENARIOS[name]
    rows = [line.split() for line in table.strip().splitlines()]
    lane = MemoryLane(
        3, start=instant(*rows[0][:2]), controls=msgspec.convert(controls, Controls), stuck_after_ms=10**12
    )
    lane.by_two(FundParticipant(INDIRECT, 1_000_000_00))
    names = {}
    for number, (day, clock, first, *words) in enumerate(rows, 1):
        lane.advance(instant(day, clock) - lane.now)
        if first == "fails":
            lane.status(names[int(words[0])], "RJCT", "AB03")
        elif first == "sets":
            lane.command(SetCustomerLimit(limit=words[0], value=int(words[1]), **ACCOUNT))
        else:
            cents, fields, context = money.from_text(first), dict(ACCOUNT), {}
            for word in words[:-1]:
                fields |= CASH | {"cash_cents": cents} if word == "cash" else WORDS.get(word, {})
                context |= CONTEXTS.get(word, {})
            if fields.get("initiation_form") == "AUTO":
                fields["end_to_end_id"] = lane.mint("E")
            names[number] = lane.order(
                str(number), lane.payment(amount_cents=cents, **fields), context=Context(**context)
            )
            last = lane.read("events", order_id=str(number))[-1]
            assert (last["cause"] or last["status"].replace("queued", "passes")) == words[-1], f"row {number}"


def test_what_remains_can_be_looked_up():
    controls = msgspec.convert({"rules": [{"name": "day", "daily_cents": 5000_00}]}, Controls)
    lane = MemoryLane(3, start=instant("2027-01-05", "21:00"), controls=controls)
    lane.order("a", lane.payment(amount_cents=300_00, **ACCOUNT | WORDS["to-person"]))
    left = lane.command(RemainingLimits(**ACCOUNT | WORDS["respelt"]))["remaining_cents"]
    assert left == {"rule day": 4700_00, "night": 700_00, "device_daily": 1000_00, "cash_night": 1000_00}
