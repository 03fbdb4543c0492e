"""What the stages do with a lost site's state. The drill `lose-site` runs the whole procedure."""

import pytest

from cabine.agents.contracts import keys, topics
from cabine.agents.contracts.actions import ConfirmPosition, DropRestored, FundParticipant, Resume, Stop
from cabine.agents.contracts.records import RestoredTreasury, StatementChecked
from cabine.pix.brake import LaneState
from cabine.pix.facts import Imported
from cabine.pix.participants import Position
from cabine.pix.restored import RestoredOrder
from cabine.pix.time import DAY, HOUR, SECOND
from cabine.pix.transfers import Context, key_of
from tests.harness import INDIRECT, MemoryLane

KEY = keys.order_key("core", "a")
SECONDARY = {"has_secondary": True}


class Sites:
    """An order that was scheduled at the first site for an hour later, and that the second has restored."""

    def __init__(self, **batch):
        first = MemoryLane(policy=SECONDARY)
        self.payment = first.payment(priority="PAGAGD")
        self.context = Context(send_at=first.now + HOUR, **batch)
        self.name = first.order("a", self.payment, context=self.context)
        if batch:
            first.order("b", self.payment, context=self.context)
        self.operation = first.row("operations", self.name)
        assert self.operation.status == "scheduled"
        self.record = RestoredOrder.of(self.operation, first.row("orders", KEY).body_digest)
        self.second = MemoryLane(2, policy=SECONDARY)
        self.give(self.record)

    def give(self, record, key=KEY):
        self.second.publish(topics.general, key, record)
        self.second.settle()

    def send_again(self):
        self.second.order("a", self.payment, context=self.context)

    def paid(self):
        return [each.end_to_end_id for body in self.second.bodies("pacs.008") for each in body.transactions]


@pytest.mark.parametrize("done", [lambda sites: None, Sites.send_again, lambda sites: sites.give(StatementChecked())])
def test_an_order_neither_leaves_nor_expires_without_both_the_statement_and_the_core(done):
    sites = Sites()
    done(sites)
    sites.second.advance(3 * DAY)
    assert sites.second.read("events") == []
    assert list(sites.second.views("restored")) == [sites.name]
    assert set(sites.second.alerts()) == {"restored_order_waiting"}


def test_with_both_it_leaves_on_its_date_under_its_id_and_once():
    sites = Sites()
    sites.send_again()
    sites.give(StatementChecked())
    sites.give(sites.record)
    sites.send_again()
    assert sites.paid() == []
    sites.second.advance(HOUR + 2 * SECOND)
    assert sites.paid() == [sites.name]
    assert sites.second.views("restored") == {}


def test_a_scheduled_batch_does_not_wait_for_a_member_that_has_been_cancelled():
    sites = Sites(batch_id="payroll", batch_size=2)
    sites.give(StatementChecked())
    sites.send_again()
    sites.second.advance(HOUR + 2 * SECOND)
    assert sites.paid() == [sites.name]


def test_one_that_the_lane_has_as_an_orphan_is_parked_to_be_attached():
    sites = Sites()
    sites.second.entry(sites.name, sites.payment.amount_cents, "DBIT", "BOOK")
    sites.give(StatementChecked(is_orphan=True))
    sites.second.advance(2 * HOUR)
    assert sites.second.causes() == ["matches_orphan"]
    assert sites.paid() == []


def test_it_waits_out_a_stop_instead_of_being_rejected_by_it():
    sites = Sites()
    sites.second.command(Stop("restored"))
    sites.give(StatementChecked())
    sites.send_again()
    sites.second.advance(2 * HOUR)
    sites.second.by_two(Resume("checked"))
    sites.second.advance(10 * SECOND)
    assert sites.paid() == [sites.name]


def test_another_body_under_its_id_confirms_nothing():
    sites = Sites()
    sites.give(StatementChecked())
    sites.second.order("a")
    assert sites.second.causes() == ["order_id_reused"]
    assert sites.second.views("restored")[sites.name]["waits_for"] == "core"


def test_one_that_turns_out_to_have_been_paid_is_never_sent():
    sites = Sites()
    transfer = sites.operation.transfer
    sites.send_again()
    sites.give(
        Imported(transfer, "outgoing", "settled", sites.second.now, order=sites.operation.order), key_of(transfer)
    )
    sites.give(StatementChecked())
    sites.second.advance(2 * HOUR)
    assert sites.paid() == []
    assert sites.second.views("restored") == {}


def test_operators_can_drop_one_only_once_it_is_known_to_be_unpaid():
    sites = Sites()
    drop = DropRestored("core", "a", "cancelled")
    assert sites.second.command(drop)["state"] == "refused"
    sites.give(StatementChecked())
    assert sites.second.command(drop)["state"] == "done"
    assert [(each["operation_id"], each["cause"]) for each in sites.second.read("rejected")] == [
        (sites.name, "cancelled")
    ]


def test_restoring_the_same_mirror_again_undoes_nothing():
    lane = MemoryLane(2)
    record = RestoredTreasury("mirror", LaneState(), None, participants={}, positions={INDIRECT: Position(500)})
    lane.publish(topics.general, keys.TREASURY, record)
    lane.settle()
    assert INDIRECT in lane.by_two(Resume("too soon"))["reason"]
    lane.by_two(FundParticipant(INDIRECT, 100, withdrawal=True))
    assert lane.by_two(ConfirmPosition(INDIRECT))["balance_cents"] == 400
    assert lane.by_two(Resume("checked"))["state"] == "done"
    lane.publish(topics.general, keys.TREASURY, record)
    lane.settle()
    assert lane.views("lane")["state"]["state"] == "running"
    assert [each["balance_cents"] for each in lane.read("positions")] == [500, 400]
