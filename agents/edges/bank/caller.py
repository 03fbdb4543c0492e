"""Calls to one of the bank's own HTTPS services.

The service's deadline counts from when it is really asked. Until then a call may wait here, for a connection or for
its turn to make one: in a burst, opening thousands at once would use up everyone's time on handshakes.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from itertools import count
from math import inf
from types import SimpleNamespace
from typing import Any

import aiohttp
import msgspec

from cabine.agents.edges import metrics
from cabine.agents.edges.runner import backoff_s
from cabine.pix.time import SECOND, Instant
from cabine.streams.clock import wall_clock

# Calls in hand for each partition, and the most connections to each service.
CONCURRENCY = 10_000
CONNECTIONS = 2000
_CONNECTING_AT_ONCE = 32
# A deadline that is noticed this late was missed by this process, which was not running, and not by the service.
_STALL_S = 1
_MAX_ANSWER_BYTES = 64 * 1024
_HEADERS = {"Content-Type": "application/json"}


def tracing() -> aiohttp.TraceConfig:
    """What a caller's session needs, to tell it when a request has its connection."""

    async def on_connected(session: aiohttp.ClientSession, context: SimpleNamespace, parameters: object) -> None:
        context.trace_request_ctx["on_connected"]()

    config = aiohttp.TraceConfig()
    config.on_request_headers_sent.append(on_connected)
    return config


class HttpCaller:
    def __init__(
        self, session: aiohttp.ClientSession, url: str, *, ispb: str, service: str, deadline_ms: int, connections: int
    ) -> None:
        self._session = session
        self._url = url
        self._labels = ispb, service
        self._deadline_s = deadline_ms / SECOND
        self._connections = asyncio.Semaphore(connections)
        self._connecting = asyncio.Semaphore(_CONNECTING_AT_ONCE)
        # When a request last got its connection, or this process was last found to have stalled.
        self._connected_at_s = -inf

    async def call[T](
        self,
        request: dict[str, Any],
        *,
        answer_type: type[T],
        useless_at: Instant,
        on_failure: Callable[[str], Awaitable[bool]],
    ) -> T | None:
        """Posts the request until it is answered. Returns None at the service's deadline, or else at `useless_at`.

        `on_failure` is told why an attempt failed, and says whether to try again.
        """
        left_s = (useless_at - wall_clock()) / SECOND
        if left_s > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(left_s), self._connections:
                    return await self._ask(msgspec.json.encode(request), answer_type, on_failure)
        return None

    async def _ask[T](
        self, body: bytes, answer_type: type[T], on_failure: Callable[[str], Awaitable[bool]]
    ) -> T | None:
        ends_at_s = None
        queued_at_s = time.monotonic()
        for failures in count():
            async with self._turn_to_connect() as on_connected:
                started_s = time.monotonic()
                # Behind others, none of which has got a connection in a whole deadline, it has had its time.
                if ends_at_s is None and started_s - max(queued_at_s, self._connected_at_s) >= self._deadline_s:
                    await on_failure("no connection could be made")
                    return None
                ends_at_s = ends_at_s or started_s + self._deadline_s
                why = None
                try:
                    async with asyncio.timeout(ends_at_s - started_s):
                        answer = msgspec.json.decode(await self._post(body, on_connected), type=answer_type)
                except aiohttp.ClientResponseError as error:
                    why = f"HTTP {error.status}"
                except (aiohttp.ClientError, OSError, ValueError) as error:
                    why = type(error).__name__
            now_s = time.monotonic()
            metrics.BANK_CALL_SECONDS.labels(*self._labels, "failed" if why else "answered").observe(now_s - started_s)
            if why is None:
                return answer
            if now_s > max(ends_at_s, started_s) + _STALL_S:
                ends_at_s = None
                self._connected_at_s = now_s
            elif await on_failure(why) and now_s + backoff_s(0) < ends_at_s:
                # Never so long that the rest of the service's time goes unused.
                await asyncio.sleep(min(backoff_s(failures), max(backoff_s(0), (ends_at_s - now_s) / 2)))
            else:
                break
        return None

    @asynccontextmanager
    async def _turn_to_connect(self) -> AsyncIterator[Callable[[], None]]:
        """Waits for a turn, and gives the function that ends it once the request has its connection."""
        await self._connecting.acquire()
        with ExitStack() as turn:
            turn.callback(self._connecting.release)

            def on_connected() -> None:
                self._connected_at_s = time.monotonic()
                turn.close()

            yield on_connected

    async def _post(self, body: bytes, on_connected: Callable[[], None]) -> bytes:
        async with self._session.post(
            self._url,
            data=body,
            headers=_HEADERS,
            allow_redirects=False,
            trace_request_ctx={"on_connected": on_connected},
        ) as response:
            response.raise_for_status()
            answer = b""
            while len(answer) <= _MAX_ANSWER_BYTES and (chunk := await response.content.read(_MAX_ANSWER_BYTES)):
                answer += chunk
            return answer
