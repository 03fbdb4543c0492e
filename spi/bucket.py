"""Our copies of ICOM's token buckets, so that we wait our turn instead of being refused."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from cabine.pix.controls import Hours
from cabine.pix.time import SECOND, Instant

# The most that one of our messages carries, unless they are scheduled payments.
TRANSACTIONS_PER_MESSAGE = 10


def cost(name: str, transactions: int) -> float:
    """The tokens that a message of this type takes."""
    return {"pacs.008": transactions, "trck.002": transactions, "pacs.002": 0.2 * transactions}.get(name, 1)


class Rate(NamedTuple):
    """A bucket's size and speed during some hours of the day."""

    hours: Hours
    capacity: float
    refill_per_second: float


@dataclass(frozen=True)
class Rates:
    """All that limits how fast a lane sends. Of each list, the first whose hours fit applies. None is no limit."""

    primary: Sequence[Rate] = ()
    secondary: Sequence[Rate] = ()
    # trck.002 has a bucket of its own.
    reports: Sequence[Rate] = ()
    # The institution's own limit on payments, over both channels.
    own: Sequence[Rate] = ()


class Bucket:
    """It starts full. `tokens` is as of the last `refill`, and may be below zero."""

    def __init__(self, capacity: float, refill_per_second: float) -> None:
        self.capacity = capacity
        self.refill_per_second = refill_per_second
        self.tokens = capacity
        self._refilled_at = 0

    def refill(self, now: Instant) -> None:
        elapsed_s = max(0, now - self._refilled_at) / SECOND
        self.tokens = min(self.capacity, self.tokens + elapsed_s * self.refill_per_second)
        self._refilled_at = now

    def spare(self, reserve: float) -> float:
        """The tokens that can be taken, and still leave the share `reserve` of the bucket."""
        return self.tokens - reserve * self.capacity

    def wait_s(self, tokens: float, reserve: float) -> float:
        """How long until so many are spare. What is too large for that goes once the bucket is full."""
        lacking = min(tokens - self.spare(reserve), self.capacity - self.tokens)
        return max(0, lacking) / self.refill_per_second


class Schedule:
    """A bucket for each of these rates, or for a share of each."""

    def __init__(self, rates: Sequence[Rate], share: float = 1) -> None:
        # However small the share, it must hold one payment beside a reserve.
        self._buckets = [
            (rate.hours, Bucket(max(rate.capacity * share, 2), rate.refill_per_second * share)) for rate in rates
        ]

    def at(self, now: Instant) -> Bucket | None:
        """The bucket that applies at that time, refilled."""
        if bucket := self._bucket_at(now):
            bucket.refill(now)
        return bucket

    def spare(self, now: Instant, by: Instant, reserve: float) -> float:
        """The most tokens that can be taken from now until `by`. If the rate changes meanwhile, no limit is known."""
        bucket = self.at(now)
        if bucket is None or (by > now and self._bucket_at(by) is not bucket):
            return inf
        return bucket.spare(reserve) + (by - now) / SECOND * bucket.refill_per_second

    def _bucket_at(self, instant: Instant) -> Bucket | None:
        for hours, bucket in self._buckets:
            if hours.start == hours.end or hours.day_of(instant):
                return bucket
        return None
