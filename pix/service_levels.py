"""BCB's service levels, each as the time between two instants of an operation. They are known at second hand."""

from typing import NamedTuple


class ServiceLevel(NamedTuple):
    name: str
    direction: str
    start: str
    end: str
    # Milliseconds, by percentile.
    targets: dict[int, int]


SERVICE_LEVELS = (
    ServiceLevel("payer_side", "outgoing", start="accepted_at", end="sent_at", targets={50: 900, 95: 1500}),
    ServiceLevel("receiver_side", "incoming", start="available_at", end="sent_at", targets={50: 1400, 95: 2300}),
    ServiceLevel("spi", "outgoing", start="sent_at", end="settled_at", targets={50: 2800, 99: 4600}),
    ServiceLevel("whole", "outgoing", start="accepted_at", end="finished_at", targets={99: 10_000}),
)
