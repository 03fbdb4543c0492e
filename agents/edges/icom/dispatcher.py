"""Decides which signed messages go in the next POST to ICOM, and when."""

import asyncio
import heapq
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from math import inf
from typing import NamedTuple

from cabine.agents.contracts.records import Outgoing
from cabine.agents.edges import metrics
from cabine.agents.edges.runner import backoff_s
from cabine.pix.brake import LaneState
from cabine.spi.body import MAX_PARTS
from cabine.spi.bucket import Bucket, Schedule
from cabine.spi.icom import MAX_POSTS, Icom, IcomError
from cabine.streams.clock import wall_clock
from cabine.streams.edge import cancel, spawn_or_crash

# The share of the bucket that each outbox must leave, by its rank: answers, payments, general messages. A burst of
# payments then cannot hold up an answer, nor a flood of queries a payment.
_RESERVE_BY_RANK = (0, 0.1, 0.5)
# While messages wait for tokens, how often they are checked for having expired.
_LONGEST_WAIT_S = 1
_NOT_POSTING_AFTER_S = 8


class Expired(Exception):
    """The message may no longer be sent, and the text says why."""


@dataclass(frozen=True)
class Budget:
    """The buckets that a channel's messages draw on: see `Rates`."""

    icom: Schedule
    own: Schedule
    reports: Schedule

    def take(self, message: Outgoing, rank: int) -> float:
        """Takes the message's tokens and returns 0. If any bucket lacks them, takes none and returns the wait."""
        costs = self._costs(message, rank)
        wait_s = max((bucket.wait_s(tokens, reserve) for bucket, tokens, reserve in costs), default=0)
        if not wait_s:
            for bucket, tokens, _ in costs:
                bucket.tokens -= tokens
        return wait_s

    def tokens(self) -> float:
        bucket = self.icom.at(wall_clock())
        return bucket.tokens if bucket else 0

    def empty(self) -> None:
        """Drops all tokens, after a 429: ICOM's bucket is emptier than we thought."""
        if bucket := self.icom.at(wall_clock()):
            bucket.tokens = 0

    def _costs(self, message: Outgoing, rank: int) -> list[tuple[Bucket, float, float]]:
        """Each bucket that the message draws on, its tokens there, and the share that it must leave."""
        now = wall_clock()
        if (reports := self.reports.at(now)) and message.unsigned.definition.startswith("trck"):
            return [(reports, message.tokens, 0)]
        costs = []
        if bucket := self.icom.at(now):
            costs.append((bucket, message.tokens, _RESERVE_BY_RANK[rank]))
        if message.role == "transfer" and (own := self.own.at(now)):
            costs.append((own, len(message.operation_keys), 0))
        return costs


class Channel(NamedTuple):
    """ICOM's primary channel, or its secondary."""

    ispb: str
    name: str
    icom: Icom
    budget: Budget


@dataclass(order=True)
class Attempt:
    """A message that waits for a POST. The lowest rank goes first, and then the earliest `send_by`."""

    rank: int
    send_by: int
    message: Outgoing = field(compare=False)
    xml: bytes = field(compare=False)
    # Whether it must have a request to itself.
    alone: bool = field(compare=False)
    resource_id: asyncio.Future[str | None] = field(compare=False)

    def fail(self, error: Exception) -> None:
        if not self.resource_id.done():
            self.resource_id.set_exception(error)


