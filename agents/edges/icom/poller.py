"""The poller: keeps ICOM's streams open, and stores what they bring before acknowledging it."""

import asyncio
import time
from contextlib import suppress
from http import HTTPStatus

from cabine.agents.contracts.records import Arrived
from cabine.agents.edges.icom.sender import alert_if_serious
from cabine.agents.edges.runner import EdgeRunner, backoff_s
from cabine.spi.body import MAX_PARTS, Part
from cabine.spi.envelope import glimpse_message_id
from cabine.spi.icom import MAX_STREAMS, Icom, IcomError
from cabine.spi.xml import MAX_MESSAGE_BYTES
from cabine.streams.clock import wall_clock
from cabine.streams.edge import cancel, spawn_or_crash
from cabine.streams.processor import AnyTopic

# A dead link's streams keep their slots for a while. Holding half of them leaves its successor the other half.
_STEADY_STREAMS = MAX_STREAMS // 2
# Even a link that dies at its busiest leaves one.
_MOST_STREAMS = MAX_STREAMS - 1
# An extra stream is opened when a read comes back full, and closed once none has for this long.
_EXTRA_STREAM_LINGER_S = 5
_CLOSING_TIMEOUT_S = 10
_MAX_RESOURCE_ID_LENGTH = 64


class Poller:
    """Reads one channel into `topic`, for as long as it is entered."""

    def __init__(self, runner: EdgeRunner, icom: Icom, topic: AnyTopic) -> None:
        self._runner = runner
        self._icom = icom
        self._topic = topic
        self._streams: set[asyncio.Task[None]] = set()
        self._closing = False
        self._no_slot_until_s = 0.0
        self._read_at: int | None = None

    def state(self) -> dict[str, int | None]:
        return {"streams": len(self._streams), "read_at": self._read_at}

    async def __aenter__(self) -> None:
        self._closing = False
        for _ in range(_STEADY_STREAMS):
            self._open(extra=False)

    def begin_closing(self) -> None:
        """Starts no more reads."""
        self._closing = True

    async def __aexit__(self, *exception: object) -> None:
        """Lets each long poll return. Closing a stream under one could acknowledge a response that we never read."""
        self.begin_closing()
        if self._streams:
            await asyncio.wait(self._streams, timeout=_CLOSING_TIMEOUT_S)
        await cancel(self._streams)

    def _open(self, extra: bool) -> None:
        task = spawn_or_crash(self._follow(extra))
        self._streams.add(task)
        task.add_done_callback(self._streams.discard)

    async def _follow(self, extra: bool) -> None:
        """Reads one stream. Each GET acknowledges the response before it."""
        start_url = self._icom.start_url
        url = start_url
        failures = 0
        last_full_s = time.monotonic()
        while not self._closing:
            if extra and time.monotonic() - last_full_s > _EXTRA_STREAM_LINGER_S:
                break
            try:
                delivery = await self._icom.pull(url)
            except IcomError as error:
                if extra and error.status == HTTPStatus.TOO_MANY_REQUESTS:
                    self._no_slot_until_s = time.monotonic() + _EXTRA_STREAM_LINGER_S
                    break
                if error.status == HTTPStatus.GONE or error.malformed:
                    url = start_url
                await alert_if_serious(self._runner, error, failures)
                await asyncio.sleep(error.retry_after_s or backoff_s(failures))
                failures += 1
                continue
            await self._store(delivery.parts)
            url = delivery.next_url or start_url
            failures = 0
            if len(delivery.parts) >= MAX_PARTS:
                last_full_s = time.monotonic()
                has_free_slot = len(self._streams) < _MOST_STREAMS and last_full_s > self._no_slot_until_s
                if has_free_slot and not self._closing:
                    self._open(extra=True)
        # After a failed read there may be a response that we never saw, so that stream is left to expire.
        if url != start_url and not failures:
            with suppress(IcomError):
                await self._icom.close_stream(url)

    async def _store(self, parts: list[Part]) -> None:
        now = wall_clock()
        self._read_at = now
        records = []
        for data, resource_id in parts:
            arrived = Arrived(
                # One byte past the limit is enough for the inbox to park it as too large.
                data=data[: MAX_MESSAGE_BYTES + 1],
                resource_id=(resource_id or "")[:_MAX_RESOURCE_ID_LENGTH],
                received_at=now,
            )
            key = glimpse_message_id(data) or arrived.resource_id
            records.append((self._topic, key, arrived))
        await self._runner.publish(*records)
