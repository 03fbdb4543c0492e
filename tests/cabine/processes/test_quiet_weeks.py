"""A whole lane after Kafka's retention has emptied its topics."""

import json
import signal

import pytest
from msgspec.structs import replace

from cabine.agents.contracts import topics
from cabine.config import lanes
from cabine.errors import UserError
from cabine.sandbox.drills.faults import copies_of, produce_all
from cabine.sandbox.servers.children import wait_for
from cabine.sandbox.servers.kafka import Kafka
from cabine.sandbox.system import Options, Sandbox
from cabine.sandbox.traffic import Traffic
from cabine.streams import reading
from cabine.streams.topic import Kind
from cabine.tools.export import Export
from tests.streams.retention import QUICK_RETENTION, expire

INPUTS = [topic for topic in topics.ALL if topic.kind in (Kind.STAGE, Kind.OUTSIDE)]


@pytest.fixture(scope="module")
def traffic(tmp_path_factory, new_ispb):
    """Its Kafka has ACLs, so each process does this with its own role's rights."""
    with (
        Kafka(tmp_path_factory.mktemp("quiet"), secure=True, more=QUICK_RETENTION) as kafka,
        Sandbox(Options((new_ispb(),), settings={"partitions": 2}), kafka) as sandbox,
        Traffic(sandbox) as traffic,
    ):
        yield traffic


def pay(traffic):
    assert traffic.outcome(traffic.pay())["state"] == "settled"


def stop_when_idle(traffic):
    lane, [worker] = traffic.lane, traffic.sandbox.workers
    assert wait_for(lambda: not any(reading.lag(lane.cluster, lane.workers_group, lane.places(*INPUTS)).values()), 30)
    worker.stop(signal.SIGTERM)
    return worker


def test_a_lane_whose_every_input_has_expired_starts_and_pays(traffic):
    pay(traffic)
    worker = stop_when_idle(traffic)
    expire(traffic.lane, *INPUTS)
    worker.start()
    worker.wait_until_ready()
    pay(traffic)


def test_an_order_that_expired_unread_stops_the_worker_until_an_operator_skips_it(traffic, cabine):
    worker = stop_when_idle(traffic)
    traffic.pay()
    traffic.client.flush()
    expire(traffic.lane, topics.orders)
    worker.start()
    assert wait_for(lambda: not worker.alive, 60)
    assert "Kafka deleted them before the lane had read them" in worker.last_words()
    skip = "lanes", "skip-expired", traffic.ispb, "--topic", traffic.lane.name(topics.orders)
    assert cabine(*skip, "--config", traffic.sandbox.config, **traffic.sandbox.environment_of("operator"))[0] == 0
    worker.start()
    worker.wait_until_ready()
    pay(traffic)


def test_an_export_goes_on_after_an_expired_marker_but_not_after_an_expired_record(traffic, tmp_path):
    lane = lanes.for_reading(traffic.sandbox.settings_of("data"), traffic.ispb, topics.events, with_keys=False)

    def export():
        return Export(lane, tmp_path).run(lambda done, total: None)["settled"]

    pay(traffic)
    export()
    # As when an export ends right after a record that came while it ran.
    checkpoint = json.loads((tmp_path / "checkpoint.json").read_text())
    for _, record in lane.history(topics.events):
        checkpoint["positions"][f"{lane.name(topics.events)} {record.partition}"] = record.offset + 1
    (tmp_path / "checkpoint.json").write_text(json.dumps(checkpoint))
    expire(traffic.lane, topics.events)
    assert export() == 0
    pay(traffic)
    assert export() == 1

    pay(traffic)
    expire(traffic.lane, topics.events)
    with pytest.raises(UserError, match="not yet exported"):
        export()


def test_the_data_team_exports_and_tails_with_no_secret_but_its_password(traffic, cabine, tmp_path):
    pay(traffic)
    # In another folder, the settings find none of their keys.
    config = tmp_path / "cabine.toml"
    config.write_text(traffic.sandbox.config.read_text())
    as_data = traffic.sandbox.environment_of("data") | {"CABINE_CONFIG": str(config)}
    status, events = cabine("tail", "events", **as_data)
    assert status == 0
    assert events[-1]["status"] == "settled"
    assert cabine("export", tmp_path / "out", **as_data) == (0, [{"events": len(events), "settled": 1, "unsealed": 0}])
    assert "seal.key" in cabine("export", tmp_path / "out", "--verify", **as_data)[1][0]["error"]
    assert "Kafka denies" in cabine("tail", "settled", **as_data)[1][0]["error"]

    # The release before took its totals from `settled`, whose id it kept too.
    totals = (tmp_path / "out" / "totals.csv").read_text()
    checkpoint = json.loads((tmp_path / "out" / "checkpoint.json").read_text())
    checkpoint |= {"topics": [*checkpoint["topics"], "settled's"], "totals": {}}
    (tmp_path / "out" / "checkpoint.json").write_text(json.dumps(checkpoint))
    assert cabine("export", tmp_path / "out", **as_data)[0] == 0
    assert (tmp_path / "out" / "totals.csv").read_text() == totals


def test_verifying_finds_a_record_that_the_lane_did_not_write(traffic, cabine):
    as_operator = traffic.sandbox.environment_of("operator") | {"CABINE_CONFIG": str(traffic.sandbox.config)}
    assert cabine("tail", "archive", "--verify", **as_operator)[0] == 0
    [genuine, *_] = copies_of(traffic, topics.archive)
    produce_all(traffic.client.producer, [replace(genuine, value=genuine.value.replace(b"Envelope", b"Envelopf"))])
    status, records = cabine("tail", "archive", "--verify", **as_operator)
    assert status == 1
    assert sum("unsealed" in each for each in records) == 1


def test_no_topic_that_a_plain_producer_writes_is_taken_for_transactional(traffic):
    assert {topic.name for topic in INPUTS} & traffic.lane.transactional == {"intake", "limits", "treasury"}
