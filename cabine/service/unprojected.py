"""The orders that this process has taken and that its projection does not show.

An order is here from the moment that a request claims its id, so that another body under that id is a conflict. It
leaves when the projection shows it, or when its request ends without having handed it to the producer. An order that
the lane parks, or absorbs as a repeat, is never shown: it leaves once the lane has read it and its room is needed.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

from cabine.streams.edge import Receipt
from cabine.streams.reading import Place

# Past this the lane is not keeping up.
MAX_ORDERS = 200_000
# With this many recent ones, a further order would spend a good part of its time unread.
_BACKLOG = 10_000
_RECENT_S = 30


@dataclass(slots=True)
class Claim:
    """An order id, taken for the body that has this digest."""

    digest: str
    # The requests that are sending it, and the copies that the producer holds. Any of them may yet reach Kafka.
    attempts: int = 0
    # Where Kafka has its last copy, once it has one.
    place: Place | None = None
    offset: int = 0
    made_at_s: float = field(default_factory=time.monotonic)


class Unprojected:
    """The claims by order key, oldest first."""

    def __init__(self) -> None:
        self._claims: dict[str, Claim] = {}

    def find(self, key: str) -> Claim | None:
        return self._claims.get(key)

    def has_room_for(self, digests: Mapping[str, str]) -> bool:
        """Whether these orders may be taken. A repeat takes no room."""
        return len(self._claims) < MAX_ORDERS or digests.keys() <= self._claims.keys()

    @property
    def is_backed_up(self) -> bool:
        """Old claims do not count, since they are mostly of orders that will never be shown."""
        claim = next(islice(reversed(self._claims.values()), _BACKLOG, None), None)
        return claim is not None and time.monotonic() - claim.made_at_s < _RECENT_S

    @property
    def excess(self) -> int:
        """How many should go. Room is made from half full on, so that it is there before it is needed."""
        return max(0, len(self._claims) - MAX_ORDERS // 2)

    @contextmanager
    def claiming(self, digests: Mapping[str, str]) -> Iterator[None]:
        """Holds the orders' ids while a request sends them, however that ends."""
        claims = {key: self._claims.setdefault(key, Claim(digest)) for key, digest in digests.items()}
        for claim in claims.values():
            claim.attempts += 1
        try:
            yield
        finally:
            for key, claim in claims.items():
                self._end_attempt(key, claim)

    def follow(self, key: str, receipt: Receipt) -> None:
        """Holds an id while the producer has its order, which it goes on sending after the request has ended."""
        claim = self._claims.get(key)
        if claim is None:
            return  # The projection has shown an earlier copy meanwhile.

        def note(receipt: Receipt) -> None:
            if not receipt.cancelled() and receipt.exception() is None:
                stored = receipt.result()
                claim.place = stored.topic, stored.partition
                claim.offset = stored.offset
            self._end_attempt(key, claim)

        claim.attempts += 1
        receipt.add_done_callback(note)

    def forget(self, key: str) -> None:
        self._claims.pop(key, None)

    def make_room(self, read_up_to: Mapping[Place, int]) -> None:
        """Forgets the oldest of the orders that the lane has read."""
        read = (
            key
            for key, claim in self._claims.items()
            if claim.place and not claim.attempts and claim.offset < read_up_to.get(claim.place, 0)
        )
        for key in list(islice(read, self.excess)):
            self.forget(key)

    def _end_attempt(self, key: str, claim: Claim) -> None:
        claim.attempts -= 1
        never_reached_kafka = not claim.attempts and claim.place is None
        if never_reached_kafka and self.find(key) is claim:
            self.forget(key)
