"""The runtime on a real broker and a real RocksDB."""

import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace

import pytest
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource
from msgspec import structs

from cabine.sandbox.servers.children import wait_for
from cabine.streams import admin, changelog, commit, disk
from cabine.streams.clock import wall_clock
from cabine.streams.cluster import Cluster
from cabine.streams.errors import Misconfigured
from cabine.streams.inputs import Inputs
from cabine.streams.parking import PARKED
from cabine.streams.processor import Processor
from cabine.streams.seal import Seals
from cabine.streams.topic import CHANGELOG, MAX_RECORD_BYTES
from tests.streams import counter
from tests.streams.counter import ADDS, TOTALS, Add

KEYS = {"1": b"k" * 32}


class Worker:
    """The worker's loop, a turn at a time."""

    def __init__(self, lane, folder, name="w"):
        self.processor = Processor(lane)
        self.tampering = []
        self.processor.on_tampering = self.tampering.append
        counter.build(self.processor)
        folder.mkdir(exist_ok=True)
        self.committer = commit.Committer(self.processor, name, lambda step: None)
        self.inputs = Inputs(self.processor, name, folder)

    def turn(self):
        batch = self.inputs.take(0.05)
        while batch:
            for (topic, partition), items in batch.items():
                self.processor.run(topic, partition, items)
            batch = self.processor.handed_over()
        self.processor.tick()
        if self.processor.touched or self.processor.outputs:
            self.committer.commit(self.inputs)

    def close(self):
        self.inputs.close()


class Rig:
    def __init__(self, lane, folder):
        self.lane = lane
        self.folder = folder
        self.producer = Producer(lane.cluster.producer())
        self.admin = AdminClient(lane.cluster.client())

    def write(self, *outputs):
        for output in outputs:
            commit.produce(self.producer, output)
        self.producer.flush()

    def add(self, key, *arguments, **options):
        self.write(self.lane.output(ADDS, key, Add(*arguments, **options)))

    def records(self, topic):
        return [record for _, record in self.lane.history(topic)]

    def read(self, topic):
        return [self.lane.open(topic, record) for record in self.records(topic)]

    def work(self, outputs, disk_name="a", lane=None):
        """One life of a worker: until `totals` has so many records."""
        with closing(Worker(lane or self.lane, self.folder / disk_name)) as worker:
            deadline = time.monotonic() + 20
            while not worker.processor.states or len(self.records(TOTALS)) < outputs:
                assert time.monotonic() < deadline
                for _ in range(4):
                    worker.turn()
            return worker


def test_a_failing_record_is_undone_and_parked_and_the_next_goes_on(rig):
    for amount, then in ((1, None), (10, "refuse"), (100, "fail"), (1000, MAX_RECORD_BYTES), (2, None)):
        rig.add("a", amount, then=then)
    rig.work(2)
    assert rig.read(TOTALS) == [1, 3]
    parked = rig.read(PARKED)
    assert [(each.cause, each.record.offset) for each in parked] == [("unwanted", 1), ("error", 2), ("too_large", 3)]
    assert rig.lane.open(ADDS, parked[1].record).amount == 100
    assert "customer" not in parked[1].text


def test_a_record_without_the_lanes_seal_is_parked(rig):
    genuine = rig.lane.output(ADDS, "a", Add(1))
    stranger = replace(rig.lane, seals=Seals({"1": b"x" * 32}, "1")).output(ADDS, "a", Add(1))
    moved = structs.replace(rig.lane.output(TOTALS, "a", Add(1)), topic=genuine.topic)
    changed = [
        structs.replace(genuine, key=b"b"),
        structs.replace(genuine, value=ADDS.encode(Add(9))),
        structs.replace(genuine, headers=[]),
    ]
    rig.write(stranger, moved, *changed, structs.replace(genuine, headers=[(b"\xff", b"")]), genuine)
    rig.work(1)
    assert rig.read(TOTALS) == [1]
    assert [each.cause for each in rig.read(PARKED)] == ["broken_seal"] * 6


def test_rows_and_timers_survive_a_lost_disk_and_a_new_seal_key(rig):
    rig.add("a", 1)
    rig.add("b", 5, due_at=wall_clock() + 2500)
    rig.work(2)
    rig.lane = replace(rig.lane, seals=Seals(KEYS | {"2": b"n" * 32}, "2"))
    rig.add("a", 1)
    rig.work(4, "another")
    assert sorted(rig.read(TOTALS), key=str) == [1, 2, 5, "due"]


