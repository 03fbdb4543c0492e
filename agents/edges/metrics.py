"""The metrics of the link and the edges. docs/production.md lists them."""

from prometheus_client import Counter, Gauge, Histogram

# BCB's 200 ms is one of the bounds.
_BOUNDS_S = (0.01, 0.025, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 40)
_BY_CHANNEL = ("lane", "channel")

POST_SECONDS = Histogram("cabine_icom_post_seconds", "From a POST to its 201.", _BY_CHANNEL, buckets=_BOUNDS_S)
ERRORS = Counter("cabine_icom_errors", "Requests that ICOM refused or did not answer.", (*_BY_CHANNEL, "method", "why"))
STREAMS = Gauge("cabine_icom_streams", "Streams that ICOM has answered on, and that have not failed.", _BY_CHANNEL)
TOKENS = Gauge("cabine_icom_tokens", "In the link's copy of ICOM's bucket.", _BY_CHANNEL)
READ_LAG_SECONDS = Histogram(
    "cabine_icom_read_lag_seconds", "From the SPI making a message to our reading it.", _BY_CHANNEL, buckets=_BOUNDS_S
)
READ_GAP_SECONDS = Histogram(
    "cabine_icom_read_gap_seconds", "From a response with messages to the next read.", _BY_CHANNEL, buckets=_BOUNDS_S
)
OUTBOX_AGE_SECONDS = Gauge("cabine_outbox_age_seconds", "Of the oldest message not yet posted.", ("lane", "outbox"))
BANK_CALL_SECONDS = Histogram(
    "cabine_bank_call_seconds",
    "Each attempt at a credit check or at antifraud.",
    ("lane", "service", "result"),
    buckets=_BOUNDS_S,
)


def count_error(ispb: str, channel: str, method: str, status: int | None) -> None:
    ERRORS.labels(ispb, channel, method, status or "no_answer").inc()
