"""Faults of machines and brokers, for the drills that time them and for the soak that mixes them.

Each happens under traffic, checks that it did happen, and is healed before it returns.
"""

import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from cabine.sandbox import rigged
from cabine.sandbox.drills.registry import flows_again
from cabine.sandbox.servers.children import Child
from cabine.sandbox.system import LINK_READY, WORKER_READY
from cabine.sandbox.traffic import Traffic
from cabine.streams import commit
from cabine.streams.processor import AnyTopic
from cabine.streams.topic import CHANGELOG, Output

BROKER_ROLES = ("leader", "group coordinator", "transaction coordinator")
_FULL_AT_BYTES = 6000
_CHECKER_READY = "credit-check has joined"


@contextmanager
def pause(traffic: Traffic, figures: dict[str, float], name: str) -> Iterator[None]:
    """Notes the longest pause of the block alone, in seconds. It counts in the whole run's too."""
    before = traffic.longest_pause_ms
    traffic.longest_pause_ms = 0
    yield
    figures[name] = max(figures.get(name, 0), traffic.longest_pause_ms / 1000)
    traffic.longest_pause_ms = max(before, traffic.longest_pause_ms)


def _active(traffic: Traffic, children: list[Child], about: str, sign: str) -> Child:
    """Waits until all are in their group, and returns the one whose last log line with `about` shows `sign`."""

    def found() -> list[Child]:
        return [each for each in children if sign in each.last_said(about)]

    traffic.wait(lambda: all(each.ready() for each in children) and len(found()) == 1, f"one that `{about}`", 120)
    return (found() or children)[0]


def owner(traffic: Traffic) -> Child:
    """The worker that has partition 0."""
    return _active(traffic, traffic.sandbox.workers, about=WORKER_READY, sign="[0")


def active_link(traffic: Traffic) -> Child:
    return _active(traffic, traffic.sandbox.links, about=LINK_READY, sign="active")


def active_edges(traffic: Traffic) -> Child:
    """One of the edges' processes that checks credits."""
    edges = traffic.sandbox.edges
    traffic.wait(lambda: all(each.said(_CHECKER_READY) for each in edges), "the edges to join their group", 120)
    return next((each for each in edges if "active" in each.last_said(_CHECKER_READY)), edges[0])


def kill_and_replace(traffic: Traffic, child: Child) -> None:
    """kill -9. It is started again only once its standby has taken over."""
    child.stop()
    flows_again(traffic, f"the death of {child.name}")
    come_back(traffic, child)


def copies_of(traffic: Traffic, *topics: AnyTopic) -> list[Output]:
    """Every record of these topics, seals and all, ready to be written again."""
    lane = traffic.lane
    return [
        Output(lane.name(topic), value=each.value, key=each.key, partition=each.partition, headers=list(each.headers))
        for topic, each in lane.history(*topics)
    ]


def produce_all(producer: Producer, outputs: list[Output]) -> None:
    for output in outputs:
        commit.produce(producer, output)
    producer.flush()


def lose_its_disk(traffic: Traffic, worker: Child) -> None:
    shutil.rmtree(traffic.sandbox.data_dir(worker) / traffic.ispb)


def come_back(traffic: Traffic, child: Child) -> None:
    child.start()
    traffic.wait(child.ready, f"{child.name} to come back", 600)


def lose_worker(traffic: Traffic) -> Child:
    """Kills the worker and removes its disk. Returns it, still dead, once the other has taken over."""
    worker = owner(traffic)
    worker.stop()
    lose_its_disk(traffic, worker)
    flows_again(traffic, "the loss of a worker")
    return worker


def terminate(traffic: Traffic, child: Child) -> None:
    """Sends SIGTERM, and waits for the exit while traffic flows."""
    child.wanted = False
    child.send(signal.SIGTERM)
    traffic.wait(lambda: not child.alive, f"{child.name} to stop")


def restart_all(traffic: Traffic) -> None:
    sandbox = traffic.sandbox
    # The active ones go last, and so hand over to a process that has just started.
    last = owner(traffic), active_link(traffic)
    for child in sorted([*sandbox.workers, *sandbox.links], key=lambda each: each in last):
        terminate(traffic, child)
        traffic.expect(child.stop() == 0, f"{child.name} to exit cleanly: {child.last_words()[-500:]}")
        come_back(traffic, child)
        flows_again(traffic, f"restarting {child.name}")


def broker(traffic: Traffic, role: str) -> Child:
    """The broker in that role. The internal topics have one partition here, so their leaders are the coordinators."""
    names = traffic.lane.name(CHANGELOG), "__consumer_offsets", "__transaction_state"
    name = names[BROKER_ROLES.index(role)]
    admin = AdminClient(traffic.lane.cluster.client())
    return traffic.sandbox.kafka.brokers[admin.list_topics(name, 30).topics[name].partitions[0].leader]


def _wait_until_in_sync(traffic: Traffic) -> None:
    admin = AdminClient(traffic.lane.cluster.client())
    replicas = traffic.sandbox.kafka.replicas

    def whole() -> bool:
        traffic.run(0.5)
        found = admin.list_topics(timeout=30).topics.values()
        return all(len(each.isrs) == replicas for topic in found for each in topic.partitions.values())

    traffic.wait(whole, "every replica to be in sync again", 120)


def kill_broker(traffic: Traffic, role: str) -> None:
    victim = broker(traffic, role)
    victim.stop()
    flows_again(traffic, f"the death of the {role}")
    come_back(traffic, victim)
    _wait_until_in_sync(traffic)


def freeze_broker(traffic: Traffic, role: str) -> None:
    """Stops a broker for a while. Its sockets stay open, so no client is told."""
    victim = broker(traffic, role)
    victim.send(signal.SIGSTOP)
    flows_again(traffic, f"the freezing of the {role}", 120)
    victim.send(signal.SIGCONT)
    _wait_until_in_sync(traffic)


def kafka_outage(traffic: Traffic, seconds: float) -> None:
    brokers = traffic.sandbox.kafka.brokers
    with traffic.outage():
        for each in brokers:
            each.stop()
        traffic.run(seconds)
        for each in brokers:
            each.start()
        traffic.wait(lambda: all(each.ready() for each in brokers), "the brokers to come back", 180)
        _wait_until_in_sync(traffic)
    flows_again(traffic, "the outage", 120)


def fill_disk(traffic: Traffic) -> Child:
    """Limits the size of the worker's files, with room for its log and none for RocksDB's. Returns the worker."""
    worker = owner(traffic)
    worker.empty_log()
    worker.limit_files(_FULL_AT_BYTES)
    traffic.wait(lambda: "File too large" in worker.last_words(), "the worker to say that its disk is full")
    flows_again(traffic, "the disk filled")
    worker.limit_files()
    traffic.wait(worker.ready, "the worker to come back on the same disk", 300)
    return worker


def leap_clock(traffic: Traffic, child: Child, leap_s: int) -> None:
    folder = traffic.sandbox.data_dir(child)
    starts = child.starts
    rigged.set_clock(folder, leap_s)
    traffic.wait(lambda: child.starts > starts and child.said("s from Kafka's"), f"{child.name} to refuse to work")
    flows_again(traffic, f"a leap of {leap_s} s")
    rigged.set_clock(folder, 0)
    traffic.wait(child.ready, f"{child.name} to work again, once its clock is right", 120)


def slow_core(traffic: Traffic, delay_ms: int, seconds: float) -> None:
    traffic.sandbox.control("/core", {"delay_ms": delay_ms})
    traffic.run(seconds)
    traffic.sandbox.control("/core", {"delay_ms": 0})
