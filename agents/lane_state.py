"""The lane's state for those outside the worker, from its compacted topic."""

from contextlib import AbstractContextManager
from typing import Self

from agents import topics
from pix.brake import LaneState
from streams import reading
from streams.lane import Lane
from streams.seal import BrokenSeal


class Follower(AbstractContextManager["Follower"]):
    """It is up to date once entered. Its calls block."""

    def __init__(self, lane: Lane) -> None:
        self._lane, self.state = lane, LaneState()

    def __enter__(self) -> Self:
        lane, place = self._lane, (self._lane.name(topics.lane_state), 0)
        ends = reading.watermarks(lane.cluster, lane.group("reader"), [place])
        self._reader = reading.Reader(lane.cluster, lane.group("reader"), {place: None})
        while not self._reader.reached(ends):
            self.follow()
        return self

    def __exit__(self, *exception: object) -> None:
        self._reader.close()

    def follow(self) -> None:
        """Waits a moment for a change. The highest version wins, so a replay changes nothing."""
        for _, message in self._reader.read(0.5):
            try:
                state = self._lane.open(topics.lane_state, reading.record_of(message))
            except BrokenSeal:
                continue
            self.state = max(self.state, state, key=lambda each: each.version)
