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
    # How many to make in all.
    limit: float = inf
    # Given a payment's number, the fields in which it differs from a made-up one.
    changes: Callable[[int], dict[str, Any]] = field(default=lambda number: {})
    # Those that fall within one such span are all due at its start.
    together_ms: int = 1
    started_at: Instant = field(default_factory=wall_clock)
    made: int = 0

    @property
    def next_at(self) -> Instant:
        after_ms = int(self.made * 1000 / self.per_second)
        return self.started_at + after_ms - after_ms % self.together_ms

    def due_by(self, instant: Instant) -> list[tuple[Instant, dict[str, Any]]]:
        """Takes the payments that are due by then: the time and the changes of each."""
        due = []
        while self.made < self.limit and self.next_at <= instant:
            due.append((self.next_at, self.changes(self.made)))
            self.made += 1
        return due
