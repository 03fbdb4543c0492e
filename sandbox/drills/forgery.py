"""Attempts to pay with less than it takes: a Kafka password, or the whole of one role's secrets."""

from collections import Counter
from dataclasses import replace
from typing import Any

from confluent_kafka import KafkaError, Message, Producer
from msgspec import json, structs

from cabine.agents.contracts import keys, topics, writers
from cabine.agents.contracts.actions import ROLES, Approve, Command, Redrive
from cabine.agents.contracts.records import AuthenticOrder, CommandReceived
from cabine.config import lanes
from cabine.config.seals import RoleKeys
from cabine.pix.facts import Evidence, Ordered, OrderReference, Screened
from cabine.pix.transfers import Context, Payment
from cabine.sandbox import people
from cabine.sandbox.bank.operators import Operators
from cabine.sandbox.drills.controls import rule_for_racer
from cabine.sandbox.drills.faults import copies_of, lose_its_disk, produce_all
from cabine.sandbox.drills.registry import all_settle, drill, flows_again
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams import commit, parking
from cabine.streams.clock import wall_clock
from cabine.streams.lane import Lane, Refused
from cabine.streams.parking import PARKED
from cabine.streams.processor import AnyTopic, Emission
from cabine.streams.seal import LANE, RoleSeals, Seals, derived_name
from cabine.streams.topic import CHANGELOG, Output, Record


def _options(small: bool) -> Options:
    return Options(brokers=1, secure=True, settings={"partitions": 2} | rule_for_racer(maximum_cents=0, approvals=1))


@drill(_options)
def forged_order(traffic: Traffic, small: bool) -> Json:
    """Each role tries to pay with its own keys and Kafka user; then Kafka's admin forges and replays, with no key."""
    traffic.run(1 if small else 10)
    traffic.drain()
    held = traffic.pay(context=Context(user="racer"))
    traffic.set_aside(held)
    with Operators(traffic) as operators:
        [(held_id, hold_key)] = operators.holds(1).items()
        thefts = _thefts(traffic, held_id, hold_key)
        figures = _as_each_role(traffic, thefts)
        _by_way_of_parked(traffic, operators, thefts)
        figures |= _as_kafkas_admin(traffic, thefts)
        traffic.expect(held not in traffic.outcomes, "the held order to stay held")
        operators.do(Approve(held_id), operation_key=hold_key)
    traffic.outcome(held)
    all_settle(traffic)
    alerts = Counter(each["kind"] for each in traffic.read("alerts"))
    traffic.expect(alerts["parked"] >= 2 and alerts["changelog_tampered"] >= 2, f"alerts for each, not {dict(alerts)}")
    return figures


def _thefts(traffic: Traffic, held_id: str, hold_key: str) -> list[Emission]:
    """Records that would pay, release a held order, or have one pass for settled."""
    now = wall_clock()
    name = f"E{traffic.ispb}{next(iter(traffic.incoming))[9:]}"
    theft = Payment(**people.payment(traffic.random, end_to_end_id=name, payer_ispb=traffic.ispb, accepted_at=now))
    order = OrderReference(client_id="core", order_id="theft", issued_at=now)
    approval = Command.of(Approve(held_id), "thief", list(ROLES), now, operation_key=hold_key)
    return [
        (topics.intake, keys.order_key("core", "theft"), AuthenticOrder(order, theft)),
        (topics.bulk, keys.order_key("core", "theft"), AuthenticOrder(order, theft)),
        (topics.operations, name, Ordered(order, theft, name)),
        (topics.operations, held_id, Screened("limits", released_at=now, approved=True)),
        (topics.operations, held_id, Evidence("settled", "M", "R", now)),
        (topics.operations, approval.id, CommandReceived(approval)),
        (topics.limits, hold_key, approval),
        (topics.payments_outbox, name, [name]),
    ]


