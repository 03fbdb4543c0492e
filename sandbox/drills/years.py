"""A lane's years, on a broker that forgets in seconds what a real one forgets in weeks."""

import os
import shutil
import signal

from confluent_kafka.admin import AdminClient

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import Approve, Redrive
from cabine.pix.facts import PaymentDecided
from cabine.pix.transfers import Context
from cabine.sandbox.authority import Authority
from cabine.sandbox.bank.operators import Operators
from cabine.sandbox.drills import faults, procedures, standing
from cabine.sandbox.drills.lanes import scale
from cabine.sandbox.drills.registry import all_settle, drill, flows_again
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams import admin, parking, reading
from cabine.streams.clock import wall_clock
from cabine.streams.lane import Refused
from cabine.streams.parking import PARKED
from cabine.streams.topic import Kind, Output, Record

_IDS_LAST_S = 5
_TOMBSTONES_LAST_S = 10
# Kafka allows no less.
_GROUP_OFFSETS_LAST_S = 60
_FORGETFUL = {
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 500,
    "log.cleaner.backoff.ms": 500,
    # Each cleaning zeroes all of it.
    "log.cleaner.dedupe.buffer.size": 8 * 1024 * 1024,
    "transactional.id.expiration.ms": _IDS_LAST_S * 1000,
    "transaction.remove.expired.transaction.cleanup.interval.ms": 500,
    "producer.id.expiration.ms": _IDS_LAST_S * 1000,
    "producer.id.expiration.check.interval.ms": 500,
    "offsets.retention.minutes": _GROUP_OFFSETS_LAST_S // 60,
    "offsets.retention.check.interval.ms": 500,
}
_COMPACTED = [topic for topic in topics.ALL if topic.kind in (Kind.COMPACTED, Kind.CHANGELOG)]
_EXPIRING = [topic for topic in topics.ALL if topic not in _COMPACTED]


def _options(small: bool) -> Options:
    settings = standing.SETTINGS | {"partitions": 2} | ({"signing_delay": "3s"} if small else {})
    return Options(workers=2, brokers=1, secure=True, api=True, broker_settings=_FORGETFUL, settings=settings)


@drill(_options)
def long_life(traffic: Traffic, small: bool) -> Json:
    """All that Kafka can forget expires, every key and certificate is replaced, and nothing that was set is lost."""
    sandbox = traffic.sandbox
    before = standing.set_up(traffic)
    held = traffic.pay(context=Context(user="racer"))
    traffic.set_aside(held)
    _park_an_authentic_record(traffic)
    scale(traffic, 1)

    _go_idle(traffic)
    owner = faults.owner(traffic)
    [standby] = [each for each in sandbox.workers if each is not owner]
    faults.terminate(traffic, owner)
    flows_again(traffic, "an idle standby took over")
    traffic.expect(standby.starts == 1, f"the standby not to crash: {standby.last_words()[-500:]}")

    if small:
        # Fewer processes to restart. These two then come back to a lane that has changed under them.
        faults.terminate(traffic, sandbox.api)
    else:
        faults.come_back(traffic, owner)
        traffic.flow(outgoing=50, incoming=25)
    _renew_certificates(traffic)
    _rotate_keys(traffic)
    for child in (owner, sandbox.api):
        if not child.wanted:
            faults.come_back(traffic, child)

    _go_idle(traffic)
    _wait_until_the_old_key_can_go(traffic)
    _remove_what_is_old(traffic, small)
    scale(traffic, 3)

    standing.expect_unchanged(traffic, before)
    _redrive_what_was_parked(traffic)
    with Operators(traffic) as operators:
        for name, key in operators.holds(1).items():
            operators.do(Approve(name), operation_key=key)
    traffic.outcome(held)
    all_settle(traffic)
    traffic.expect(not sandbox.api.said("is not served"), f"the API to serve the lane: {sandbox.api.last_words()}")
    return {"generation": traffic.lane.generation}


