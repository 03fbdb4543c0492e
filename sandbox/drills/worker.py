"""Faults of a worker."""

import os
import signal

from confluent_kafka import Producer
from msgspec.structs import replace

from cabine.pix.transfers import Payment
from cabine.sandbox import people, rigged
from cabine.sandbox.drills.faults import lose_its_disk
from cabine.sandbox.drills.registry import all_settle, drill, flows_again
from cabine.sandbox.servers.children import Child
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Traffic
from cabine.spi.xml import MAX_MESSAGE_BYTES
from cabine.streams import commit
from cabine.streams.clock import wall_clock
from cabine.streams.parking import PARKED


def kill_at(traffic: Traffic, worker: Child, step: str) -> None:
    """Has the worker die after that step of a commit, and leaves it dead."""
    worker.wanted = False
    rigged.set_trap(traffic.sandbox.data_dir(worker), step, signal.SIGKILL)
    traffic.wait(lambda: not worker.alive, f"the worker to die after `{step}`")
    traffic.expect(worker.said(rigged.SPRUNG), f"the trap to spring after `{step}`")


@drill(lambda small: Options(settings={"partitions": 2}, rigged=True))
def kill_worker(traffic: Traffic, small: bool) -> None:
    """kill -9 after each step of the commit."""
    [worker] = traffic.sandbox.workers
    for step in commit.STEPS * (1 if small else 3):
        kill_at(traffic, worker, step)
        worker.start()
        flows_again(traffic, f"a kill after `{step}`")
    all_settle(traffic)


@drill(lambda small: Options(settings={"partitions": 2}, rigged=True))
def lose_disk(traffic: Traffic, small: bool) -> None:
    """A worker dies inside a commit, and comes back with an empty disk. Old orders still pay once."""
    [worker] = traffic.sandbox.workers
    transfer = Payment(**people.payment(traffic.random))
    order_id = traffic.order(transfer)
    traffic.outcome(order_id)
    for step in ("offsets_sent", "committed") if small else commit.STEPS:
        kill_at(traffic, worker, step)
        lose_its_disk(traffic, worker)
        worker.start()
        traffic.client.submit(order_id, transfer, wall_clock())
        flows_again(traffic, f"losing the disk after `{step}`")
    all_settle(traffic)


@drill(lambda small: Options(workers=2, settings={"partitions": 2}, rigged=True))
def zombie_worker(traffic: Traffic, small: bool) -> None:
    """A worker freezes inside a commit, is replaced, and then wakes and tries to finish it."""
    zombie, other = traffic.sandbox.workers

    def freeze_and_wake(step: str) -> None:
        takeovers = other.said("owns partitions [0, 1]")
        starts = zombie.starts
        rigged.set_trap(traffic.sandbox.data_dir(zombie), step, signal.SIGSTOP)
        traffic.wait(lambda: other.said("owns partitions [0, 1]") > takeovers, "the other worker to take over")
        flows_again(traffic, "the takeover")
        zombie.send(signal.SIGCONT)
        if step != "committed":
            traffic.wait(lambda: zombie.starts > starts, "Kafka to refuse the zombie's commit")

    for step in ("handled",) if small else ("handled", "produced", "offsets_sent", "committed"):
        freeze_and_wake(step)
        traffic.run(1)
        flows_again(traffic, "the zombie's return")
        traffic.wait(zombie.ready, "the zombie to rejoin")
    all_settle(traffic)


@drill()
def poison(traffic: Traffic, small: bool) -> None:
    """Garbage on `orders` and from ICOM is parked, and the payments around it settle."""
    client = traffic.client
    producer = Producer(traffic.lane.cluster.producer())
    transfer = Payment(**people.payment(traffic.random))
    signed = client.signed("poison", transfer, wall_clock())
    genuine = next(each["xml"] for each in traffic.read("archive") if each["direction"] == "incoming")
    orders = [
        replace(signed, value=None, headers=[]),
        replace(signed, value=os.urandom(300), headers=[]),
        replace(signed, value=os.urandom(900_000), headers=[]),
        replace(signed, value=client.signed("other", transfer, wall_clock()).value),
    ]
    messages = {
        "not_xml": os.urandom(500),
        "not_spi": b"<html/>",
        "dtd": b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>',
        "too_large": b"<a>" + b" " * MAX_MESSAGE_BYTES + b"</a>",
        "altered": genuine.replace(b"</CreDtTm>", b" </CreDtTm>"),
        "wrapped": genuine.replace(b"</Envelope>", b"<Document/></Envelope>"),
    }
    rounds = 1 if small else 10
    for _ in range(rounds):
        for order in orders:
            commit.produce(producer, order)
        for data in messages.values():
            traffic.sandbox.control(f"/raw/{traffic.ispb}", data)
        producer.flush()
        flows_again(traffic, "the poison")
    all_settle(traffic)
    parked = sum(1 for _ in traffic.lane.history(PARKED))
    traffic.expect(parked == rounds * (len(orders) + len(messages)), f"each to be parked, not {parked}")
    alerts = [each["text"] for each in traffic.read("alerts") if each["kind"] == "parked"]
    for cause in ("unauthenticated", *messages):
        traffic.expect(any(f"parked as {cause}:" in text for text in alerts), f"a record parked as {cause}")
    traffic.expect(all(child.starts == 1 for child in traffic.sandbox.children), "no process to restart")
