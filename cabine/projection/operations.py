"""Stores what `events`, `settled` and `rejected` say of each operation, and finds it again.

Records may come in any order, and twice. So a row is made from the latest event in its history, and what is counted is
the difference between the row before and the row after.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import batched
from operator import attrgetter
from typing import Any

from msgspec import Struct

from cabine.agents.contracts import topics
from cabine.agents.contracts.keys import order_key
from cabine.pix.service_levels import SERVICE_LEVELS
from cabine.pix.time import DAY, Instant
from cabine.projection import columns, messages, schema
from cabine.projection.counters import Counters
from cabine.projection.histories import Histories, History
from cabine.projection.queries import day_of_operation, key_of, midnight
from cabine.streams.processor import AnyTopic
from cabine.streams.topic import Record

_IDS_PER_QUERY = 5000


class _Event(Struct, gc=False):
    operation_id: str
    sequence: int
    end_to_end_id: str
    client_id: str
    order_id: str | None
    direction: str
    priority: str | None
    amount_cents: int
    status: str
    message_id: str | None
    resource_id: str | None
    occurred_at: Instant
    created_at: Instant
    accepted_at: Instant | None
    received_at: Instant | None
    available_at: Instant | None
    sent_at: Instant | None
    settled_at: Instant | None
    finished_at: Instant | None
    accounting_date: int | None


class _Outcome(Struct, gc=False):
    operation_id: str
    direction: str
    amount_cents: int
    finished_at: Instant
    settled_at: Instant | None
    cause: str | None
    code: str | None


# Reading.


def select(histories: Histories, where: str, **arguments: object) -> list[History]:
    """The histories that have an event, of the rows that meet a condition. It may go on to order and limit them."""
    query = f"SELECT history FROM operations WHERE status IS NOT NULL AND {where}"
    return [histories.read(data) for data in histories.database.column(query, **arguments)]


def by_id(histories: Histories, operation_ids: Iterable[str]) -> dict[str, History]:
    """With those that have only an outcome so far."""
    by_day = defaultdict(list)
    for name in operation_ids:
        by_day[day_of_operation(name)].append(name)
    query = "SELECT operation_id, history FROM operations WHERE day = :day AND operation_id IN :ids"
    return {
        row["operation_id"]: histories.read(row["history"])
        for day, names in by_day.items()
        for some in batched(names, _IDS_PER_QUERY, strict=False)
        for row in histories.database.rows(query, day=day, ids=list(some))
    }


def by_order_id(histories: Histories, order_ids: Sequence[str]) -> list[History]:
    """Those of any client, oldest first. The caller must check each one's `order_id`."""
    return select(histories, "order_key IN :keys ORDER BY created_at", keys=[key_of(each) for each in order_ids])


# Writing.


def store(histories: Histories, counters: Counters, records: Mapping[AnyTopic, Sequence[Record]]) -> set[str]:
    """Returns the order keys of the operations that have changed."""
    events = _read(topics.events, records, _Event)
    outcomes = {topic.name: _read(topic, records, _Outcome) for topic in (topics.settled, topics.rejected)}
    names = {event.operation_id for event, _ in events}
    names |= {outcome.operation_id for of_a_state in outcomes.values() for outcome, _ in of_a_state}
    stored = by_id(histories, names)
    last_events = [each.last_event for each in stored.values() if each.events]
    before = {each.operation_id: each for each in columns.read("events", last_events, _Event.__struct_fields__, _Event)}

    found = defaultdict(History, stored)
    latest = dict(before)
    finished_at = {}
    for event, value in events:
        name = event.operation_id
        found[name].events.setdefault(event.sequence, value)
        if name not in latest or latest[name].sequence < event.sequence:
            latest[name] = event
    for state, of_that_state in outcomes.items():
        for outcome, value in of_that_state:
            history = found[outcome.operation_id]
            finished_at[outcome.operation_id] = outcome.finished_at
            if history.outcome is None:
                history.state = state
                history.outcome = value
                _count_outcome(counters, outcome)
    for name, event in latest.items():
        _count_news(counters, event, before.get(name))

    rows = [_row(name, latest.get(name), finished_at.get(name), found[name], histories) for name in sorted(names)]
    histories.database.put_whole(schema.operations, rows)
    mentions = ((each.occurred_at // DAY, each.message_id, each.resource_id, each.operation_id) for each, _ in events)
    messages.store_mentions(histories.database, mentions)
    return {order_key(each.client_id, each.order_id) for each in latest.values() if each.order_id is not None}


def _read[T: Struct](
    topic: AnyTopic, records: Mapping[AnyTopic, Sequence[Record]], kind: type[T]
) -> list[tuple[T, bytes]]:
    values = [record.value for record in records.get(topic, ()) if record.value]
    return list(zip(columns.read(topic.name, values, kind.__struct_fields__, kind), values, strict=True))


def _row(
    name: str, event: _Event | None, finished_at: Instant | None, history: History, histories: Histories
) -> tuple[Any, ...]:
    """In the order of `schema.operations`."""
    key = day_of_operation(name), name
    rest = history.outcome is not None, histories.write(history)
    if event is None:
        return *key, *[None] * 6, finished_at, None, None, *rest
    booked_on = event.accounting_date if event.settled_at is None else None
    return (
        *key,
        None if event.end_to_end_id == name else event.end_to_end_id,
        None if event.order_id is None else key_of(event.order_id),
        # An invalid order can be for any amount at all.
        event.amount_cents if event.direction == "incoming" else -max(0, event.amount_cents),
        event.status,
        event.created_at,
        event.settled_at,
        event.finished_at,
        booked_on,
        booked_on and midnight(booked_on),
        *rest,
    )


def _count_outcome(counters: Counters, outcome: _Outcome) -> None:
    if outcome.cause is None:
        counters.count(outcome.settled_at or outcome.finished_at, f"settled {outcome.direction}", outcome.amount_cents)
    else:
        counters.count(outcome.finished_at, f"cause {outcome.cause}")
        counters.count(outcome.finished_at, f"rejected {outcome.direction} {outcome.code or outcome.cause}")


# By direction: each service level's name, its two instants, and whether it is only of what the SPI has settled.
_LEVELS = {
    direction: [
        (level.name, attrgetter(level.start, level.end), level.end != "sent_at")
        for level in SERVICE_LEVELS
        if level.direction == direction
    ]
    for direction in ("outgoing", "incoming")
}


def _count_news(counters: Counters, event: _Event, before: _Event | None) -> None:
    """Counts what the latest event shows, and the one that was latest before did not."""
    settled_at = _settled_at(event)
    was_settled = before is not None and _settled_at(before) is not None
    if settled_at and not was_settled:
        counters.count(settled_at, f"booked {event.direction}", event.amount_cents)
    if event.priority != "PAGPRI" or event.sent_at is None:
        return
    # An earlier release's events do not say when a credit became available.
    event.available_at = event.available_at or event.received_at
    was_sent = before is not None and before.sent_at is not None
    for level, instants, needs_settling in _LEVELS[event.direction]:
        is_news = (settled_at and not (was_settled and was_sent)) if needs_settling else not was_sent
        start, end = instants(event)
        if is_news and start and end:
            counters.count_latency(end, level, max(0, end - start))


def _settled_at(event: _Event) -> Instant | None:
    return event.settled_at if event.status == "settled" else None
