"""Asks the lane itself whether order ids have been used, for as long as the projection cannot say."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from secrets import token_hex

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import FIND_ORDERS, Command
from cabine.agents.contracts.records import OrderAnswer
from cabine.service.access import Problem
from cabine.streams import reading
from cabine.streams.clock import wall_clock
from cabine.streams.lane import Lane
from cabine.streams.seal import BrokenSeal
from cabine.streams.topic import Output

_ANSWER_WITHIN_S = 5


class OrderFinder:
    def __init__(
        self, write: Callable[[list[Output]], Awaitable[None]], on_failure: Callable[[Exception], object]
    ) -> None:
        self._write = write
        self._on_failure = on_failure
        self._answers: dict[str, asyncio.Queue[OrderAnswer]] = {}
        self._is_listening = asyncio.Event()
        self._thread: threading.Thread | None = None
        self.stopping = False

    async def used_for_others(self, lane: Lane, body_digests: Mapping[str, bytes]) -> set[str]:
        """Those of the order keys that have been used for another body. Raises a 503 if the lane does not say."""
        if self._thread is None:
            self._thread = threading.Thread(target=self._listen, args=(lane, asyncio.get_running_loop()), daemon=True)
            self._thread.start()
        question = Command(token_hex(10), FIND_ORDERS, dict(body_digests), "api", roles=[], issued_at=wall_clock())
        answers = self._answers[question.id] = asyncio.Queue()
        used_for: dict[str, str] = {}
        try:
            async with asyncio.timeout(_ANSWER_WITHIN_S):
                await self._is_listening.wait()
                await self._write([lane.output(topics.commands, question.id, question)])
                while len(used_for) < len(body_digests):
                    answer = await answers.get()
                    used_for[answer.order_key] = answer.used_for
        except TimeoutError:
            text = "The projection is behind, and the lane has not said whether the order id is new. Nothing was sent."
            raise Problem(503, "behind", text) from None
        finally:
            del self._answers[question.id]
        return {key for key, use in used_for.items() if use == "another"}

    def _listen(self, lane: Lane, loop: asyncio.AbstractEventLoop) -> None:
        try:
            with closing(lane.reader(lane.from_now(topics.order_answers))) as reader:
                loop.call_soon_threadsafe(self._is_listening.set)
                while not self.stopping:
                    for _, message in reader.read(0.5):
                        record = reading.record_of(message)
                        with suppress(BrokenSeal):
                            answer = lane.open(topics.order_answers, record)
                            loop.call_soon_threadsafe(self._deliver, record.key.decode(), answer)
        except Exception as error:
            if not self.stopping:
                loop.call_soon_threadsafe(self._on_failure, error)

    def _deliver(self, question_id: str, answer: OrderAnswer) -> None:
        if question_id in self._answers:
            self._answers[question_id].put_nowait(answer)
