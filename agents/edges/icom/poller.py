"""The poller: keeps ICOM's streams open, and stores what they bring before acknowledging it."""

import asyncio
import time
from dataclasses import dataclass
from http import HTTPStatus
from math import inf

import httpx

from cabine.agents.contracts import topics
from cabine.agents.contracts.records import Arrived
from cabine.agents.edges import metrics
from cabine.agents.edges.icom.dispatcher import Channel
from cabine.agents.edges.icom.echoes import Echoes
from cabine.agents.edges.icom.sender import alert_if_serious
from cabine.agents.edges.icom.slots import Slots
from cabine.agents.edges.runner import EdgeRunner, backoff_s
from cabine.pix.time import SECOND, Instant
from cabine.spi.body import MAX_PARTS, Part
from cabine.spi.envelope import glimpse_created_at, glimpse_message_id
from cabine.spi.icom import Delivery, IcomError
from cabine.spi.xml import MAX_MESSAGE_BYTES
from cabine.streams.clock import wall_clock
from cabine.streams.edge import cancel, spawn_or_crash
from cabine.streams.processor import AnyTopic

# An extra stream is opened when a read comes back full, and closed once none has for this long.
_EXTRA_STREAM_LINGER_S = 5
_CLOSING_TIMEOUT_S = 10
_LONG_POLL_SLACK_S = 10
_MAX_RESOURCE_ID_LENGTH = 64


@dataclass(eq=False)
class _Stream:
    is_extra: bool
    # Whether ICOM has answered its latest request.
    is_working: bool = False
    is_storing: bool = False


