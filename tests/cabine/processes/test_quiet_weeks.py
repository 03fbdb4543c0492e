"""A whole lane after Kafka's retention has emptied its topics."""

import json
import signal

import pytest

from cabine.agents.contracts import topics
from cabine.config import lanes
from cabine.errors import UserError
from cabine.sandbox.servers.children import wait_for
from cabine.sandbox.servers.kafka import Kafka
from cabine.sandbox.system import Options, Sandbox
from cabine.sandbox.traffic import Traffic
from cabine.streams import reading
from cabine.streams.topic import Kind
from cabine.tools.export import Export
from tests.streams.retention import expire

INPUTS = [topic for topic in topics.ALL if topic.kind in (Kind.STAGE, Kind.OUTSIDE)]


@pytest.fixture(scope="module")
def traffic(tmp_path_factory, new_ispb):
    """Its Kafka has ACLs, so each process does this with its own role's rights."""
    with (
        Kafka(tmp_path_factory.mktemp("quiet"), secure=True, quick_retention=True) as kafka,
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
    lane = lanes.attached(traffic.sandbox.settings_of("operator"), traffic.ispb)

    def export():
        return Export(lane, tmp_path).run(lambda done, total: None)["settled"]

    pay(traffic)
    export()
    # As when an export ends right after a record that came while it ran.
    checkpoint = json.loads((tmp_path / "checkpoint.json").read_text())
    for _, record in lane.history(topics.settled):
        checkpoint["positions"][f"{lane.name(topics.settled)} {record.partition}"] = record.offset + 1
    (tmp_path / "checkpoint.json").write_text(json.dumps(checkpoint))
    expire(traffic.lane, topics.settled)
    assert export() == 0
    pay(traffic)
    assert export() == 1

    pay(traffic)
    expire(traffic.lane, topics.settled)
    with pytest.raises(UserError, match="not yet exported"):
        export()


def test_no_topic_that_a_plain_producer_writes_is_taken_for_transactional(traffic):
    assert {topic.name for topic in INPUTS} & traffic.lane.transactional == {"intake", "limits", "treasury"}
