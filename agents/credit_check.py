"""The credit check: asks the core, over HTTPS, whether it takes an incoming payment or return."""

import asyncio
from itertools import count

import aiohttp
import msgspec

from agents import topics
from agents.outpost import Outpost, backoff_s
from agents.records import CreditCheck
from pix import codes
from pix.facts import CreditChecked
from streams.processor import wall_clock
from streams.topic import Topic

CONCURRENCY = 1000
_MAX_ANSWER_BYTES = 64 * 1024


class _Verdict(msgspec.Struct):
    accept: bool
    code: str | None = None


class CreditChecker:
    def __init__(self, outpost: Outpost, session: aiohttp.ClientSession, url: str) -> None:
        self._outpost, self._session, self._url = outpost, session, url

    async def check(self, _: Topic[CreditCheck], key: str, check: CreditCheck) -> None:
        """Tries until the deadline. After it there is nothing to report: the operation's timer refuses the credit."""
        for failures in count():
            remaining_s = (check.deadline_at - wall_clock()) / 1000
            if remaining_s <= 0:
                return
            try:
                async with asyncio.timeout(remaining_s):
                    verdict = await self._ask(check)
            except (aiohttp.ClientError, OSError, ValueError) as error:
                why = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else type(error).__name__
                await self._outpost.alert("credit_check_failing", f"The core gave no usable verdict: {why}.")
                await asyncio.sleep(backoff_s(failures))
            else:
                # A refusal stands even if its code is not one that a receiver may give.
                code = verdict.code if verdict.code in (*codes.RAISED_BY_RECEIVER, "ED05") else "DS04"
                await self._outpost.publish((topics.operations, key, CreditChecked(None if verdict.accept else code)))
                return

    async def _ask(self, check: CreditCheck) -> _Verdict:
        body, headers = msgspec.json.encode(check.request), {"Content-Type": "application/json"}
        async with self._session.post(self._url, data=body, headers=headers, allow_redirects=False) as response:
            response.raise_for_status()
            answer = b""
            while len(answer) <= _MAX_ANSWER_BYTES and (chunk := await response.content.read(_MAX_ANSWER_BYTES)):
                answer += chunk
            return msgspec.json.decode(answer, type=_Verdict)
