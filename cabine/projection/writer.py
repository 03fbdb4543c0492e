"""What each topic's records do to the projection."""

import sqlite3
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from typing import Any, ClassVar

from msgspec import msgpack

from cabine.agents.contracts import topics
from cabine.agents.contracts.keys import order_key
from cabine.agents.contracts.records import StatementLines
from cabine.pix.service_levels import SERVICE_LEVELS
from cabine.pix.time import MINUTE, Instant
from cabine.projection import balance, reconciliation
from cabine.streams.parking import PARKED, Parked
from cabine.streams.reading import Place
from cabine.streams.topic import Record, Topic

Json = dict[str, Any]

# The upper bounds of the latency histograms. Every target of BCB's is one of them.
BOUNDS_MS = (10, 25, 50, 100, 150, 250, 400, 600, 900, 1400, 1500, 2300, 2800, 4600, 10_000, 40_000, 3_600_000)
# The events on which each instant first shows.
_SET_BY = {
    "sent_at": ("posted", "post_recorded"),
    "settled_at": ("settled_by_spi",),
    "finished_at": ("settled_by_spi",),
}
# For each service level, the events that may bring the last of its two instants.
_COMPLETED_BY = [(level, {*_SET_BY[level.end], *_SET_BY.get(level.start, ())}) for level in SERVICE_LEVELS]
# The minute under which `minutes` keeps its counts over all time.
ALL_TIME = 0

_ADD_TO_MINUTE = """
    INSERT INTO minutes (minute, name, count, total) VALUES (?, ?, ?, ?)
    ON CONFLICT (minute, name) DO UPDATE SET count = count + excluded.count, total = total + excluded.total
"""


