"""What each topic's records do to the projection."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from msgspec import msgpack
from msgspec.structs import asdict

from cabine.agents.contracts import topics
from cabine.agents.contracts.records import StatementLines
from cabine.projection import balance, messages, operations, reconciliation, schema
from cabine.projection.counters import Counters
from cabine.projection.database import Database
from cabine.projection.histories import Histories
from cabine.streams.parking import PARKED, Parked
from cabine.streams.processor import AnyTopic
from cabine.streams.topic import Record

Json = dict[str, Any]
type Records = Mapping[AnyTopic, Sequence[Record]]


def _only(fields: Json, *names: str) -> Json:
    return {name: fields[name] for name in names}


class Writer:
    """Applies records, inside its caller's transaction. A record that comes again counts once."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._histories = Histories(database)

    def apply(self, records: Records) -> set[str]:
        """Returns the keys that someone may be waiting on: those of the changed orders and views."""
        self._counters = Counters()
        self._changed = operations.store(self._histories, self._counters, records)
        messages.store_archived(self._database, records.get(topics.archive, ()))
        for topic, handler in self._HANDLERS.items():
            for record in records.get(topic, ()):
                handler(self, record.value and topic.decode(record.value), record)
        self._counters.store(self._database)
        return self._changed

    def _alert(self, alert: Json, record: Record) -> None:
        row = _only(alert, "event_id", "kind", "severity", "text", "subject", "count") | {"at": alert["raised_at"]}
        if not self._database.count("alerts WHERE event_id = :id", id=alert["event_id"]):
            self._database.put(schema.alerts, row)
            self._counters.count(alert["raised_at"], f"alert {alert['kind']} {alert['severity']}")

    def _entry(self, entry: Json, record: Record) -> None:
        row = _only(entry, "event_id", "participant", "kind", "reference", "amount_cents", "balance_cents")
        self._database.put(schema.entries, row | {"at": entry["occurred_at"]}, keep_old=True)

    def _view(self, view: Json | None, record: Record) -> None:
        key = record.key.decode()
        kind, _, name = key.partition("/")
        if view is None:
            self._database.execute("DELETE FROM views WHERE kind = :kind AND name = :name", kind=kind, name=name)
            return
        self._database.put(schema.views, {"kind": kind, "name": name, "at": view["at"], "data": msgpack.encode(view)})
        self._changed.add(key)
        if kind == "balance":
            reading = {"at": view["as_of"], "cents": balance.total_cents(view)}
            self._database.put(schema.readings, reading, keep_old=True)

    def _parked(self, parked: Parked | None, record: Record) -> None:
        if parked is None:
            self._database.execute("DELETE FROM parked WHERE id = :id", id=record.key.decode())
            return
        row = _only(asdict(parked), "id", "topic", "cause", "text")
        self._database.put(schema.parked, row | {"at": parked.parked_at, "number": record.offset, "data": record.value})

    def _statement(self, part: StatementLines, record: Record) -> None:
        reconciliation.store(self._database, part)

    _HANDLERS: ClassVar[dict[AnyTopic, Callable[[Writer, Any, Record], None]]] = {
        topics.alerts: _alert,
        topics.positions: _entry,
        topics.views: _view,
        topics.statements: _statement,
        PARKED: _parked,
    }
    # The large topics, whose records may be applied in any order; and all that the projection follows.
    UNORDERED = (*topics.OF_OPERATIONS, topics.archive)
    TOPICS = (*UNORDERED, *_HANDLERS)
