"""A lane's settings, as far as the decisions in this package need them."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from cabine.pix.time import DAY, MINUTE, SECOND

RETURN_WINDOW_MS = 90 * DAY
CLOCK_SKEW_MS = MINUTE
# An open operation is counted in the lane's ageing alert at each of these ages.
AGES_MS = (10 * MINUTE, 30 * MINUTE)


@dataclass(frozen=True)
class Timing:
    """Each is a setting of the same name, less the unit; docs/settings.md says what they mean."""

    stuck_after_ms: int = 50 * MINUTE
    query_backoff_ms: int = MINUTE
    query_timeout_ms: int = 30 * MINUTE
    credit_deadline_ms: int = 5 * SECOND
    send_within_ms: int = 10 * MINUTE
    evidence_wait_ms: int = 5 * MINUTE
    retention_ms: int = 100 * DAY
    priority_send_within_ms: int = 30 * SECOND
    spi_limit_ms: int = 40 * SECOND
    secondary_limit_ms: int = 45 * MINUTE
    scheduled_send_within_ms: int = 120 * MINUTE

    @property
    def posting_ms(self) -> int:
        """What is set aside, before a time limit, for a message to reach ICOM. It is 2 s, but for the sandbox."""
        return self.spi_limit_ms // 20

    @property
    def late_turn_ms(self) -> int:
        """How long past its deadline a waiting order may take its turn. The SPI takes a PAGPRI for 4 s past that."""
        return self.posting_ms * 3 // 4

    def send_window_ms(self, priority: str) -> int:
        """For how long an order of this priority may be sent."""
        if priority == "PAGPRI":
            return self.priority_send_within_ms
        return self.scheduled_send_within_ms if priority == "PAGAGD" else self.send_within_ms

    def limit_ms(self, priority: str) -> int:
        """The SPI's time limit on the channel that operations of this priority take."""
        return self.secondary_limit_ms if priority == "PAGAGD" else self.spi_limit_ms


@dataclass(frozen=True)
class Validator:
    """One of the core's credit checks. An empty choice fits anything."""

    name: str
    ispbs: Collection[str] = ()
    branches: Collection[int] = ()
    account_types: Collection[str] = ()

    def fits(self, ispb: str, branch: str | None, account_type: str) -> bool:
        choices = (
            (self.ispbs, ispb),
            (self.branches, int(branch or -1)),
            (self.account_types, account_type),
        )
        return all(not wanted or actual in wanted for wanted, actual in choices)


@dataclass(frozen=True)
class Policy:
    ispb: str
    indirect_ispbs: frozenset[str]
    timing: Timing
    stuck_after_ms_by_priority: dict[str, int]
    # The first that fits a credit checks it. A credit that none fits is accepted.
    validators: tuple[Validator, ...]
    antifraud_deadline_ms: int | None = None
    antifraud_fails_open: bool = False
    has_secondary: bool = False
    # Whether the lane's brake must bound the money that can leave.
    needs_cap: bool = False

    @cached_property
    def participants(self) -> frozenset[str]:
        """Everyone for whom this lane settles."""
        return self.indirect_ispbs | {self.ispb}

    def stuck_after_ms(self, priority: str) -> int:
        return self.stuck_after_ms_by_priority.get(priority, self.timing.stuck_after_ms)
