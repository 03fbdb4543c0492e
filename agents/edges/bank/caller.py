"""A call to one of the bank's own HTTPS services, tried until a deadline."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

import aiohttp
import msgspec

from cabine.agents.edges.runner import backoff_s
from cabine.pix.time import Instant
from cabine.streams.clock import wall_clock

T = TypeVar("T")

# Calls in hand for each partition, and connections to each service. A slow answer holds up no other below these.
CONCURRENCY = 10_000
CONNECTIONS = 2000
_MAX_ANSWER_BYTES = 64 * 1024
_HEADERS = {"Content-Type": "application/json"}


@dataclass(frozen=True)
class HttpCaller:
    session: aiohttp.ClientSession
    url: str

    async def call(
        self,
        request: dict[str, Any],
        *,
        answer_type: type[T],
        deadline_at: Instant,
        on_failure: Callable[[str], Awaitable[bool]],
    ) -> T | None:
        """Posts the request until it is answered, and returns None if it never is.

        `on_failure` is told why an attempt failed, and says whether to try again.
        """
        for failures in count():
            remaining_s = (deadline_at - wall_clock()) / 1000
            if remaining_s <= 0:
                break
            try:
                async with asyncio.timeout(remaining_s):
                    return msgspec.json.decode(await self._post(request), type=answer_type)
            except aiohttp.ClientResponseError as error:
                why = f"HTTP {error.status}"
            except (aiohttp.ClientError, OSError, ValueError) as error:
                why = type(error).__name__
            if not await on_failure(why):
                break
            await asyncio.sleep(backoff_s(failures))
        return None

    async def _post(self, request: dict[str, Any]) -> bytes:
        body = msgspec.json.encode(request)
        async with self.session.post(self.url, data=body, headers=_HEADERS, allow_redirects=False) as response:
            response.raise_for_status()
            answer = b""
            while len(answer) <= _MAX_ANSWER_BYTES and (chunk := await response.content.read(_MAX_ANSWER_BYTES)):
                answer += chunk
            return answer