# Time.


def _go_idle(traffic: Traffic) -> None:
    """Stops the traffic until retention has emptied every topic, and ids and tombstones have expired."""
    traffic.drain()
    traffic.follow_settings()
    lane = traffic.lane
    inputs = lane.places(*(topic for topic in topics.ALL if topic.kind in (Kind.STAGE, Kind.OUTSIDE)))

    def is_idle() -> bool:
        traffic.run(1)
        return not any(reading.lag(lane.cluster, lane.workers_group, inputs).values())

    traffic.wait(is_idle, "the lane to be idle")
    traffic.keep_for_the_audit()
    compacting = {
        "min.compaction.lag.ms": 0,
        "min.cleanable.dirty.ratio": 0,
        "segment.ms": 1000,
        "delete.retention.ms": _TOMBSTONES_LAST_S * 1000,
    }
    admin.configure(lane.cluster, {lane.name(topic): compacting for topic in _COMPACTED})
    admin.configure(lane.cluster, {lane.name(topic): {"retention.ms": 2000} for topic in _EXPIRING})
    traffic.run(_TOMBSTONES_LAST_S + 1)

    def is_empty() -> bool:
        traffic.run(1)
        return all(low == high for low, high in lane.ends(*_EXPIRING).values())

    traffic.wait(is_empty, "retention to empty every topic")
    # A busy machine must not lose what comes next, and the audit reads it.
    admin.configure(lane.cluster, {lane.name(topic): {"retention.ms": topic.retention_ms} for topic in _EXPIRING})


def _wait_until_the_old_key_can_go(traffic: Traffic) -> None:
    def can_go() -> bool:
        # Kafka compacts a segment only once another has begun.
        for _ in range(2):
            faults.produce_all(traffic.client.producer, [Output(traffic.client.topic, os.urandom(8), b"", 0, [])])
            traffic.run(1.5)
        return procedures.key_standings(procedures.cabine(traffic, "keys", "status")).get("1") == "can_delete"

    traffic.wait(can_go, "`cabine keys status` to let the old key go", 90)


def _remove_what_is_old(traffic: Traffic, small: bool) -> None:
    """With every process stopped: its groups' offsets go, and so do the old key, the old catalogue and one disk."""
    sandbox = traffic.sandbox
    lane = traffic.lane
    children = procedures.running(traffic)
    for child in children:
        child.wanted = False
        child.send(signal.SIGTERM)
    traffic.wait(lambda: not any(child.alive for child in children), "each process to stop")
    groups = [lane.workers_group, lane.group("link"), lane.group("credit-check")]
    if small:
        client = AdminClient(lane.cluster.client())
        for result in client.delete_consumer_groups(groups).values():
            result.result(30)
    else:
        traffic.run(_GROUP_OFFSETS_LAST_S + 5)
    offsets = reading.group_offsets(lane.cluster, lane.workers_group, lane.places(topics.orders))
    traffic.expect(max(offsets.values()) < 0, "the workers' offsets to be gone")

    changes: Json = {"seal": {"retired": None}}
    if sandbox.catalog:
        changes["catalog"] = str(sandbox.folder / "new-catalog")
        shutil.copytree(sandbox.catalog, changes["catalog"], ignore=shutil.ignore_patterns("*.xml", "*.xlsx"))
    sandbox.reconfigure(traffic.ispb, changes)
    (sandbox.folder / f"{traffic.ispb}-seal.key").unlink()
    faults.lose_its_disk(traffic, sandbox.workers[0])
    procedures.restart(traffic, children)
    traffic.follow_settings()
    flows_again(traffic, "the old key's removal")


# Keys and certificates.