def test_a_reset_of_the_groups_offsets_replays_nothing(rig):
    rig.add("a", 1)
    rig.work(1)
    group = rig.lane.group("g1.workers")
    with closing(Consumer(rig.lane.cluster.consumer(group))) as consumer:
        deadline = time.monotonic() + 20
        while True:
            try:
                consumer.commit(offsets=[TopicPartition(rig.lane.name(ADDS), 0, 0)], asynchronous=False)
                break
            except KafkaException:
                # The group takes an outsider's offsets only once its static member has timed out.
                assert time.monotonic() < deadline
                time.sleep(0.5)
    rig.add("a", 10)
    rig.work(2, "another")
    assert rig.read(TOTALS) == [1, 11]


def test_a_disk_that_may_have_missed_tombstones_is_rebuilt(rig, monkeypatch):
    rig.add("a", 1)
    rig.work(1)
    [path] = rig.folder.glob("a/*/0")
    with closing(disk.RocksDisk(path)) as stale, monkeypatch.context() as patch:
        patch.setattr(disk, "wall_clock", lambda: wall_clock() - admin.TOMBSTONE_RETENTION_MS)
        stale.write({b"total:dead": stale.get(b"total:a")}, stale.checkpoint.next_offset, stale.checkpoint.sequence)
    rig.add("dead", 5)
    rig.add("a", 1)
    rig.work(3)
    assert rig.read(TOTALS) == [1, 5, 2]


def test_a_changelog_that_has_lost_its_head_is_not_restored(rig):
    rig.add("a", 1)
    rig.work(1)
    name = rig.lane.name(CHANGELOG)
    policy = ConfigEntry("cleanup.policy", "compact,delete", incremental_operation=AlterConfigOpType.SET)
    for result in rig.admin.incremental_alter_configs(
        [ConfigResource("topic", name, incremental_configs=[policy])]
    ).values():
        result.result()
    time.sleep(0.5)
    for result in rig.admin.delete_records([TopicPartition(name, 0, 1)]).values():
        result.result()
    with pytest.raises(Misconfigured, match="has been deleted"):
        rig.work(1, "another")


def test_a_changelog_made_anew_is_not_taken_for_an_empty_history(rig):
    rig.add("a", 1)
    rig.work(1)
    rig.admin.delete_topics([rig.lane.name(CHANGELOG)])[rig.lane.name(CHANGELOG)].result()
    admin.create(rig.lane, [CHANGELOG], 1)
    with pytest.raises(Misconfigured, match="changelog is empty"):
        rig.work(1)


def forge(rig):
    """Replays the first row of `a`, and deletes `b`."""
    rig.add("a", 1)
    rig.add("b", 7)
    rig.work(2)
    rig.add("a", 1)
    rig.work(3)
    old = next(record for record in rig.records(CHANGELOG) if record.key == b"total:a")
    replayed = commit.Output(rig.lane.name(CHANGELOG), old.value, old.key, 0, old.headers)
    rig.write(replayed, structs.replace(replayed, key=b"total:b", value=None))


def test_a_replayed_row_or_forged_tombstone_is_ignored_reported_and_written_over(rig):
    forge(rig)
    rig.add("a", 1)
    assert rig.work(4, "another").tampering == ["2 rows of partition 0 were written by someone else"]
    rig.add("b", 1)
    assert rig.work(5, "a third").tampering == []
    assert rig.read(TOTALS) == [1, 7, 2, 3, 8]


def test_a_forgery_old_enough_to_have_displaced_a_row_stops_the_restore(rig, monkeypatch):
    forge(rig)
    monkeypatch.setattr(changelog, "COMPACTION_LAG_MS", -1)
    for _ in range(2):
        with pytest.raises(Misconfigured, match="do not bear this lane's seal"):
            rig.work(3, "another")


def test_a_batch_larger_than_the_producers_queue_is_committed(rig, monkeypatch):
    roomy = Cluster.transactional_producer
    monkeypatch.setattr(Cluster, "transactional_producer", lambda *a: roomy(*a) | {"queue.buffering.max.messages": 20})
    rig.write(*(rig.lane.output(ADDS, str(key), Add(key)) for key in range(500)))
    rig.work(500)
    assert rig.read(TOTALS) == list(range(500))


