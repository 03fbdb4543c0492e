"""What an import does to a lane."""

from datetime import datetime
from pathlib import Path

import pytest
from msgspec.structs import replace

from agents import topics
from cabine import moving_in
from cabine.errors import UserError
from pix.controls import Controls, Rule
from pix.facts import Imported
from pix.time import SECOND, from_datetime
from pix.transfers import Return, key_of
from tests.harness import ISPB, MemoryLane

EXAMPLE = Path("examples/import.csv")
NOW = from_datetime(datetime.fromisoformat("2027-01-05T12:00:00-03:00"))


def load(lane, facts):
    for fact in facts:
        lane.publish(topics.general, key_of(fact.transfer), fact)
    lane.settle()


@pytest.mark.parametrize("partitions", [1, 4])
def test_imported_operations_can_be_returned_and_are_never_paid_again(partitions):
    lane, facts = MemoryLane(partitions, start=NOW), moving_in.read(EXAMPLE, [ISPB], NOW)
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


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("incoming", "outgoing", "row 2: payer_ispb is not one for which this lane settles"),
        ("rejected", "failed", "row 4: status must be"),
        ("2026-12-15T10:00:00-03:00", "15/12/2026", "row 2: created_at"),
        ("2026-12-17T", "2026-07-17T", "row 4: created_at is in the future, or older"),
        ("D99999010", "E99999010", "row 3: operation_id"),
        ("00012345,99999010", "00012345,9999901", "row 2: receiver_ispb"),
    ],
)
def test_a_bad_row_stops_the_whole_file(tmp_path, old, new, message):
    (path := tmp_path / "import.csv").write_text(EXAMPLE.read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        moving_in.read(path, [ISPB], NOW)
