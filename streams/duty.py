"""An edge that one replica runs for all: which replica that is, and what it tells the next.

The group gives every partition to one member: a fit one if there is any, and of those the one that has them already.
That member does the duty, and goes on doing it through any rebalance that leaves it the partitions.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.coordinator.protocol import ConsumerProtocolMemberMetadata
from msgspec import msgpack

# Whether a member is fit, and the group's generation in which it last got the partitions. The highest wins.
Claim = tuple[bool, int]


class Duty(Protocol):
    @property
    def is_fit(self) -> bool:
        """Whether this replica could do the work now."""

    def note(self) -> str:
        """What a successor must know if this replica dies now. It is committed with the offsets."""

    def active(self, last_note: str) -> AbstractAsyncContextManager[object]:
        """Entered while this replica owns the partitions."""


class Assignor:
    """It has the name of the stock one, so that it can share a group with a release that uses that."""

    name = RangePartitionAssignor.name
    on_assignment = RangePartitionAssignor.on_assignment

    def __init__(self, claim: Callable[[], Claim]) -> None:
        self._claim = claim

    def metadata(self, topics: Iterable[str]) -> Any:
        return ConsumerProtocolMemberMetadata(0, list(topics), msgpack.encode(self._claim()))

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> Any:
        def claim_of(name: str) -> Claim:
            data = members[name].user_data
            return msgpack.decode(data, type=Claim) if data else (True, 0)

        chosen = max(members, key=claim_of)
        idle = ConsumerProtocolMemberMetadata(0, [], b"")
        return RangePartitionAssignor.assign(cluster, dict.fromkeys(members, idle) | {chosen: members[chosen]})


class Shift:
    """One replica's part: it does the duty while it has the partitions, and says when another should."""

    def __init__(self, duty: Duty) -> None:
        self._duty = duty
        self._generation = 0
        self._last_note = ""
        self._claimed_fit = True
        self._is_active = False
        self._is_over = False
        self._changed = asyncio.Event()

    def claim(self) -> Claim:
        self._claimed_fit = self._duty.is_fit
        return self._claimed_fit, self._generation

    def look_for_news(self) -> bool:
        """Whether the group should choose again: this replica has the partitions and has become unfit, or is in
        reserve and has become fit. Any other change is only noted, so that the next one is news."""
        is_fit = self._duty.is_fit
        has_partitions = self._generation > 0
        if is_fit == has_partitions:
            self._claimed_fit = is_fit
        return is_fit != self._claimed_fit

    @property
    def note(self) -> str:
        return self._duty.note() if self._is_active else self._last_note

    def begin(self, generation: int, last_note: str) -> None:
        self._generation = generation
        self._last_note = last_note
        self._changed.set()

    def end(self, *, for_good: bool = False) -> None:
        self._generation = 0
        self._is_over = for_good
        self._changed.set()

    async def run(self) -> None:
        """In a task of its own: the group hears no heartbeat while its listener runs, and ending can take long."""
        while True:
            await self._until(lambda: self._generation or self._is_over)
            if self._is_over:
                return
            async with self._duty.active(self._last_note):
                self._is_active = True
                await self._until(lambda: not self._generation)
            self._is_active = False
            self._last_note = self._duty.note()

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()