def test_a_worker_that_kafka_has_fenced_for_good_fails_instead_of_idling(rig):
    first = Worker(rig.lane, rig.folder / "a")
    assert wait_for(lambda: first.turn() or first.inputs.membership.is_warm, 20)
    with closing(Worker(rig.lane, rig.folder / "b")) as namesake:
        assert wait_for(lambda: namesake.turn() or namesake.inputs.membership.is_warm, 20)
        with pytest.raises(KafkaException, match="fenced"):
            wait_for(lambda: first.inputs.take(0.05), 6)
    first.inputs.membership.copies.standby.stop()


def test_a_backlog_is_read_whole_in_bounded_batches_and_so_are_timers(rig):
    count = 12_000
    rig.write(*(rig.lane.output(ADDS, str(key), Add(key, due_at=1)) for key in range(count)))
    with closing(Worker(rig.lane, rig.folder / "a")) as worker:
        sizes = []
        commit_batch = worker.committer.commit
        worker.committer.commit = lambda inputs: (sizes.append(len(worker.processor.outputs)), commit_batch(inputs))
        while len(rig.records(TOTALS)) < 2 * count:
            for _ in range(30):
                worker.turn()
    assert sizes[0] < 1600
    assert max(sizes) < 4700
    assert [total for total in rig.read(TOTALS) if total != "due"] == list(range(count))
    assert rig.read(TOTALS).count("due") == count


def test_a_lane_refuses_topics_with_another_partition_count(rig):
    with pytest.raises(Misconfigured, match="has 1 partitions, not 2"):
        admin.attach(replace(rig.lane, partitions=2), counter.TOPICS)
    with pytest.raises(Misconfigured, match="does not exist"):
        admin.attach(replace(rig.lane, prefix="absent"), counter.TOPICS)


def test_every_topic_states_its_retention(rig):
    resources = [ConfigResource("topic", rig.lane.name(topic)) for topic in (TOTALS, PARKED)]
    totals, parked = (result.result() for result in rig.admin.describe_configs(resources).values())
    assert totals["retention.ms"].value == "60000000"
    assert parked["cleanup.policy"].value == "compact"


HUNG_WORKER = """
import asyncio, pathlib, sys, time
from cabine.streams import app
from cabine.streams.lane import Lane
from tests.streams.test_runtime import *
app.COMMIT_WATCHDOG_S = 1
lane = Lane(sys.argv[1], Cluster(sys.argv[2]), Seals(KEYS, "1"))
hung = counter.build(Processor(lane), after_step=lambda step: time.sleep(600 * (step == "produced")))
pathlib.Path(sys.argv[3]).mkdir()
asyncio.run(hung.serve("w", pathlib.Path(sys.argv[3]), asyncio.Event()))
"""


def test_a_commit_that_hangs_ends_the_process_and_the_next_does_its_work(rig):
    rig.add("a", 1)
    command = [sys.executable, "-c", HUNG_WORKER, rig.lane.prefix, rig.lane.cluster.bootstrap, rig.folder / "a"]
    assert subprocess.run(command, timeout=60, check=False).returncode == 70
    rig.work(1)
    assert rig.read(TOTALS) == [1]


def test_a_standby_takes_over_with_no_history_to_read_and_at_once_if_the_owner_says_goodbye(rig, monkeypatch):
    rig.write(*(rig.lane.output(ADDS, str(key), Add(key)) for key in range(3000)))
    owner = Worker(rig.lane, rig.folder / "a", "a")
    while len(rig.records(TOTALS)) < 3000:
        owner.turn()
    with closing(Worker(rig.lane, rig.folder / "b", "b")) as standby:
        while not (standby.inputs.membership.is_warm and owner.inputs.membership.is_warm):
            standby.turn()
            owner.turn()
        assert list(owner.processor.states) == [0]
        assert list(standby.processor.states) == []
        rig.add("7", 100)
        while (row := owner.inputs.disks[0].get(b"total:7")) != standby.inputs.disks[0].get(b"total:7") or row[
            -3
        ] != 107:
            owner.turn()
            standby.turn()

        read = []
        check = changelog._authenticate
        monkeypatch.setattr(changelog, "_authenticate", lambda *arguments: read.append(arguments) or check(*arguments))
        owner.close()
        [group] = rig.admin.describe_consumer_groups([rig.lane.workers_group]).values()
        assert not any(member.group_instance_id.startswith("a.") for member in group.result().members)
        rig.add("7", 1)
        while len(rig.records(TOTALS)) < 3002:
            standby.turn()
    assert rig.read(TOTALS)[-1] == 108
    assert len(read) < 10