class Writer:
    """Applies records, and commits them with their positions. A record that comes again counts once."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._execute = database.execute
        self._operation_columns = [column["name"] for column in database.execute("PRAGMA table_info(operations)")]
        # These three are written at the commit, so that each row is written once.
        self._latest_events: dict[str, Json] = {}
        self._counts: Counter[tuple[int, str]] = Counter()
        self._totals: Counter[tuple[int, str]] = Counter()
        self._changed: set[str] = set()

    def apply(self, topic: Topic[Any], record: Record) -> None:
        self.HANDLERS[topic](self, record.value and topic.decode(record.value), record)

    def commit(self, positions: dict[Place, int]) -> set[str]:
        """Commits, and gives the keys that someone may be waiting on: those of the changed orders and views."""
        columns = self._operation_columns
        self._database.executemany(
            f"REPLACE INTO operations VALUES ({', '.join('?' * len(columns))})",
            ([event[column] for column in columns] for event in self._latest_events.values()),
        )
        for (minute, name), count in self._counts.items():
            for period in (minute, ALL_TIME):
                self._execute(_ADD_TO_MINUTE, (period, name, count, self._totals[minute, name]))
        self._database.executemany(
            "REPLACE INTO positions (topic, partition, next) VALUES (?, ?, ?)",
            ((topic, partition, offset) for (topic, partition), offset in positions.items()),
        )
        self._database.commit()
        self._latest_events.clear()
        self._counts.clear()
        self._totals.clear()
        changed = self._changed
        self._changed = set()
        return changed

    def _count(self, at: Instant, name: str, amount: int = 0) -> None:
        key = at // MINUTE, name
        self._counts[key] += 1
        self._totals[key] += amount

    def _note_order(self, event_or_outcome: Json) -> None:
        if event_or_outcome["order_id"] is not None:
            self._changed.add(order_key(event_or_outcome["client_id"], event_or_outcome["order_id"]))

    def _event(self, event: Json, record: Record) -> None:
        inserted = self._execute(
            "INSERT OR IGNORE INTO events (operation_id, sequence, message_id, resource_id, data) "
            "VALUES (?, ?, ?, ?, ?)",
            (event["operation_id"], event["sequence"], event["message_id"], event["resource_id"], record.value),
        )
        if not inserted.rowcount:
            return
        self._latest_events[event["operation_id"]] = event
        self._note_order(event)
        if event["event"] in ("imported_settled", "imported_rejected"):
            self._execute(
                "INSERT OR IGNORE INTO outcomes (operation_id, finished_at) VALUES (:operation_id, :occurred_at)", event
            )
        has_just_settled = event["status"] == "settled" and event["previous_status"] != "settled"
        if has_just_settled and event["settled_at"]:
            self._count(event["settled_at"], f"booked {event['direction']}", event["amount_cents"])
        if event["priority"] == "PAGPRI":
            self._count_latencies(event)

    def _count_latencies(self, event: Json) -> None:
        # An earlier release's events do not say when a credit became available.
        event["available_at"] = event["available_at"] or event["received_at"]
        for level, completing_events in _COMPLETED_BY:
            applies = event["event"] in completing_events and event["direction"] == level.direction
            if applies and event[level.start] and event[level.end]:
                duration_ms = max(0, event[level.end] - event[level.start])
                bound_ms = BOUNDS_MS[min(bisect_left(BOUNDS_MS, duration_ms), len(BOUNDS_MS) - 1)]
                self._count(event["occurred_at"], f"latency {level.name} {bound_ms}", duration_ms)

    def _outcome(self, outcome: Json, record: Record) -> None:
        state = "rejected" if "cause" in outcome else "settled"
        finished_at = outcome["finished_at"]
        inserted = self._execute(
            "INSERT OR IGNORE INTO outcomes (operation_id, state, finished_at, data) VALUES (?, ?, ?, ?)",
            (outcome["operation_id"], state, finished_at, record.value),
        )
        if not inserted.rowcount:
            return
        if state == "settled":
            self._count(
                outcome["settled_at"] or finished_at, f"settled {outcome['direction']}", outcome["amount_cents"]
            )
        else:
            self._count(finished_at, f"cause {outcome['cause']}")
            # No amount: a rejected order can be for any amount at all, which no sum could hold.
            self._count(finished_at, f"rejected {outcome['direction']} {outcome['code'] or outcome['cause']}")
        self._note_order(outcome)

    def _archived(self, message: Json, record: Record) -> None:
        self._execute(
            "INSERT OR IGNORE INTO archive (message_id, resource_id, definition, direction, at, partition, offset) "
            "VALUES (:message_id, :resource_id, :definition, :direction, :archived_at, :partition, :offset)",
            message | {"partition": record.partition, "offset": record.offset},
        )

    def _alert(self, alert: Json, record: Record) -> None:
        inserted = self._execute(
            "INSERT OR IGNORE INTO alerts (event_id, at, kind, severity, text, subject, count) "
            "VALUES (:event_id, :raised_at, :kind, :severity, :text, :subject, :count)",
            alert,
        )
        if inserted.rowcount:
            self._count(alert["raised_at"], f"alert {alert['kind']} {alert['severity']}")

    def _entry(self, entry: Json, record: Record) -> None:
        self._execute(
            "INSERT OR IGNORE INTO entries (event_id, at, participant, kind, reference, amount_cents, balance_cents) "
            "VALUES (:event_id, :occurred_at, :participant, :kind, :reference, :amount_cents, :balance_cents)",
            entry,
        )

    def _view(self, view: Json | None, record: Record) -> None:
        key = record.key.decode()
        kind, _, name = key.partition("/")
        if view is None:
            self._execute("DELETE FROM views WHERE kind = ? AND name = ?", (kind, name))
            return
        self._execute(
            "REPLACE INTO views (kind, name, at, data) VALUES (?, ?, ?, ?)",
            (kind, name, view["at"], msgpack.encode(view)),
        )
        self._changed.add(key)
        if kind == "balance":
            self._execute(
                "INSERT OR IGNORE INTO readings (at, cents) VALUES (?, ?)", (view["as_of"], balance.total_cents(view))
            )

    def _parked(self, parked: Parked | None, record: Record) -> None:
        if parked is None:
            self._execute("DELETE FROM parked WHERE id = ?", (record.key.decode(),))
            return
        self._execute(
            "REPLACE INTO parked (id, at, topic, cause, text, data) VALUES (?, ?, ?, ?, ?, ?)",
            (parked.id, parked.parked_at, parked.topic, parked.cause, parked.text, record.value),
        )

    def _statement(self, part: StatementLines, record: Record) -> None:
        reconciliation.store(self._database, part)

    # The topics that the projection follows.
    HANDLERS: ClassVar[dict[Topic[Any], Callable[[Writer, Any, Record], None]]] = {
        topics.events: _event,
        topics.settled: _outcome,
        topics.rejected: _outcome,
        topics.archive: _archived,
        topics.alerts: _alert,
        topics.positions: _entry,
        topics.views: _view,
        topics.statements: _statement,
        PARKED: _parked,
    }
