"""Compares the orders that were sent, the simulator's ledger and the public topics.

It imports nothing of the cabine's or the simulator's, so that no mistake of theirs can cancel out here. It reads Kafka
as a core would, with the published schemas.
"""

import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

import fastavro
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition
from fastavro.schema import fingerprint, to_parsing_canonical_form

from cabine.sandbox.needless import Conditions, needless

Json = dict[str, Any]
_MAX_PROBLEMS_SHOWN = 20
# Avro's single-object header: two marker bytes, and the schema's fingerprint.
_HEADER_BYTES = 10
_OUTCOME_FIELDS = ("operation_id", "order_id", "direction", "amount_cents", "accounting_date")


@dataclass
class Audit:
    """What was counted and found. It is clean if `problems` is empty."""

    orders: int
    incoming: int
    settled: int
    rejected: int
    lost: int = 0
    duplicated: int = 0
    balance_difference_cents: int = 0
    # These lose no money, so they are counted and are no problem here. A drill fails on any.
    needlessly_rejected: int = 0
    needless_causes: dict[str, int] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def fault(self, text: str) -> None:
        if len(self.problems) < _MAX_PROBLEMS_SHOWN:
            self.problems.append(text)

    def expect_one(self, what: str, found: list[Json]) -> None:
        if not found:
            self.lost += 1
            self.fault(f"{what} has no outcome")
        elif len(found) > 1:
            self.duplicated += len(found) - 1
            self.fault(f"{what} has {len(found)} outcomes")


def _schemas(name: str) -> dict[str, Any]:
    """Each published version of a topic's schema, by its fingerprint, the latest last."""
    package = find_spec("cabine.schemas")
    assert package is not None and package.origin is not None
    files = sorted(Path(package.origin).with_name("released").glob(f"{name}.*.avsc"))
    found = [json.loads(file.read_bytes()) for file in files]
    return {fingerprint(to_parsing_canonical_form(each), "CRC-64-AVRO"): fastavro.parse_schema(each) for each in found}


def read_topic(client: Json, ispb: str, name: str) -> Iterator[Json]:
    """Every committed record of a public topic. `client` holds librdkafka's settings for reaching the cluster."""
    schemas = _schemas(name)
    *_, latest = schemas.values()
    settings = {
        "group.id": f"pix.{ispb}.reader",
        "isolation.level": "read_committed",
        "enable.partition.eof": True,
        "enable.auto.commit": False,
        "fetch.wait.max.ms": 20,
    }
    with closing(Consumer(client | settings)) as consumer:
        topic = f"pix.{ispb}.{name}"
        unfinished = set(consumer.list_topics(topic, 30).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unfinished])
        while unfinished:
            message = consumer.poll(60)
            if message is None:
                raise TimeoutError(f"could not read {topic} to its end")
            if (error := message.error()) is None:
                body = io.BytesIO(message.value() or b"")
                schema = schemas[body.read(_HEADER_BYTES)[2:].hex()]
                yield cast(Json, fastavro.schemaless_reader(body, schema, None if schema is latest else latest))
            elif error.code() == KafkaError._PARTITION_EOF:
                unfinished.discard(message.partition() or 0)
            elif error.fatal():
                raise KafkaException(error)


def audit(
    orders: Mapping[str, int],
    ledger: Json,
    settled: Iterable[Json],
    rejected: Iterable[Json],
    events: Iterable[Json],
    conditions: Conditions | None = None,
) -> Audit:
    """Makes every check. `orders` has the amount of each order id that must have an outcome."""
    outcomes: list[Json] = [
        {"state": state} | {name: record.get(name) for name in _OUTCOME_FIELDS}
        for state, records in (("settled", settled), ("rejected", rejected))
        for record in records
    ]
    entries = {entry["id"]: entry for entry in ledger["entries"]}
    states = Counter(outcome["state"] for outcome in outcomes)
    incoming = sum(entry["direction"] == "incoming" for entry in entries.values())
    result = Audit(orders=len(orders), incoming=incoming, settled=states["settled"], rejected=states["rejected"])
    by_operation = _grouped(outcomes, "operation_id")

    by_order = _grouped(outcomes, "order_id")
    for order_id in orders:
        result.expect_one(f"order {order_id}", by_order[order_id])
    _check_entries(result, list(entries.values()), by_operation)
    for outcome in outcomes:
        _compare(result, outcome, entries.get(outcome["operation_id"]), orders)
    _check_balance(result, outcomes, ledger["balance_change_cents"])
    for violation in ledger["violations"]:
        result.fault(violation)
    rejections = _check_events(result, events, by_operation)
    if conditions:
        found = needless(rejections, conditions)
        result.needlessly_rejected = len(found)
        result.needless_causes = dict(Counter(f"{each['direction']} {each['cause']} {each['code']}" for each in found))
    return result


