"""One participant's side of ICOM's reading: its waiting messages, and its six streams."""

import asyncio
import secrets
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field

from cabine.sandbox.simulator.switches import Switches
from cabine.spi.body import Part

_SLOTS = 6


@dataclass
class Stream:
    id: str
    # Counts its responses. The URL that acknowledges one ends in its number.
    turn: int = 0
    unacknowledged: list[Part] = field(default_factory=list)
    answered_at_s: float = field(default_factory=time.monotonic)
    # How many requests are waiting on it.
    polling: int = 0


class Pulling:
    def __init__(self, switches: Switches) -> None:
        self._switches = switches
        self._waiting: deque[Part] = deque()
        self._arrival = asyncio.Event()
        self.streams: dict[str, Stream] = {}
        self.counts = {"most_streams": 0, "refused_streams": 0, "redelivered": 0, "polls": 0}
        # How many pacs.008 took so many milliseconds to reach the participant, the way there included.
        self.read_after_ms: Counter[int] = Counter()
        self._ready_at_s: dict[str | None, float] = {}

    def put(self, part: Part) -> None:
        self._waiting.append(part)
        if b"/pacs.008/" in part.data[:200]:
            self._ready_at_s[part.resource_id] = time.monotonic()
        self._arrival.set()

    def open(self) -> Stream | None:
        """A new stream, or None if every slot is taken."""
        self.sweep()
        if len(self.streams) >= _SLOTS:
            self.counts["refused_streams"] += 1
            return None
        stream = Stream(secrets.token_hex(8))
        self.streams[stream.id] = stream
        self.counts["most_streams"] = max(self.counts["most_streams"], len(self.streams))
        return stream

    def acknowledge(self, stream_id: str, turn: str) -> Stream | None:
        """The stream that a PI-Pull-Next names, or None if it is gone."""
        stream = self.streams.get(stream_id)
        if stream is None:
            return None
        if turn == str(stream.turn):
            stream.unacknowledged = []
            return stream
        self._take_back(stream)
        if self._switches.old_pull_next == "gone":
            del self.streams[stream_id]
            return None
        return stream

    async def poll(self, stream: Stream, limit: int) -> list[Part]:
        """Waits for messages, for one long poll at most, and hands up to `limit` of them to the stream."""
        stream.polling += 1
        self.counts["polls"] += 1
        with suppress(TimeoutError):
            async with asyncio.timeout(self._switches.long_poll_ms / 1000):
                while not self._waiting:
                    self._arrival.clear()
                    await self._arrival.wait()
        stream.polling -= 1
        if stream.id not in self.streams:
            return []
        # If a client gave up on a poll and began another, what the first one took was never read.
        self._take_back(stream)
        stream.unacknowledged = [self._waiting.popleft() for _ in range(min(limit, len(self._waiting)))]
        stream.turn += 1
        stream.answered_at_s = time.monotonic()
        arrives_at_s = stream.answered_at_s + self._switches.network_delay_ms / 2000
        for part in stream.unacknowledged:
            if ready_at_s := self._ready_at_s.pop(part.resource_id, None):
                self.read_after_ms[round(1000 * (arrives_at_s - ready_at_s))] += 1
        return stream.unacknowledged

    def sweep(self) -> None:
        """Takes back an abandoned stream's messages after one delay, and its slot only after another."""
        for stream in [each for each in self.streams.values() if not each.polling]:
            idle_ms = (time.monotonic() - stream.answered_at_s) * 1000
            if idle_ms > min(self._switches.redelivery_ms, self._switches.idle_stream_ms):
                self._take_back(stream)
            if idle_ms > self._switches.idle_stream_ms:
                del self.streams[stream.id]

    def _take_back(self, stream: Stream) -> None:
        self.counts["redelivered"] += len(stream.unacknowledged)
        self._waiting.extendleft(reversed(stream.unacknowledged))
        stream.unacknowledged = []
        if self._waiting:
            self._arrival.set()