class Poller:
    """Reads one channel into `topic`, for as long as it is entered. It is entered once."""

    def __init__(self, runner: EdgeRunner, channel: Channel, topic: AnyTopic, slots: Slots, echoes: Echoes) -> None:
        self._runner = runner
        self._channel = channel
        self._icom = channel.icom
        self._topic = topic
        self.slots = slots
        self._echoes = echoes
        self._streams: dict[_Stream, asyncio.Task[None]] = {}
        self._closing = False
        self._closed_by_s = inf
        self._no_slot_until_s = 0.0
        # The longest that ICOM has been seen to wait before an empty response.
        self._long_poll_s = 0.0
        self._heard_at_s = time.monotonic()
        self.read_at: Instant | None = None
        # Why the latest read failed, if it did.
        self.failure: str | None = None
        labels = channel.ispb, channel.name
        self._lag_seconds = metrics.READ_LAG_SECONDS.labels(*labels)
        self._gap_seconds = metrics.READ_GAP_SECONDS.labels(*labels)
        metrics.STREAMS.labels(*labels).set_function(lambda: self.working_streams)

    @property
    def working_streams(self) -> int:
        return sum(stream.is_working for stream in list(self._streams))

    @property
    def silent_for_s(self) -> float:
        """How long ICOM has given nothing, not even an empty response. A wait for Kafka is not its silence."""
        if any(stream.is_storing for stream in self._streams):
            return 0
        return time.monotonic() - self._heard_at_s

    async def __aenter__(self) -> None:
        self._open_steady_streams()

    def begin_closing(self) -> None:
        """Starts no more reads."""
        self._closing = True
        self._closed_by_s = min(self._closed_by_s, time.monotonic() + _CLOSING_TIMEOUT_S)

    async def __aexit__(self, *exception: object) -> None:
        """Lets each long poll return. Closing a stream under one could acknowledge a response that we never read."""
        self.begin_closing()
        if self._streams:
            await asyncio.wait(self._streams.values(), timeout=max(0, self._closed_by_s - time.monotonic()))
        self.slots.abandon(len(self._streams))
        await cancel(self._streams.values())

    def _open_steady_streams(self) -> None:
        while len(self._streams) < self.slots.steady and not self._closing:
            self._open(_Stream(is_extra=False))

    def _open(self, stream: _Stream) -> None:
        self._streams[stream] = spawn_or_crash(self._hold(stream))
        self.slots.held = len(self._streams)

    async def _hold(self, stream: _Stream) -> None:
        try:
            await self._follow(stream)
        finally:
            del self._streams[stream]
            self.slots.held = len(self._streams)
        self._open_steady_streams()

    async def _follow(self, stream: _Stream) -> None:
        """Reads one stream. Each GET acknowledges the response before it."""
        start_url = self._icom.start_url
        url = start_url
        failures = 0
        last_full_s = time.monotonic()
        while not self._closing:
            if stream.is_extra and time.monotonic() - last_full_s > _EXTRA_STREAM_LINGER_S:
                break
            if url == start_url and len(self._streams) > (self.slots.most if stream.is_extra else self.slots.steady):
                break
            try:
                delivery = await self._pull(url)
            except IcomError as error:
                stream.is_working = False
                self._note_failure(error, is_start=url == start_url)
                if stream.is_extra and url == start_url:
                    self._no_slot_until_s = time.monotonic() + _EXTRA_STREAM_LINGER_S
                    break
                if error.status == HTTPStatus.GONE or error.malformed:
                    url = start_url
                await alert_if_serious(self._runner, error, failures)
                await asyncio.sleep(error.retry_after_s or backoff_s(failures))
                failures += 1
                continue
            stream.is_working = True
            await self._store(stream, delivery.parts)
            url = delivery.next_url or start_url
            failures = 0
            self._open_steady_streams()
            if len(delivery.parts) >= MAX_PARTS:
                last_full_s = time.monotonic()
                has_free_slot = len(self._streams) < self.slots.most and last_full_s > self._no_slot_until_s
                if has_free_slot and not self._closing:
                    self._open(_Stream(is_extra=True))
        # After a failed read there may be a response that we never saw, so that stream is left to expire.
        if url != start_url and (failures or not await self._close(url)):
            self.slots.abandon()

    async def _pull(self, url: httpx.URL) -> Delivery:
        """Gives up on a poll that far outlasts ICOM's, as one does whose connection alone has gone silent."""
        started_s = time.monotonic()
        is_timed = self._long_poll_s and url != self._icom.start_url
        try:
            delivery = await self._icom.pull(url, 2 * self._long_poll_s + _LONG_POLL_SLACK_S if is_timed else None)
        except IcomError:
            # It may be that ICOM now waits longer.
            self._long_poll_s = 0
            raise
        if not delivery.parts:
            self._long_poll_s = max(self._long_poll_s, time.monotonic() - started_s)
        return delivery

    async def _close(self, url: httpx.URL) -> bool:
        try:
            await self._icom.close_stream(url)
        except IcomError:
            return False
        return True

    def _note_failure(self, error: IcomError, *, is_start: bool) -> None:
        metrics.count_error(self._channel.ispb, self._channel.name, "GET", error.status)
        is_refused_a_slot = is_start and error.status == HTTPStatus.TOO_MANY_REQUESTS
        self.failure = "every stream's slot is taken" if is_refused_a_slot else str(error)
        if is_start and error.may_have_arrived:
            # ICOM may have opened a stream whose address we never learnt.
            self.slots.abandon()

    async def _store(self, stream: _Stream, parts: list[Part]) -> None:
        now = self.read_at = wall_clock()
        started_s = time.monotonic()
        self.failure = None
        records: list[tuple[AnyTopic, str, object]] = []
        for data, resource_id in parts:
            if self._echoes.is_reply(data):
                continue
            if refused := self._echoes.refused_by(data):
                records.append((topics.inbox, *refused))
            if created_at := glimpse_created_at(data):
                self._lag_seconds.observe(max(0, now - created_at) / SECOND)
            arrived = Arrived(
                # One byte past the limit is enough for the inbox to park it as too large.
                data=data[: MAX_MESSAGE_BYTES + 1],
                resource_id=(resource_id or "")[:_MAX_RESOURCE_ID_LENGTH],
                received_at=now,
            )
            key = glimpse_message_id(data) or arrived.resource_id
            records.append((self._topic, key, arrived))
        stream.is_storing = True
        await self._runner.publish(*records)
        stream.is_storing = False
        self._heard_at_s = time.monotonic()
        if records:
            self._gap_seconds.observe(self._heard_at_s - started_s)
