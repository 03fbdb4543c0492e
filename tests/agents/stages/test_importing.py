"""What an import does to a lane."""

from datetime import datetime
from pathlib import Path

import openpyxl
import pytest
from msgspec.structs import replace

from cabine.agents.contracts import topics
from cabine.errors import UserError
from cabine.pix.controls import Controls, Rule
from cabine.pix.facts import Imported
from cabine.pix.time import SECOND, from_datetime
from cabine.pix.transfers import Return, key_of
from cabine.tools import importer
from tests.harness import ISPB, MemoryLane

EXAMPLE = Path("examples/import.csv")
NOW = from_datetime(datetime.fromisoformat("2027-01-05T12:00:00-03:00"))


def load(lane, facts):
    for fact in facts:
        lane.publish(topics.general, key_of(fact.transfer), fact)
    lane.settle()


@pytest.mark.parametrize("partitions", [1, 4])
def test_imported_operations_can_be_returned_and_are_never_paid_again(partitions):
    lane, facts = MemoryLane(partitions, start=NOW), importer.read(EXAMPLE, [ISPB], NOW)
    load(lane, facts)
    events = lane.read("events")
    load(lane, facts)
    assert (lane.read("events"), lane.outcomes(), lane.sent("pacs"), lane.alerts()) == (events, [], [], [])

    credit = facts[0].transfer.end_to_end_id
    lane.order("too much", Return(100_01, credit))
    lane.order("the rest", Return(100_00, credit))
    lane.order("old-2")
    assert (lane.outcomes(), len(lane.sent("pacs")), lane.causes()) == ([("rejected", "AM09")], 1, ["order_id_reused"])


def test_todays_limits_start_from_what_was_spent_and_an_open_operation_is_asked_about():
    lane = MemoryLane(3, start=NOW, controls=Controls(rules=[Rule(name="day", daily_cents=100_00)]))
    payment = lane.payment(amount_cents=70_00)
    earlier = replace(payment, end_to_end_id=lane.mint("E", ISPB), payer_ispb=ISPB, accepted_at=NOW - 120 * SECOND)
    load(lane, [Imported(earlier, "outgoing", None, earlier.accepted_at)] * 2)
    lane.order("over", replace(payment, amount_cents=30_01))
    lane.order("within", replace(payment, amount_cents=30_00))
    assert [each["order_id"] for each in lane.read("rejected")] == ["over"]
    lane.advance(3000 * SECOND)
    assert earlier.end_to_end_id in [body.operation_id for body in lane.bodies("camt.060")]
    lane.status(earlier.end_to_end_id, "ACSC")
    assert lane.outcomes(operation_id=earlier.end_to_end_id) == [("settled", None)]


def edited(folder, *changes):
    text = EXAMPLE.read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (folder / "import.csv").write_text(text)
    return folder / "import.csv"


@pytest.mark.parametrize("time", ["15/12/2026 10:00", "15/12/2026 10:00:00.000", "15/12/2026 13:00:00 +00:00"])
def test_dates_may_come_day_first(tmp_path, time):
    path = edited(tmp_path, ("2026-12-15T10:00:00-03:00", time), (",2026-12-16,", ",16/12/2026,"))
    assert importer.read(path, [ISPB], NOW) == importer.read(EXAMPLE, [ISPB], NOW)


@pytest.mark.parametrize(
    ("created_at", "accounting_date"), [("11/12/2026 10:00", ""), ("2026-11-12T10:00:00-03:00", "11/12/2026")]
)
def test_a_date_that_its_id_shows_to_be_month_first_is_refused(tmp_path, created_at, accounting_date):
    dates = ("2026-12-15T10:00:00-03:00,2026-12-15", f"{created_at},{accounting_date}")
    with pytest.raises(UserError, match=r"row 2: .* month first"):
        importer.read(edited(tmp_path, ("20261215", "20261112"), dates), [ISPB], NOW)


def test_a_workbooks_dates_are_brasilias_and_its_numbers_are_ids_as_in_an_order_file(tmp_path):
    sheet = openpyxl.Workbook().active
    for line in EXAMPLE.read_text().splitlines():
        sheet.append(line.split(","))
    sheet["D2"] = datetime.fromisoformat("2026-12-15T10:00")
    sheet["E2"] = datetime.fromisoformat("2026-12-15").date()
    sheet["G3"] = 1
    sheet.parent.save(tmp_path / "import.xlsx")
    expected = importer.read(edited(tmp_path, ("old-1", "1")), [ISPB], NOW)
    assert importer.read(tmp_path / "import.xlsx", [ISPB], NOW) == expected


def test_what_was_sent_is_imported_though_we_would_not_send_it(tmp_path):
    keys = (("return_reason\n", "return_reason,pix_key\n"), (",,\n", ",,,not a key!!\n"), ("MD06\n", "MD06,\n"))
    payment = importer.read(edited(tmp_path, *keys, ("00000000191", "0" * 11)), [ISPB], NOW)[0].transfer
    assert (payment.pix_key, payment.payer_document) == ("not a key!!", "0" * 11)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("incoming", "outgoing", "row 2: payer_ispb is not one for which this lane settles"),
        ("rejected", "failed", "row 4: status must be"),
        ("2026-12-15T10:00:00-03:00", "15/12/2026", "row 2: created_at"),
        ("2026-12-15T10:00:00-03:00", "12/15/2026 10:00", "row 2: created_at"),
        ("2026-12-15T10:00:00-03:00", "2026-12-15 10:00", "row 2: created_at"),
        (",2026-12-15,", ",12/15/2026,", "row 2: accounting_date"),
        (",2026-12-15,", ",#N/D,", "row 2: accounting_date"),
        ("2026-12-17T", "2026-07-17T", "row 4: created_at is in the future, or older"),
        ("D99999010", "E99999010", "row 3: operation_id"),
        ("00012345,99999010", "00012345,9999901", "row 2: receiver_ispb"),
    ],
)
def test_a_bad_row_stops_the_whole_file(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        importer.read(edited(tmp_path, (old, new)), [ISPB], NOW)