class Dispatcher:
    """Queues one channel's messages, and posts them in groups as its budget allows."""

    def __init__(self, channel: Channel, lane_state: Callable[[], LaneState]) -> None:
        self._channel = channel
        self._budget = channel.budget
        self._post_seconds = metrics.POST_SECONDS.labels(channel.ispb, channel.name)
        self._lane_state = lane_state
        # A heap.
        self._waiting: list[Attempt] = []
        self._arrival = asyncio.Event()
        self._not_before_s = 0.0
        self._failures = 0
        # Of the POSTs since the last that went through, other than for want of tokens.
        self._failing_since_s = inf
        self._failed_at_s = -inf
        self._posted_at: int | None = None

    def state(self) -> dict[str, int | None]:
        now_s = time.monotonic()
        if not self._waiting and now_s - self._failed_at_s > _NOT_POSTING_AFTER_S:
            self._failing_since_s = inf
        return {
            "waiting": len(self._waiting),
            "failed_posts": self._failures,
            "posted_at": self._posted_at,
            "is_posting": now_s - self._failing_since_s < _NOT_POSTING_AFTER_S,
        }

    def why_expired(self, message: Outgoing) -> str | None:
        """Why a message may not be sent. Money that was in the outbox during a stop stays unsent after it too."""
        state = self._lane_state()
        met_a_stop = state.stopped or message.created_at < state.braked_at
        if message.role == "transfer" and met_a_stop:
            return "the lane was stopped"
        if wall_clock() >= message.send_by:
            return "send_by has passed"
        return None

    async def post(self, message: Outgoing, xml: bytes, *, rank: int, alone: bool) -> str | None:
        """Makes one attempt. Returns the PI-ResourceId, or raises IcomError or Expired."""
        resource_id: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, Attempt(rank, message.send_by, message, xml, alone, resource_id))
        self._arrival.set()
        return await resource_id

    async def run(self) -> None:
        """Posts until it is cancelled. A group is chosen only once a connection is free for it."""
        slots = asyncio.Semaphore(MAX_POSTS)
        posts: set[asyncio.Task[None]] = set()
        try:
            while True:
                await slots.acquire()
                group = await self._next_group()
                task = spawn_or_crash(self._post(group))
                posts.add(task)
                task.add_done_callback(posts.discard)
                task.add_done_callback(lambda _: slots.release())
        finally:
            await cancel(posts)

    async def _next_group(self) -> list[Attempt]:
        """Waits until some messages may go, and returns as many as one request takes."""
        while True:
            self._arrival.clear()
            self._drop_expired()
            group: list[Attempt] = []
            wait_s = self._not_before_s - time.monotonic()
            while wait_s <= 0 and self._waiting and len(group) < MAX_PARTS:
                first = self._waiting[0]
                if group and (first.alone or group[0].alone):
                    break
                wait_s = self._budget.take(first.message, first.rank)
                if not wait_s:
                    group.append(heapq.heappop(self._waiting))
            if group:
                return group
            with suppress(TimeoutError):
                async with asyncio.timeout(min(wait_s, _LONGEST_WAIT_S) if self._waiting else None):
                    await self._arrival.wait()

    def _drop_expired(self) -> None:
        for attempt in self._waiting:
            if why := self.why_expired(attempt.message):
                attempt.fail(Expired(why))
        self._waiting = [attempt for attempt in self._waiting if not attempt.resource_id.done()]
        heapq.heapify(self._waiting)

    async def _post(self, group: list[Attempt]) -> None:
        channel = self._channel
        started_s = time.monotonic()
        try:
            resource_ids = await channel.icom.post([attempt.xml for attempt in group])
        except IcomError as error:
            metrics.count_error(channel.ispb, channel.name, "POST", error.status)
            self._hold_back(error)
            for attempt in group:
                attempt.fail(error)
        else:
            self._post_seconds.observe(time.monotonic() - started_s)
            self._failures = 0
            self._failing_since_s = inf
            self._posted_at = wall_clock()
            for attempt, resource_id in zip(group, resource_ids, strict=True):
                if not attempt.resource_id.done():
                    attempt.resource_id.set_result(resource_id)

    def _hold_back(self, error: IcomError) -> None:
        """Delays every message after a failure, unless the fault was in the request itself."""
        now_s = time.monotonic()
        if error.status == HTTPStatus.TOO_MANY_REQUESTS:
            self._budget.empty()
        elif not error.malformed:
            self._failing_since_s = min(self._failing_since_s, now_s)
            self._failed_at_s = now_s
        if not error.malformed:
            delay_s = error.retry_after_s or backoff_s(self._failures)
            self._not_before_s = max(self._not_before_s, now_s + delay_s)
            self._failures += 1
