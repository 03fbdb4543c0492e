"""Readers whose stored position is older than anything that Kafka still has, with the broker's retention run."""

import asyncio
import time
from contextlib import closing, contextmanager

import pytest
from confluent_kafka import Producer

from cabine.sandbox.servers.children import wait_for
from cabine.sandbox.servers.kafka import Kafka
from cabine.streams import admin, commit, inputs, reading
from cabine.streams.edge import Edge, Publisher
from cabine.streams.errors import Misconfigured
from cabine.streams.lane import Lane
from cabine.streams.rescale import Scaler
from cabine.streams.seal import Seals
from tests.streams import counter
from tests.streams.counter import ADDS, ONES, TOTALS, Add
from tests.streams.retention import QUICK_RETENTION, configure, expire
from tests.streams.test_edge import until
from tests.streams.test_runtime import KEYS, Rig, Worker

INPUTS = pytest.mark.parametrize("topic", [ADDS, ONES], ids=["a stage's topic", "an outside topic"])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("retention"), more=QUICK_RETENTION) as kafka:
        yield kafka.cluster()


class RetentionRig(Rig):
    def one(self, topic):
        """A record that adds one."""
        return self.lane.output(topic, "a", Add(1))

    def begin(self, *topics, producer="first"):
        """Leaves a transaction open, with a record on each of the topics."""
        opened = Producer(self.lane.cluster.transactional_producer(self.lane.group(producer)))
        opened.list_topics(timeout=30)
        opened.init_transactions(30)
        opened.begin_transaction()
        for topic in topics:
            commit.produce(opened, self.one(topic))
        opened.flush()
        return opened

    def commit(self, *topics):
        self.begin(*topics).commit_transaction(30)

    def lag(self):
        places = self.lane.places(ADDS, ONES)
        return sum(reading.lag(self.lane.cluster, self.lane.workers_group, places).values())

    @contextmanager
    def worker(self):
        with closing(Worker(self.lane, self.folder / "a")) as worker:
            yield worker

    def work_until_idle(self):
        with self.worker() as worker:
            assert wait_for(lambda: worker.turn() or (worker.inputs.membership.is_warm and self.lag() == 0), 20)

    def work_short_of_markers(self, outputs):
        """Stores the offset after each last record, as a worker does that is killed as soon as it has handled it."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(inputs.Inputs, "_pass_markers", lambda self: None)
            self.work(outputs)

    def scaler(self):
        return Scaler(self.lane, counter.TOPICS)

    def scale(self):
        scaler = self.scaler()
        scaler.scale(partitions=2, replicas=1)
        self.lane = admin.attach(scaler.layout.current(self.lane), counter.TOPICS)

    def totals_after_one_more(self, topic, expected):
        self.write(self.one(topic))
        self.work(expected)
        return self.read(TOTALS)


@pytest.fixture
def rig(cluster, new_ispb, tmp_path):
    lane = Lane(f"test.{new_ispb()}", cluster, Seals(KEYS, "1"), transactional=frozenset({ADDS.name}))
    admin.create(lane, counter.TOPICS, 1)
    return RetentionRig(lane, tmp_path)


@INPUTS
def test_a_worker_that_was_idle_has_passed_every_marker_and_aborted_record(rig, topic):
    first = rig.begin(topic)
    second = rig.begin(topic, producer="second")
    aborted = rig.begin(topic, topic, producer="third")
    first.commit_transaction(30)
    second.commit_transaction(30)
    aborted.abort_transaction(30)
    rig.work_until_idle()
    expire(rig.lane, topic)
    assert rig.totals_after_one_more(topic, expected=3) == [1, 2, 3]


def test_a_worker_passes_neither_an_open_transaction_nor_a_record_that_it_leaves_unread(rig, monkeypatch):
    monkeypatch.setattr(inputs, "_STORE_MARKERS_AFTER_S", 0)
    rig.commit(ONES)
    with rig.worker() as worker:
        worker.processor.unread = lambda: [ONES]
        assert wait_for(lambda: worker.turn() or worker.inputs.waiting().get((ONES.name, 0)), 20)
        rig.commit(ADDS)
        still_open = rig.begin(ADDS)
        # The unread record and its marker, and the open transaction's record.
        assert wait_for(lambda: worker.turn() or rig.lag() == 3, 20)
        still_open.commit_transaction(30)
    rig.work(3)
    assert rig.read(TOTALS) == [1, 2, 3]


@pytest.mark.parametrize("restarts", [0, 2])
def test_a_position_before_one_expired_marker_is_mended(rig, restarts):
    rig.commit(ADDS)
    rig.work_short_of_markers(1)
    expire(rig.lane, ADDS)
    for _ in range(restarts):
        # What a worker sends itself as it starts, before it fails or after.
        rig.begin(ADDS).abort_transaction(30)
        rig.commit(ADDS)
    rig.work_until_idle()
    assert rig.totals_after_one_more(ADDS, expected=restarts + 2) == list(range(1, restarts + 3))


@pytest.mark.parametrize(
    ("topic", "write"),
    [
        pytest.param(ADDS, lambda rig: rig.commit(ADDS), id="a transaction"),
        pytest.param(ONES, lambda rig: rig.write(rig.one(ONES)), id="one offset from a plain producer"),
    ],
)
@pytest.mark.parametrize("read_before", [0, 1])
def test_a_record_that_expired_unread_stops_the_worker_until_an_operator_skips_it(rig, topic, write, read_before):
    if read_before:
        write(rig)
    rig.work_until_idle()
    # The operator's word for the first loss does not cover the second.
    for _ in range(2):
        write(rig)
        expire(rig.lane, topic)
        with pytest.raises(Misconfigured, match=rf"{rig.lane.name(topic)}\[0\].*deleted.*skip-expired"):
            rig.work_until_idle()
        rig.scaler().skip_expired(topic)
    assert rig.totals_after_one_more(topic, expected=read_before + 1) == list(range(1, read_before + 2))


@pytest.mark.parametrize("more_records", [0, 1])
def test_one_expired_offset_is_not_taken_for_a_marker_if_its_transaction_ends_later(rig, monkeypatch, more_records):
    configure(rig.lane, ADDS, {"segment.ms": 500})
    producer = rig.begin(ADDS, ADDS)
    # What comes after this starts a new segment.
    time.sleep(0.6)
    configure(rig.lane, ADDS, {"segment.ms": 500})
    for _ in range(more_records):
        commit.produce(producer, rig.one(ADDS))
        producer.flush()
        configure(rig.lane, ADDS, {"segment.ms": 60_000})
    producer.commit_transaction(30)
    with monkeypatch.context() as patch, rig.worker() as worker:
        patch.setattr(inputs, "_BATCH_BYTES", 1)
        assert wait_for(lambda: worker.turn() or worker.inputs.handled, 20)
    configure(rig.lane, ADDS, {"retention.bytes": 1})
    assert wait_for(lambda: rig.lane.ends(ADDS)[rig.lane.name(ADDS), 0][0] == 2, 30)
    with pytest.raises(Misconfigured, match="offsets 1 to 1"):
        rig.work_until_idle()


def test_a_running_worker_that_retention_overtakes_says_so(rig):
    with rig.worker() as worker:
        assert wait_for(lambda: worker.turn() or worker.inputs.membership.is_warm, 20)
        # Holds the consumer at the partition's start, as a long backlog would.
        held = worker.inputs._consumer.assignment()
        rig.write(rig.one(ONES))
        assert wait_for(lambda: worker.turn() or worker.inputs.handled, 20)
        worker.inputs._consumer.pause(held)
        rig.write(rig.one(ONES))
        expire(rig.lane, ONES)
        worker.inputs._consumer.resume(held)
        with pytest.raises(Misconfigured, match=rf"{rig.lane.name(ONES)}\[0\]"):
            wait_for(worker.turn, 20)


def test_the_scaler_passes_an_expired_marker(rig):
    rig.commit(ADDS)
    rig.work_short_of_markers(1)
    expire(rig.lane, ADDS)
    rig.commit(ADDS)
    rig.scale()
    assert rig.totals_after_one_more(ADDS, expected=3) == [1, 2, 3]


def test_the_scaler_does_not_pause_a_lane_that_has_lost_a_record(rig):
    rig.commit(ADDS)
    rig.work_until_idle()
    rig.commit(ADDS)
    expire(rig.lane, ADDS)
    with pytest.raises(Misconfigured, match="offsets 2 to 3"):
        rig.scale()
    assert rig.scaler().layout.phase == "copying"
    rig.scaler().skip_expired(ADDS)
    rig.scale()
    assert rig.totals_after_one_more(ADDS, expected=2) == [1, 2]


def test_an_edge_goes_on_after_an_expired_marker(rig):
    handled = []

    async def handle(topic, key, value):
        handled.append(value)

    async def live(until_handled):
        async with Publisher(rig.lane) as publisher:
            stopping = asyncio.Event()
            edge = Edge(publisher, role="edge", topics=[ADDS], handler=handle, concurrency=1, on_parked=None)
            running = asyncio.create_task(edge.run(stopping))
            await until(lambda: len(handled) == until_handled)
            stopping.set()
            await running

    rig.commit(ADDS)
    asyncio.run(live(until_handled=1))
    expire(rig.lane, ADDS)
    rig.add("a", 2)
    asyncio.run(live(until_handled=2))
    assert handled == [Add(1), Add(2)]
