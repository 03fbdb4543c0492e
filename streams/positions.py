"""Where to go on reading a lane's inputs, given their stored positions and what Kafka's retention has left."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from cabine.streams import admin, layout, markers, reading
from cabine.streams.errors import Misconfigured
from cabine.streams.lane import Lane
from cabine.streams.processor import AnyTopic

log = logging.getLogger(__name__)


class Source(NamedTuple):
    """One partition of an input."""

    topic: AnyTopic
    place: reading.Place
    # Its key in the state's positions. That has the topic's id, so a topic that is made anew is read from its start.
    label: str

    @property
    def partition(self) -> int:
        return self.place[1]


def sources(lane: Lane, topics: Sequence[AnyTopic]) -> list[Source]:
    """Every partition that the topics have now."""
    found = admin.describe(lane.cluster, [lane.name(topic) for topic in topics])
    return [
        Source(topic, place=(name, number), label=f"{topic.name} {found[name].id} {number}")
        for topic in topics
        for name in [lane.name(topic)]
        for number in range(found[name].partitions)
    ]


def first_offsets(lane: Lane, wanted: Sequence[Source]) -> dict[Source, int]:
    ends = reading.watermarks(lane.cluster, [source.place for source in wanted])
    return {source: ends[source.place][0] for source in wanted}


def starts(lane: Lane, stored: dict[Source, int]) -> dict[Source, int]:
    """The offset at which to read each source. Raises `Misconfigured` if that might pass over a record.

    Offsets that Kafka has deleted are passed only if they provably held no record, or if an operator has said so.
    """
    firsts = first_offsets(lane, list(stored))
    overtaken = {source: first for source, first in firsts.items() if stored[source] < first}
    if not overtaken:
        return stored
    skipped = layout.read(lane).skipped
    lost = []
    for source, first in overtaken.items():
        position = max(stored[source], skipped.get(source.label, 0))
        if not markers.nothing_lost(lane, source.topic, source.partition, position=position, first_offset=first):
            lost.append(f"{_name(source)} offsets {position} to {first - 1}")
    if lost:
        raise Misconfigured(
            f"{'; '.join(lost)}: Kafka deleted them before the lane had read them, and they may have held records. "
            "See `Expired input` in docs/production.md, and then run `cabine lanes skip-expired`"
        )
    for source, first in overtaken.items():
        log.warning("%s: passing the expired offsets %d to %d", _name(source), stored[source], first - 1)
    return stored | overtaken


def _name(source: Source) -> str:
    return "{}[{}]".format(*source.place)
