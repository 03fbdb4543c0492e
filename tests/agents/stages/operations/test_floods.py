"""Many alerts of one cause, and messages that wait for BCB's certificate."""

import pytest

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import Redrive
from cabine.agents.contracts.records import Raised
from cabine.config import credentials
from cabine.pix.controls import Controls, Rule
from cabine.pix.time import DAY, MINUTE, SECOND
from cabine.spi import signature
from cabine.spi.signature import Signer
from tests.harness import MemoryLane, issued


@pytest.fixture(params=[1, 4], ids=["one partition", "four partitions"])
def partitions(request):
    return request.param


def counts(lane):
    return [each["count"] for each in lane.read("alerts")]


def test_a_flood_is_its_first_alert_and_then_one_with_a_count(partitions):
    lane = MemoryLane(partitions)
    for number in range(200):
        lane.put_on_orders(b"junk %d" % number, [])
    lane.deliver(b"another cause")
    lane.settle()
    assert counts(lane) == [1, 1]
    lane.advance(MINUTE)
    assert counts(lane) == [1, 1, 199]
    assert lane.read("alerts")[-1]["text"].startswith("199 times. The last: A record of orders was parked")
    assert len(lane.parked()) == 201

    lane.advance(10 * MINUTE)
    lane.put_on_orders(b"after it is over", [])
    lane.settle()
    assert counts(lane) == [1, 1, 199, 1]


def test_after_a_flood_of_tasks_each_of_a_trickle_is_raised_at_once():
    lane = MemoryLane(controls=Controls(rules=[Rule(name="all", maximum_cents=0, approvals=1)]))
    for number in range(15):
        lane.order(str(number))
    for number in range(4):
        lane.advance(5 * MINUTE)
        name = lane.order(f"trickle-{number}")
        assert lane.read("alerts")[-1]["subject"] == name
    assert counts(lane) == [1] * 10 + [5] + [1] * 4


def test_an_alert_is_raised_even_if_counting_it_fails():
    lane = MemoryLane()
    handle = lane.processor.handlers[topics.operations]
    lane.processor.handlers[topics.operations] = lambda key, each: 1 / 0 if type(each) is Raised else handle(key, each)
    lane.put_on_orders(b"junk", [])
    lane.settle()
    assert (lane.causes(), lane.alerts()) == (["unauthenticated", "error"], ["parked"])


@pytest.fixture
def rotated(partitions, tmp_path, monkeypatch):
    """A lane whose SPI signs with a certificate that it lacks, and the file of those that it trusts."""
    monkeypatch.setattr(signature, "_RELOAD_EVERY_S", 1e-3)
    issued("SPI").save(tmp_path, "old")
    issued("SPI renewed").save(tmp_path, "new")
    trusted = tmp_path / "old.pem"
    lane = MemoryLane(partitions, setup={"trust": credentials.SpiCertificates([trusted]).trust})
    lane.spi_signer = Signer(*issued("SPI renewed"))
    return lane, trusted


def add_certificate(trusted):
    trusted.write_text(trusted.read_text() + trusted.with_name("new.pem").read_text())


def test_messages_come_back_by_themselves_once_their_certificate_is_added(rotated):
    lane, trusted = rotated
    names = [lane.order(str(number)) for number in range(150)]
    for name in names:
        lane.status(name, "ACSC")
    lane.advance(2 * MINUTE)
    assert (lane.causes(), counts(lane), lane.outcomes()) == (["unknown_certificate"] * 150, [150], [])

    lane.restart()
    add_certificate(trusted)
    lane.advance(MINUTE)
    assert lane.outcomes() == [("settled", None)] * 150
    assert (lane.parked(), counts(lane)) == ([], [150])
    assert not [key for key in lane.rows() if key.startswith((b"certificate:", b"untrusted:"))]


def test_a_redrive_before_then_is_refused_and_doubles_nothing(rotated):
    lane, trusted = rotated
    lane.status(lane.order("1"), "ACSC")
    [parked] = lane.parked()
    assert lane.command(Redrive(parked_id=parked.id), parked=parked)["state"] == "refused"
    add_certificate(trusted)
    lane.advance(MINUTE)
    assert (lane.outcomes(), lane.parked()) == ([("settled", None)], [])


def test_a_broken_file_takes_no_certificate_away(rotated):
    lane, trusted = rotated
    trusted.write_text("half written")
    lane.receive(lane.incoming())
    lane.spi_signer = Signer(*issued("SPI"))
    lane.paid()
    assert lane.outcomes() == [("settled", None)]


def test_if_it_never_comes_they_stay_parked_and_leave_the_tables():
    lane = MemoryLane(retention_ms=DAY)
    lane.spi_signer = Signer(*issued("SPI renewed"))
    lane.receive(lane.incoming())
    lane.advance(DAY + MINUTE + SECOND)
    assert (lane.causes(), lane.rows()) == (["unknown_certificate"], [])
