"""Edges and their publisher, on three real brokers whose leaders and coordinators move."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from confluent_kafka import ElectionType, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from cabine.sandbox.servers.children import wait_for
from cabine.sandbox.servers.kafka import Kafka
from cabine.streams import reading
from cabine.streams.clock import wall_clock
from cabine.streams.edge import Edge, Publisher
from cabine.streams.lane import Lane
from cabine.streams.seal import Seals
from cabine.streams.topic import Kind, internal

WORK = internal("work", Kind.SINGLE, 60_000_000, int)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("three"), brokers=3) as cluster:
        yield cluster


class Rig:
    def __init__(self, cluster, prefix):
        self.brokers = cluster.brokers
        self.lane = Lane(prefix, cluster.cluster(), Seals({"1": b"k" * 32}, "1"))
        self.admin = AdminClient(self.lane.cluster.client())
        self.name = self.lane.name(WORK)
        self.handled = []

    def create(self, replicas):
        self.admin.create_topics([NewTopic(self.name, 1, replica_assignment=[replicas])])[self.name].result()
        self.wait_for_leader(replicas[0])
        # Returns once the leader itself knows that it leads.
        self.lane.ends(WORK)

    def partition(self):
        return self.admin.list_topics(timeout=30).topics[self.name].partitions[0]

    def wait_for_leader(self, broker):
        assert wait_for(lambda: self.name in self.admin.list_topics(timeout=30).topics, 60)
        assert wait_for(lambda: self.partition().leader == broker, 60)

    @asynccontextmanager
    async def edge(self, publisher, kind=Edge, **options):
        async def handle(topic, key, value):
            self.handled.append(value)

        stopping = asyncio.Event()
        edge = kind(publisher, "edge", [WORK], handle, 1, None, **options)
        running = asyncio.create_task(edge.run(stopping))
        try:
            await until(lambda: edge.joined)
            yield edge
        finally:
            stopping.set()
            await running


async def until(condition):
    assert await asyncio.to_thread(wait_for, condition, 60)


@pytest.fixture
def rig(cluster, new_ispb):
    return Rig(cluster, f"test.{new_ispb()}")


def test_an_edge_whose_coordinator_moves_as_it_joins_goes_on_from_its_offsets(rig):
    class Misdirected(Edge):
        async def on_partitions_assigned(self, assigned):
            coordinator = self._consumer._coordinator
            coordinator.coordinator_id = (coordinator.coordinator_id + 1) % 3
            await super().on_partitions_assigned(assigned)

    async def run():
        async with Publisher(rig.lane) as publisher:
            for number, kind in enumerate((Edge, Misdirected)):
                await publisher.publish((WORK, "key", number))
                async with rig.edge(publisher, kind):
                    await until(lambda: number in rig.handled)  # noqa: B023

    rig.create([0, 1, 2])
    asyncio.run(run())
    assert rig.handled == [0, 1]


def test_an_edge_in_reserve_takes_over_a_partition_whose_leader_has_moved(rig):
    def move_leader():
        rig.admin.elect_leaders(ElectionType.PREFERRED, [TopicPartition(rig.name, 0)]).result()
        rig.wait_for_leader(0)

    async def run():
        async with Publisher(rig.lane) as publisher:
            # Both learn of the leader, and the one that is left has not read from it.
            lives = [rig.edge(publisher), rig.edge(publisher)]
            edges = [await each.__aenter__() for each in lives]
            await until(lambda: sorted(len(each._partitions) for each in edges) == [0, 1])
            reserve, active = lives if edges[1]._partitions else lives[::-1]
            await asyncio.to_thread(move_leader)
            await active.__aexit__(None, None, None)
            await publisher.publish((WORK, "key", 1))
            await until(lambda: rig.handled)
            await reserve.__aexit__(None, None, None)

    rig.create([0, 1, 2])
    rig.brokers[0].stop()
    rig.wait_for_leader(1)
    rig.brokers[0].start()
    assert wait_for(lambda: len(rig.partition().isrs) == 3, 60)
    asyncio.run(run())
    assert rig.handled == [1]


def test_a_member_that_never_joins_again_does_not_keep_the_work_from_the_others(rig):
    """A coordinator that has just started may list such a member, and never expire its session."""

    class Stuck(Edge):
        async def on_partitions_revoked(self, revoked):
            if revoked:
                await released.wait()

    async def run():
        async with Publisher(rig.lane) as publisher, rig.edge(publisher, Stuck):
            try:
                # Well within the 30 s that a payment has.
                async with asyncio.timeout(25), rig.edge(publisher) as other:
                    assert len(other._partitions) == 1
            finally:
                released.set()

    released = asyncio.Event()
    rig.create([0, 1, 2])
    asyncio.run(run())


@pytest.mark.parametrize("old_records", [0, 1])
def test_an_edge_passes_old_records_only_the_first_time_that_it_runs(rig, old_records):
    group, places = rig.lane.group("edge"), [(rig.name, 0)]

    async def run():
        async with Publisher(rig.lane) as publisher:
            await publisher.publish(*[(WORK, "key", 0)] * old_records)
            await asyncio.sleep(0.01)
            async with rig.edge(publisher, first_from=wall_clock()):
                await until(lambda: min(reading.group_offsets(rig.lane.cluster, group, places).values()) >= 0)
            await publisher.publish((WORK, "key", 1))
            async with rig.edge(publisher, first_from=wall_clock() + 1000):
                await until(lambda: rig.handled)

    rig.create([0, 1, 2])
    asyncio.run(run())
    assert rig.handled == [1]


class Counting:
    """A duty that notes its own name, and keeps the notes that it began with."""

    def __init__(self, name):
        self.name, self.is_fit, self.is_active, self.began_with = name, True, False, []

    def note(self):
        return self.name

    @asynccontextmanager
    async def active(self, last_note):
        self.began_with.append(last_note)
        self.is_active = True
        yield
        self.is_active = False


def test_a_duty_stays_where_it_is_until_its_replica_is_unfit_and_another_is_fit(rig):
    first, second = Counting("first"), Counting("second")

    async def run():
        async with Publisher(rig.lane) as publisher, rig.edge(publisher, duty=first):
            await until(lambda: first.is_active)
            second.is_fit = False
            async with rig.edge(publisher, duty=second):
                first.is_fit = False
                await asyncio.sleep(2)
                assert (first.is_active, second.is_active) == (True, False)
                second.is_fit = True
                await until(lambda: second.is_active and not first.is_active)
                first.is_fit = True
                await asyncio.sleep(2)
                assert (first.began_with, second.began_with, second.is_active) == ([""], ["first"], True)

    rig.create([0, 1, 2])
    asyncio.run(run())


def test_a_publisher_and_a_reader_wait_for_a_partition_that_has_no_leader(rig):
    async def run():
        async with Publisher(rig.lane) as publisher:
            await publisher.publish((WORK, "key", 1))
            rig.brokers[2].stop()
            publishing = asyncio.create_task(publisher.publish((WORK, "key", 2)))
            await asyncio.to_thread(rig.wait_for_leader, -1)
            await asyncio.sleep(4)
            rig.brokers[2].start()
            assert (await asyncio.to_thread(rig.lane.ends, WORK))[rig.name, 0][0] == 0
            await publishing

    rig.create([2])
    asyncio.run(run())
    assert [rig.lane.open(WORK, record) for _, record in rig.lane.history(WORK)] == [1, 2]


def test_a_publisher_gives_up_a_silent_connection_that_only_asks_for_metadata(kafka):
    async def run():
        async with Publisher(Lane("test.silent", kafka.cluster(), Seals({"1": b"k" * 32}, "1"))) as publisher:
            client = publisher._producer.client
            assert await client.force_metadata_update()
            for connection in client._conns.values():
                connection._writer.transport.pause_reading()
            return [await client.force_metadata_update() for _ in range(3)]

    assert asyncio.run(run())[-1]
