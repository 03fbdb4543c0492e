"""How many of ICOM's six streams a link may hold on one channel.

A stream that is abandoned, as all of a dead link's are, keeps its slot for a time that BCB does not publish. So a link
holds half of the slots that are not so taken, and even at its busiest leaves one for whoever follows it.
"""

from msgspec import Struct

from cabine.pix.time import SECOND, Instant
from cabine.spi.icom import MAX_STREAMS
from cabine.streams.clock import wall_clock

# The longest that we know of is 60 s, after a long poll that may itself have 30 s to run.
_ABANDONED_FOR_MS = 90 * SECOND


class Slots(Struct):
    """A link leaves this to its successor."""

    # The streams that it holds, or has asked for.
    held: int = 0
    # Until when each abandoned stream may keep its slot.
    abandoned_until: list[Instant] = []

    def abandon(self, count: int = 1) -> None:
        self.abandoned_until = [*self.abandoned_until, *[wall_clock() + _ABANDONED_FOR_MS] * count][-MAX_STREAMS:]

    def inherited(self) -> Slots:
        """As the successor finds them."""
        slots = Slots(abandoned_until=self.abandoned_until)
        slots.abandon(self.held)
        return slots

    @property
    def steady(self) -> int:
        return max(1, self._usable // 2)

    @property
    def most(self) -> int:
        return max(1, self._usable - 1)

    @property
    def _usable(self) -> int:
        now = wall_clock()
        return MAX_STREAMS - sum(until > now for until in self.abandoned_until)
