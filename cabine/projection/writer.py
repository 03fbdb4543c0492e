"""What each topic's records do to the projection."""

import sqlite3
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from typing import Any

from msgspec import msgpack

from cabine.agents.contracts import topics
from cabine.agents.contracts.records import StatementLines
from cabine.agents.stages.setup import order_key
from cabine.pix.service_levels import SERVICE_LEVELS
from cabine.pix.time import MINUTE, Instant
from cabine.projection import reconciliation
from cabine.streams.parking import PARKED, Parked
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
_PURGED_AT_ONCE = 5000


class Writer:
    SOURCES: dict[Topic[Any], str] = {
        topics.events: "_event",
        topics.settled: "_outcome",
        topics.rejected: "_outcome",
        topics.archive: "_archived",
        topics.alerts: "_alert",
        topics.positions: "_entry",
        topics.views: "_view",
        topics.statements: "_statement",
        PARKED: "_parked",
    }

    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute
        self._database = database
        self._columns = [column["name"] for column in database.execute("PRAGMA table_info(operations)")]
        self._operations: dict[str, Json] = {}
        self._counts: Counter[tuple[int, str]] = Counter()
        self._totals: Counter[tuple[int, str]] = Counter()
        # What someone may be waiting for: order keys, and the keys of views.
        self._changed: set[str] = set()
        self.handlers: dict[Topic[Any], Callable[[Any, Record], None]] = {
            topic: getattr(self, method) for topic, method in self.SOURCES.items()
        }

    def commit(self, positions: dict[tuple[str, int], int]) -> set[str]:
        many = self._database.executemany
        rows = ([event[name] for name in self._columns] for event in self._operations.values())
        many(f"REPLACE INTO operations VALUES ({', '.join('?' * len(self._columns))})", rows)
        many(
            "INSERT INTO minutes VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE "
            "SET count = count + excluded.count, total = total + excluded.total",
            (
                (at, name, n, self._totals[minute, name])
                for (minute, name), n in self._counts.items()
                for at in (minute, 0)
            ),
        )
        many("REPLACE INTO positions VALUES (?, ?, ?)", ((*place, at) for place, at in positions.items()))
        self._database.commit()
        changed, self._changed = self._changed, set()
        for pending in (self._operations, self._counts, self._totals):
            pending.clear()
        return changed

    def purge(self, before: Instant) -> bool:
        """Drops some of what is older than the retention, and says whether there is more. Open operations stay."""
        limit = before, _PURGED_AT_ONCE
        old = [
            tuple(row) for row in self._run("SELECT operation_id FROM outcomes WHERE finished_at < ? LIMIT ?", limit)
        ]
        for table in ("events", "operations", "outcomes"):
            self._database.executemany(f"DELETE FROM {table} WHERE operation_id = ?", old)
        more = len(old) == _PURGED_AT_ONCE
        for table in ("archive", "alerts", "entries", "transfers", "listed_settlements", "readings"):
            found = self._run(
                f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE at < ? LIMIT ?)", limit
            )
            more |= found.rowcount == _PURGED_AT_ONCE
        self._run("DELETE FROM minutes WHERE minute BETWEEN 1 AND ?", (before // MINUTE - 1,))
        reconciliation.purge(self._database, before)
        self._database.commit()
        return more

    def _count(self, at: Instant, name: str, amount: int) -> None:
        self._counts[at // MINUTE, name] += 1
        self._totals[at // MINUTE, name] += amount

    def _event(self, event: Json, record: Record) -> None:
        row = event["operation_id"], event["sequence"], event["message_id"], event["resource_id"], record.value
        if not self._run("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?)", row).rowcount:
            return
        self._operations[event["operation_id"]] = event
        if event["order_id"] is not None:
            self._changed.add(order_key(event["client_id"], event["order_id"]))
        if event["event"] in ("imported_settled", "imported_rejected"):
            self._run("INSERT OR IGNORE INTO outcomes VALUES (?, NULL, ?, NULL)", (row[0], event["occurred_at"]))
        if event["status"] == "settled" and event["previous_status"] != "settled" and event["settled_at"]:
            self._count(event["settled_at"], f"booked {event['direction']}", event["amount_cents"])
        if event["priority"] != "PAGPRI":
            return
        for level in SERVICE_LEVELS:
            start, end = event[level.start], event[level.end]
            completes = event["event"] in _SET_BY[level.end] or event["event"] in _SET_BY.get(level.start, ())
            if completes and start and end and event["direction"] == level.direction:
                duration_ms = max(0, end - start)
                bound = BOUNDS_MS[min(bisect_left(BOUNDS_MS, duration_ms), len(BOUNDS_MS) - 1)]
                self._count(event["occurred_at"], f"latency {level.name} {bound}", duration_ms)

    def _outcome(self, outcome: Json, record: Record) -> None:
        state = "rejected" if "cause" in outcome else "settled"
        row = outcome["operation_id"], state, outcome["finished_at"], record.value
        if not self._run("INSERT OR IGNORE INTO outcomes VALUES (?, ?, ?, ?)", row).rowcount:
            return
        if state == "settled":
            self._count(
                outcome["settled_at"] or outcome["finished_at"],
                f"settled {outcome['direction']}",
                outcome["amount_cents"],
            )
        else:
            self._count(outcome["finished_at"], f"cause {outcome['cause']}", 0)
            # A rejected order can be for any amount at all, which no sum could hold.
            self._count(
                outcome["finished_at"], f"rejected {outcome['direction']} {outcome['code'] or outcome['cause']}", 0
            )
        if outcome["order_id"] is not None:
            self._changed.add(order_key(outcome["client_id"], outcome["order_id"]))

    def _archived(self, message: Json, record: Record) -> None:
        row = [message[name] for name in ("message_id", "resource_id", "definition", "direction", "archived_at")]
        self._run("INSERT OR IGNORE INTO archive VALUES (?, ?, ?, ?, ?, ?, ?)", (*row, record.partition, record.offset))

    def _alert(self, alert: Json, record: Record) -> None:
        row = [alert[name] for name in ("event_id", "raised_at", "kind", "severity", "text", "subject")]
        if self._run("INSERT OR IGNORE INTO alerts VALUES (?, ?, ?, ?, ?, ?)", row).rowcount:
            self._count(alert["raised_at"], f"alert {alert['kind']}", 0)

    def _entry(self, entry: Json, record: Record) -> None:
        names = "event_id", "occurred_at", "participant", "kind", "reference", "amount_cents", "balance_cents"
        self._run("INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", [entry[name] for name in names])

    def _view(self, view: Json | None, record: Record) -> None:
        key = record.key.decode()
        kind, _, name = key.partition("/")
        if view is None:
            self._run("DELETE FROM views WHERE kind = ? AND name = ?", (kind, name))
        else:
            self._run("REPLACE INTO views VALUES (?, ?, ?, ?)", (kind, name, view["at"], msgpack.encode(view)))
            self._changed.add(key)
            if kind == "balance":
                reading = view["as_of"], view["available_cents"] + view["blocked_cents"]
                self._run("INSERT OR IGNORE INTO readings (at, cents) VALUES (?, ?)", reading)

    def _parked(self, parked: Parked | None, record: Record) -> None:
        if parked is None:
            self._run("DELETE FROM parked WHERE id = ?", (record.key.decode(),))
        else:
            row = parked.id, parked.parked_at, parked.topic, parked.cause, parked.text, record.value
            self._run("REPLACE INTO parked VALUES (?, ?, ?, ?, ?, ?)", row)

    def _statement(self, part: StatementLines, record: Record) -> None:
        reconciliation.store(self._database, part)
