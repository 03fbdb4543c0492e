"""Decides which signed messages go in the next POST to ICOM, and when."""

import asyncio
import heapq
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from cabine.agents.contracts.records import Outgoing
from cabine.agents.edges.runner import backoff_s
from cabine.pix.brake import LaneState
from cabine.pix.controls import Hours
from cabine.spi.body import MAX_PARTS
from cabine.spi.bucket import Bucket
from cabine.spi.icom import MAX_POSTS, Icom, IcomError
from cabine.streams.clock import wall_clock
from cabine.streams.edge import cancel, spawn_or_crash

# The share of the bucket that each outbox must leave: none for answers, and most for general messages. A burst of
# payments then cannot hold up an answer, nor a flood of queries a payment.
_RESERVES = (0, 0.1, 0.5)


class Expired(Exception):
    """The message may no longer be sent, and the text says why."""


@dataclass(frozen=True)
class Budget:
    """A channel's buckets. Of those with hours, the first whose hours fit applies."""

    buckets: Sequence[tuple[Hours, Bucket]]
    # The institution's own limit on payments a second, on top of ICOM's.
    paces: Sequence[tuple[Hours, Bucket]] = ()
    # trck.002 has a bucket of its own.
    reports: Bucket | None = None

    def costs(self, message: Outgoing, rank: int) -> list[tuple[Bucket, float, float]]:
        """Each bucket that the message draws on, its tokens there, and the share that it must leave."""
        if self.reports and message.unsigned.definition.startswith("trck"):
            return [(self.reports, message.tokens, 0)]
        costs = [(bucket, message.tokens, _RESERVES[rank]) for bucket in _in_force(self.buckets)]
        paces = _in_force(self.paces) if message.role == "transfer" else []
        return costs + [(pace, len(message.operation_keys), 0) for pace in paces]


def _in_force(buckets: Sequence[tuple[Hours, Bucket]]) -> list[Bucket]:
    return [bucket for hours, bucket in buckets if hours.day_of(wall_clock())][:1]


@dataclass(order=True)
class Attempt:
    rank: int
    send_by: int
    message: Outgoing = field(compare=False)
    xml: bytes = field(compare=False)
    alone: bool = field(compare=False)
    result: "asyncio.Future[str | None]" = field(compare=False)


class Dispatcher:
    def __init__(self, icom: Icom, budget: Budget, lane_state: Callable[[], LaneState]) -> None:
        self._icom, self._budget, self._lane_state = icom, budget, lane_state
        self._waiting: list[Attempt] = []
        self._arrival = asyncio.Event()
        self._not_before_s = 0.0
        self._failures = 0
        self._posted_at: int | None = None

    def state(self) -> dict[str, int | None]:
        return {"waiting": len(self._waiting), "failed_posts": self._failures, "posted_at": self._posted_at}

    def barred(self, message: Outgoing) -> str | None:
        """Why a message may not be sent. Money that was in the outbox during a stop stays unsent after it too."""
        state = self._lane_state()
        if message.role == "transfer" and (state.stopped or message.created_at < state.braked_at):
            return "the lane was stopped"
        return "send_by has passed" if wall_clock() >= message.send_by else None

    async def post(self, rank: int, message: Outgoing, xml: bytes, alone: bool) -> str | None:
        """One attempt. Returns the PI-ResourceId, or raises IcomError or Expired."""
        result: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, Attempt(rank, message.send_by, message, xml, alone, result))
        self._arrival.set()
        return await result

    async def run(self) -> None:
        slots = asyncio.Semaphore(MAX_POSTS)
        posts: set[asyncio.Task[None]] = set()
        try:
            while True:
                await slots.acquire()
                task = spawn_or_crash(self._post(await self._next_group()))
                posts.add(task)
                task.add_done_callback(posts.discard)
                task.add_done_callback(lambda _: slots.release())
        finally:
            await cancel(posts)

    async def _next_group(self) -> list[Attempt]:
        while True:
            self._arrival.clear()
            self._drop_expired()
            group: list[Attempt] = []
            now_s = time.monotonic()
            wait_s = self._not_before_s - now_s
            while wait_s <= 0 and self._waiting and len(group) < MAX_PARTS:
                first = self._waiting[0]
                if group and (first.alone or group[0].alone):
                    break
                wait_s = self._take_tokens(first, now_s)
                if not wait_s:
                    group.append(heapq.heappop(self._waiting))
            if group:
                return group
            with suppress(TimeoutError):
                async with asyncio.timeout(min(wait_s, 1) if self._waiting else None):
                    await self._arrival.wait()

    def _take_tokens(self, attempt: Attempt, now_s: float) -> float:
        costs = self._budget.costs(attempt.message, attempt.rank)
        wait_s = max(bucket.wait_s(tokens, reserve, now_s) for bucket, tokens, reserve in costs)
        for bucket, tokens, _ in costs if not wait_s else ():
            bucket.take(tokens)
        return wait_s

    def _drop_expired(self) -> None:
        for attempt in self._waiting:
            if (why := self.barred(attempt.message)) and not attempt.result.done():
                attempt.result.set_exception(Expired(why))
        self._waiting = [attempt for attempt in self._waiting if not attempt.result.done()]
        heapq.heapify(self._waiting)

    async def _post(self, group: list[Attempt]) -> None:
        try:
            resource_ids = await self._icom.post([attempt.xml for attempt in group])
        except IcomError as error:
            self._hold_back(error)
            for attempt in group:
                if not attempt.result.done():
                    attempt.result.set_exception(error)
        else:
            self._failures, self._posted_at = 0, wall_clock()
            for attempt, resource_id in zip(group, resource_ids, strict=True):
                if not attempt.result.done():
                    attempt.result.set_result(resource_id)

    def _hold_back(self, error: IcomError) -> None:
        now_s = time.monotonic()
        if error.status == 429:
            for bucket in _in_force(self._budget.buckets):
                bucket.empty(now_s)
        if not error.malformed:
            self._not_before_s = max(self._not_before_s, now_s + (error.retry_after_s or backoff_s(self._failures)))
            self._failures += 1