def _grouped(outcomes: list[Json], by: str) -> defaultdict[str, list[Json]]:
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[outcome[by]].append(outcome)
    return groups


def _check_entries(result: Audit, entries: list[Json], by_operation: defaultdict[str, list[Json]]) -> None:
    """Checks that each of the SPI's entries has an outcome. Lost orders must have been counted already."""
    # An outgoing entry without an outcome is its order's loss, or else a second payment of one.
    unaccounted = [entry for entry in entries if entry["direction"] == "outgoing" and not by_operation[entry["id"]]]
    for entry in unaccounted[result.lost :]:
        result.duplicated += 1
        result.fault(f"the SPI has {entry['id']}, which is the outcome of no order")
    for entry in entries:
        if entry["direction"] == "incoming":
            result.expect_one(f"incoming {entry['id']}", by_operation[entry["id"]])


def _check_balance(result: Audit, outcomes: list[Json], balance_change_cents: int) -> None:
    signs = {"incoming": 1, "outgoing": -1}
    ours = sum(signs[each["direction"]] * each["amount_cents"] for each in outcomes if each["state"] == "settled")
    result.balance_difference_cents = ours - balance_change_cents
    if result.balance_difference_cents:
        result.fault(f"`settled` and the Conta PI differ by {result.balance_difference_cents} centavos")


def _compare(result: Audit, outcome: Json, entry: Json | None, orders: Mapping[str, int]) -> None:
    """Checks one outcome against its order, and against the SPI's entry."""
    name = outcome["operation_id"]
    if outcome["direction"] == "outgoing" and orders.get(outcome["order_id"]) != outcome["amount_cents"]:
        result.fault(
            f"{name} is for {outcome['amount_cents']} centavos, which no order {outcome['order_id']} asked for"
        )
    if entry is None:
        if outcome["state"] == "settled" or outcome["direction"] == "incoming":
            result.fault(f"{name} is {outcome['state']}, but the SPI never had it")
        return
    # The SPI may not have timed out yet an operation that we have refused.
    refused_first = (entry["state"], entry["direction"], outcome["state"]) == ("pending", "incoming", "rejected")
    for aspect in ("direction", "amount_cents") if refused_first else ("direction", "amount_cents", "state"):
        if outcome[aspect] != entry[aspect]:
            result.fault(f"{name} has {aspect} {outcome[aspect]}, but at the SPI {entry[aspect]}")
    if outcome["state"] == "settled" and str(outcome["accounting_date"]) != str(entry["accounting_date"]):
        result.fault(f"{name} has another accounting date than the SPI gave it")


def _check_events(result: Audit, events: Iterable[Json], outcomes: Mapping[str, list[Json]]) -> list[Json]:
    """Checks that each operation's events follow one another, keep a final status, and end in its outcome.

    Returns the events that rejected one.
    """
    rejections = []
    # The sequence and status of each operation's latest event.
    last: dict[str, tuple[int, str]] = {}
    for event in events:
        name = event["operation_id"]
        sequence, status = last.get(name, (0, "new"))
        if (event["sequence"], event["previous_status"]) != (sequence + 1, status):
            result.fault(f"event {event['event_id']} does not follow the one before it")
        if status in ("settled", "rejected") and event["status"] != status:
            result.fault(f"event {event['event_id']} changes a final status")
        if event["status"] == "rejected" != status:
            rejections.append(event)
        last[name] = event["sequence"], event["status"]
    for name, found in outcomes.items():
        _, status = last.get(name, (0, "new"))
        if found and status != found[0]["state"]:
            result.fault(f"the events of {name} do not end in its outcome")
    return rejections
