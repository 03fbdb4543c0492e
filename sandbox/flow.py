"""Open-loop traffic: each payment is due at its own time, however the ones before it fared."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Any

from cabine.pix.time import Instant
from cabine.streams.clock import wall_clock


@dataclass
class Flow:
    per_second: float
    limit: float = inf
    changes: Callable[[int], dict[str, Any]] = field(default=lambda number: {})
    started_at: Instant = field(default_factory=wall_clock)
    made: int = 0

    @property
    def next_at(self) -> Instant:
        return self.started_at + int(self.made * 1000 / self.per_second)

    def due_by(self, instant: Instant) -> list[tuple[Instant, dict[str, Any]]]:
        due = []
        while self.made < self.limit and self.next_at <= instant:
            due.append((self.next_at, self.changes(self.made)))
            self.made += 1
        return due
