"""The poller: keeps ICOM's streams open, and stores what they bring before acknowledging it."""

import asyncio
import time
from contextlib import suppress

from cabine.agents.contracts.records import Arrived
from cabine.agents.edges.icom.sender import alert_on
from cabine.agents.edges.runner import EdgeRunner, backoff_s
from cabine.spi.body import MAX_PARTS, Part
from cabine.spi.envelope import glimpse_message_id
from cabine.spi.icom import MAX_STREAMS, Icom, IcomError
from cabine.spi.xml import MAX_MESSAGE_BYTES
from cabine.streams.clock import wall_clock
from cabine.streams.edge import cancel, spawn_or_crash
from cabine.streams.processor import AnyTopic

# A dead link's streams keep their slots for a while. Holding half of them leaves its successor the other half.
STEADY_STREAMS = MAX_STREAMS // 2
# Even a link that dies at its busiest leaves one.
_MOST_STREAMS = MAX_STREAMS - 1
_EXTRA_STREAM_LINGER_S = 5
_CLOSING_TIMEOUT_S = 10


class Poller:
    def __init__(self, runner: EdgeRunner, icom: Icom, topic: AnyTopic) -> None:
        self._runner, self._icom, self._topic = runner, icom, topic
        self._streams: set[asyncio.Task[None]] = set()
        self.closing = False
        self._no_slot_until_s = 0.0
        self._read_at: int | None = None

    def state(self) -> dict[str, int | None]:
        return {"streams": len(self._streams), "read_at": self._read_at}

    async def __aenter__(self) -> None:
        self.closing = False
        for _ in range(STEADY_STREAMS):
            self._open(extra=False)

    async def __aexit__(self, *exception: object) -> None:
        """Lets each long poll return. Closing a stream under one could acknowledge a response that we never read."""
        self.closing = True
        if self._streams:
            await asyncio.wait(self._streams, timeout=_CLOSING_TIMEOUT_S)
        await cancel(self._streams)

    def _open(self, extra: bool) -> None:
        task = spawn_or_crash(self._follow(extra))
        self._streams.add(task)
        task.add_done_callback(self._streams.discard)

    async def _follow(self, extra: bool) -> None:
        icom = self._icom
        url, failures, full_at_s = icom.start_url, 0, time.monotonic()
        while not self.closing and not (extra and time.monotonic() - full_at_s > _EXTRA_STREAM_LINGER_S):
            try:
                delivery = await icom.pull(url)
            except IcomError as error:
                if error.status == 429 and extra:
                    self._no_slot_until_s = time.monotonic() + _EXTRA_STREAM_LINGER_S
                    break
                if error.status == 410 or error.malformed:
                    url = icom.start_url
                await alert_on(self._runner, error, failures)
                await asyncio.sleep(error.retry_after_s or backoff_s(failures))
                failures += 1
                continue
            await self._store(delivery.parts)
            url, failures = delivery.next_url or icom.start_url, 0
            if len(delivery.parts) >= MAX_PARTS:
                full_at_s = time.monotonic()
                if len(self._streams) < _MOST_STREAMS and full_at_s > self._no_slot_until_s and not self.closing:
                    self._open(extra=True)
        # After a failed read there may be a response that we never saw, so that stream is left to expire.
        if url != icom.start_url and not failures:
            with suppress(IcomError):
                await icom.close_stream(url)

    async def _store(self, parts: list[Part]) -> None:
        now, records = wall_clock(), []
        self._read_at = now
        for data, resource_id in parts:
            # One byte past the limit is enough for the inbox to park it as too large.
            arrived = Arrived(data[: MAX_MESSAGE_BYTES + 1], (resource_id or "")[:64], now)
            records.append((self._topic, glimpse_message_id(data) or arrived.resource_id, arrived))
        await self._runner.publish(*records)