def _as_each_role(traffic: Traffic, thefts: list[Emission]) -> Json:
    """Whatever Kafka lets through must be parked. The API and operators have the root keys, and Kafka denies them."""
    lane = traffic.lane
    results: Counter[Any] = Counter()

    def note(error: KafkaError | None, message: Message) -> None:
        results[error.code() if error else None] += 1

    for role in (*writers.ROLES, "api", "operator", "core", "gateway", "data"):
        producer = Producer(traffic.sandbox.kafka.cluster(traffic.sandbox.kafka_user(role)).client())
        for theft in thefts:
            for forger in _with_each_key_of(traffic, role, theft[0]):
                commit.produce(producer, forger.output(*theft), note)
        producer.flush()
    written = results.pop(None, 0)
    traffic.expect(results.keys() == {KafkaError.TOPIC_AUTHORIZATION_FAILED}, f"only denials, not {dict(results)}")

    def causes() -> list[str]:
        traffic.run(0.3)
        return [lane.open(PARKED, record).cause for _, record in lane.history(PARKED)]

    traffic.wait(lambda: causes() == ["broken_seal"] * written, f"each of the {written} that Kafka took to be parked")
    return {"denied": results.total(), "parked": written}


def _with_each_key_of(traffic: Traffic, role: str, topic: AnyTopic) -> list[Lane]:
    """The lane sealing with each key that the role holds, whatever topic that key is meant for."""
    lane = traffic.lane
    if role not in writers.ROLES:
        return [lane]
    active = lane.seals.active
    file = traffic.sandbox.settings.lanes[traffic.ispb].seal.roles[role]
    forgers = []
    for name, key in json.decode(file.read(), type=RoleKeys).keys.items():
        writer = name.split("/")[1]
        seals = RoleSeals({derived_name(active, writer, lane.name(topic)): key}, active, writer)
        forgers.append(replace(lane, seals=seals))
    return forgers


def _by_way_of_parked(traffic: Traffic, operators: Operators, thefts: list[Emission]) -> None:
    """The edges seal as the lane on a topic that they read, and park that as a stage's. An operator redrives it."""
    edges = lanes.declared(traffic.sandbox.settings_of("edges"), traffic.ispb, ["edges"])
    for topic, key, value in thefts:
        inner = edges.output(topics.credit_checks, key, value, writer=LANE)
        record = Record(inner.partition, 0, inner.key, inner.value, inner.headers)
        parked = parking.describe(topic.name, inner.topic, record, Refused("error", "planted"), wall_clock())
        produce_all(Producer(edges.cluster.client()), [edges.output(PARKED, parked.id, parked)])
        result = operators.do(Redrive(parked_id=parked.id), parked=parked)
        traffic.expect(result["state"] == "refused", f"a planted record not to be redriven to {topic.name}")


def _as_kafkas_admin(traffic: Traffic, thefts: list[Emission]) -> Json:
    lane = traffic.lane
    [worker] = traffic.sandbox.workers
    forger = replace(lane, seals=Seals({lane.seals.active: b"a guess at the key" * 2}, lane.seals.active))
    theft = Payment(**people.payment(traffic.random))
    forgeries: list[Output] = [
        structs.replace(traffic.client.signed("theft", theft, wall_clock()), headers=[]),
        *(forger.output(*each) for each in thefts),
        *(forger.output(CHANGELOG, f"order:core:{name}", None, number) for name in traffic.orders for number in (0, 1)),
    ]
    produce_all(traffic.client.producer, forgeries)
    inputs = topics.orders, topics.intake, topics.limits, topics.operations, topics.inbox, *topics.ALL_OUTBOXES
    replayed = sum(_replay(traffic, topic) for topic in (*inputs, CHANGELOG))
    flows_again(traffic, "the forgeries")
    worker.stop()
    _replay(traffic, CHANGELOG)
    lose_its_disk(traffic, worker)
    worker.start()
    _replay(traffic, topics.orders)
    flows_again(traffic, "a restore from the forged changelog")
    return {"forged": len(forgeries), "replayed": replayed}


def _replay(traffic: Traffic, topic: AnyTopic) -> int:
    """Writes every record of a topic again, seals and all."""
    copies = copies_of(traffic, topic)
    produce_all(traffic.client.producer, copies)
    return len(copies)
