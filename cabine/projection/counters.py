"""Counts and totals by minute, under names such as `settled outgoing`. The charts and the metrics are made of them.

`booked` is as `settled`, but with imported operations, and without those that have no instant of settlement.
"""

from bisect import bisect_left
from collections import defaultdict

from cabine.pix.time import MINUTE, Instant
from cabine.projection import schema
from cabine.projection.database import Database

# The upper bounds of the latency histograms. Every target of BCB's is one of them.
BOUNDS_MS = (10, 25, 50, 100, 150, 250, 400, 600, 900, 1400, 1500, 2300, 2800, 4600, 10_000, 40_000, 3_600_000)
# The minute under which the counts over all time are kept.
ALL_TIME = 0


class Counters:
    """What one transaction adds."""

    def __init__(self) -> None:
        self._amounts: defaultdict[tuple[int, str], list[int]] = defaultdict(list)

    def count(self, at: Instant, name: str, amount: int = 0) -> None:
        self._amounts[at // MINUTE, name].append(amount)

    def count_latency(self, at: Instant, level: str, duration_ms: int) -> None:
        bound_ms = BOUNDS_MS[bisect_left(BOUNDS_MS, duration_ms, hi=len(BOUNDS_MS) - 1)]
        self._amounts[at // MINUTE, f"latency {level} {bound_ms}"].append(duration_ms)

    def store(self, database: Database) -> None:
        if not self._amounts:
            return
        minutes = sorted({ALL_TIME, *(minute for minute, _ in self._amounts)})
        stored = database.rows("SELECT * FROM minutes WHERE minute IN :minutes", minutes=minutes)
        before = {(row["minute"], row["name"]): row for row in stored}
        rows = {}
        for (minute, name), amounts in self._amounts.items():
            for period in {minute, ALL_TIME}:
                empty = {"minute": period, "name": name, "count": 0, "total": 0}
                row = rows[period, name] = before.setdefault((period, name), empty)
                row["count"] += len(amounts)
                row["total"] = min(row["total"] + sum(amounts), 2**63 - 1)
        database.put(schema.minutes, *rows.values())