def _rotate_keys(traffic: Traffic) -> None:
    """The seal key and, in the same three restarts, the core's keys, the session key and Kafka's passwords."""
    sandbox = traffic.sandbox

    def core(**changes: object) -> Json:
        return {"clients": {"core": changes}}

    procedures.new_secret(traffic, "session.key")
    sandbox.renew_kafka_passwords()
    api_key = procedures.new_secret(traffic, "api-2.key")
    along = (
        core(keys={"2": procedures.new_secret(traffic, "core-2.key")}, active="1"),
        core(active="2"),
        core(keys={"1": None}, api_keys=[api_key]),
    )
    procedures.rotate_seal_key(traffic, along)
    (sandbox.folder / f"{traffic.ispb}-core.key").unlink()


def _renew_certificates(traffic: Traffic) -> None:
    """Ours for TLS and for signing, BCB's, and Kafka's authority. No process of Cabine's is restarted."""
    sandbox = traffic.sandbox
    folder = sandbox.folder
    children = procedures.running(traffic)
    starts = [each.starts for each in children]
    [link] = sandbox.links

    def read_again(name: str, *by: object) -> None:
        readers = [each for each in children if each in by]
        traffic.wait(
            lambda: all(each.said(f"{name} has been read again") for each in readers), f"`{name}` to be read", 240
        )

    sandbox.authority.issue(traffic.ispb).save(folder, f"{traffic.ispb}-tls")
    for ending in ("key", "pem"):
        shutil.copyfile(folder / f"{traffic.ispb}-signing-next.{ending}", folder / f"{traffic.ispb}-signing.{ending}")
    theirs = folder / "spi-signing.pem"
    theirs.write_bytes(theirs.read_bytes() + (folder / "spi-signing-next.pem").read_bytes())
    authority = Authority()
    old_authority = sandbox.kafka.ca.read_bytes()
    authority.root.save(folder, "kafka-ca-next")
    sandbox.kafka.ca.write_bytes(old_authority + (folder / "kafka-ca-next.pem").read_bytes())
    read_again("icom", link)
    read_again("signing", link)
    read_again("kafka", *children)
    read_again("signing", *sandbox.workers)

    traffic.follow_settings()
    sandbox.control("/rotate", {})
    sandbox.kafka.renew_certificate(authority)
    flows_again(traffic, "the new certificates")
    shutil.copyfile(folder / "spi-signing-next.pem", theirs)
    shutil.copyfile(folder / "kafka-ca-next.pem", sandbox.kafka.ca)
    traffic.follow_settings()
    traffic.run(3)
    flows_again(traffic, "the old certificates' removal")
    signers = {(each["direction"], each["xml"].partition(b"SerialNumber>")[2][:20]) for each in traffic.read("archive")}
    traffic.expect(len(signers) == 4, "two certificates to have signed each way")
    traffic.expect([each.starts for each in children] == starts, "no process to restart")


# A parked record has a seal of its own inside, which must outlive its key too.


def _park_an_authentic_record(traffic: Traffic) -> None:
    """As if the worker had failed on it."""
    lane = traffic.lane
    output = lane.output(topics.operations, "nobody's", PaymentDecided())
    record = Record(output.partition, 0, output.key, output.value, output.headers)
    parked = parking.describe(topics.operations.name, output.topic, record, Refused("error", "planted"), wall_clock())
    faults.produce_all(traffic.client.producer, [lane.output(PARKED, parked.id, parked)])


def _redrive_what_was_parked(traffic: Traffic) -> None:
    traffic.follow_settings()
    found = [traffic.lane.open(PARKED, record) for _, record in traffic.lane.history(PARKED) if record.value]
    unexpected = {each.cause for each in found} - {"error", "unauthenticated"}
    traffic.expect(not unexpected, f"nothing else to be parked, not {unexpected}")
    [parked] = [each for each in found if each.text == "planted"]
    with Operators(traffic) as operators:
        result = operators.do(Redrive(parked_id=parked.id), parked=parked)
    traffic.expect("seal" not in result.get("reason", ""), f"a record parked under the old key to be taken: {result}")
