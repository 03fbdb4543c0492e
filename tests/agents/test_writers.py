"""What a role that has no root key can seal. The drill `forged-order` tries the same on a real Kafka."""

from dataclasses import replace

import pytest

from cabine.agents.contracts import topics, writers
from cabine.agents.contracts.actions import Dismiss, Redrive
from cabine.agents.contracts.keys import id_entropy, order_digest
from cabine.pix.facts import CreditChecked, Ordered, OrderReference, Screened
from cabine.streams import parking
from cabine.streams.lane import Refused
from cabine.streams.seal import LANE, BrokenSeal, RoleSeals, Seals, UnknownKey
from cabine.streams.topic import Record
from tests.harness import ISPB, KEY, MemoryLane


def as_role(lane, role):
    return replace(lane.lane, seals=RoleSeals(writers.keys_of(role, lane.lane), "1", role))


def record_of(output):
    return Record(output.partition, 0, output.key, output.value, output.headers)


def theft(lane):
    name = lane.mint("E", ISPB)
    payment = lane.payment(end_to_end_id=name, payer_ispb=ISPB, accepted_at=lane.now)
    return topics.operations, name, Ordered(OrderReference("core", "theft", lane.now), payment, name)


def test_the_edges_verdict_counts():
    lane = MemoryLane(checks_credits=True)
    lane.receive(payment := lane.incoming())
    lane.write(as_role(lane, "edges").output(topics.operations, payment.end_to_end_id, CreditChecked(None)))
    lane.settle()
    assert lane.answers() == [("ACSP", None)]


@pytest.mark.parametrize("role", writers.ROLES)
def test_a_role_can_neither_order_nor_approve_on_a_topic_that_it_writes(role):
    lane = MemoryLane()
    forger = as_role(lane, role)
    lane.write(forger.output(*theft(lane)))
    for verdict in (Screened("limits"), Screened("antifraud", approved=True), Screened("antifraud", drawn=True)):
        lane.write(forger.output(topics.operations, "any", verdict))
    lane.settle()
    assert lane.causes() == ["broken_seal"] * 4
    assert lane.sent("pacs.008") == []


@pytest.mark.parametrize("role", writers.ROLES)
def test_a_roles_keys_hold_no_root_and_seal_no_other_topic(role):
    lane = MemoryLane()
    assert KEY not in writers.keys_of(role, lane.lane).values()
    for topic in (topics.intake, topics.commands, topics.settled, topics.limits, topics.payments_outbox):
        with pytest.raises(BrokenSeal, match="no key"):
            as_role(lane, role).output(topic, "any", None)


def test_a_record_that_a_role_has_parked_gains_nothing_by_being_redriven():
    lane = MemoryLane()
    own = as_role(lane, "edges").output(*theft(lane))
    # The edges check what the lane writes to `credit-checks`, and so can seal as the lane there.
    as_the_lane = as_role(lane, "edges").output(topics.credit_checks, *theft(lane)[1:], writer=LANE)
    view = lane.lane.output(topics.views, "any", {})
    for topic, output in ((topics.operations, own), (topics.operations, as_the_lane), (topics.views, view)):
        parked = parking.describe(topic.name, output.topic, record_of(output), Refused("error", "planted"), lane.now)
        assert lane.command(Redrive(parked_id=parked.id), parked=parked)["state"] == "refused"
    assert lane.sent("pacs.008") == []


def test_one_operator_cannot_dismiss_what_nobody_can_read_for_want_of_its_key():
    lane = MemoryLane()
    lane.write(replace(lane.lane, seals=Seals({"2": b"n" * 32}, "2")).output(*theft(lane)))
    lane.settle()
    [parked] = lane.parked()
    dismiss = Dismiss(parked_id=parked.id, reason="noise")
    assert "`2`" in lane.command(dismiss, parked=parked)["reason"]
    assert lane.command(dismiss, parked=parked, proposer="second")["state"] == "done"


def test_a_retired_key_vouches_for_history_and_for_nothing_that_acts():
    lane = MemoryLane()
    name = lane.paid()
    rotated = replace(lane.lane, seals=Seals({"2": b"n" * 32}, "2", retired={"1": KEY}))
    assert rotated.open(topics.settled, lane.log[topics.settled][0])["operation_id"] == name
    for topic in (topics.payments_outbox, topics.inbox):
        with pytest.raises(UnknownKey, match="`1`, which is retired"):
            rotated.open(topic, lane.log[topic][0])


def test_minted_ids_and_digests_are_those_of_the_release_under_any_key_that_is_kept():
    for seals in (Seals({"1": KEY}, "1"), Seals({"2": b"n" * 32}, "2", retired={"1": KEY})):
        assert id_entropy(seals, "core:a", "1").hex()[:24] == "753547d61b0daae39ba3cb56"
        assert order_digest(seals, b"body", "1") == "1:b42134f8b8ab02ef52d4f381"
