"""Whose order leaves next, when there are more than ICOM's budget lets out at once.

Waiting orders are dealt into numbered rounds, and the lowest round leaves first. A payer gets ten places in each, so
a payroll spreads over thousands of rounds, and another customer's payment joins the very next one.

A `FairQueue` only deals out the rounds. It lives in memory, while the orders are stored with theirs. One that starts
anew is told which round is leaving. It does not know how many wait, so they are refused at their deadline if need be.
"""

from collections import Counter
from dataclasses import dataclass

_PLACES_PER_ROUND = 10


@dataclass(slots=True)
class _Payer:
    # The round of its latest order, and how many it has there.
    round: int
    places: int
    # At least so many orders will have left the queue, in all, by the time that round begins.
    begins_after: int


class FairQueue:
    def __init__(self, current_round: int = 0) -> None:
        self._current_round = current_round
        self._round_by_key: dict[str, int] = {}
        self._round_sizes: Counter[int] = Counter()
        self._payers: dict[str, _Payer] = {}
        # How many of them the last clearing out kept.
        self._payers_kept = 0
        self._departures = 0

    def __len__(self) -> int:
        return len(self._round_by_key)

    def ahead_of(self, payer_id: str) -> int:
        """How many orders, at the least, would leave before this payer's next."""
        payer = self._next_place(payer_id)
        return payer.begins_after + self._round_sizes[payer.round] - self._departures

    def join(self, key: str, payer_id: str) -> int:
        """Gives an order its round."""
        payer = self._payers[payer_id] = self._next_place(payer_id)
        payer.places += 1
        self._round_sizes[payer.round] += 1
        self._round_by_key[key] = payer.round
        return payer.round

    def begin_round(self, number: int) -> None:
        """Notes which round is leaving."""
        self._current_round = number

    def leave(self, key: str) -> None:
        """Forgets an order, whether it has had its turn or not."""
        number = self._round_by_key.pop(key, None)
        if number is None:
            return
        self._departures += 1
        self._round_sizes[number] -= 1
        if not self._round_sizes[number]:
            del self._round_sizes[number]
        if len(self._payers) > 2 * len(self) + self._payers_kept:
            self._payers = {name: each for name, each in self._payers.items() if each.round in self._round_sizes}
            self._payers_kept = len(self._payers)
        if not self._round_by_key:
            self._payers.clear()

    def _next_place(self, payer_id: str) -> _Payer:
        sizes = self._round_sizes
        payer = self._payers.get(payer_id)
        # Nobody joins the round that is leaving, or it might never end.
        if payer is None or payer.round <= self._current_round:
            return _Payer(self._current_round + 1, places=0, begins_after=self._departures + sizes[self._current_round])
        if payer.places == _PLACES_PER_ROUND:
            return _Payer(payer.round + 1, places=0, begins_after=payer.begins_after + sizes[payer.round])
        return payer
