"""The records that a projection lacks: the newest first, so that a rebuild keeps no new payment from showing.

Each partition is followed from a position, its tail. Where one of the large topics is far ahead, the tail jumps to its
end, and leaves a gap that is filled in between the tail's batches. Statements come last, a little at a time.
"""

import logging
from collections import defaultdict
from dataclasses import dataclass

from confluent_kafka import Message

from cabine.agents.contracts import topics
from cabine.pix.time import SECOND
from cabine.projection import schema
from cabine.projection.database import Database
from cabine.projection.writer import Records, Writer
from cabine.streams import reading
from cabine.streams.clock import wall_clock
from cabine.streams.lane import Lane
from cabine.streams.processor import AnyTopic
from cabine.streams.reading import Place, Reader
from cabine.streams.rows import NEVER
from cabine.streams.seal import BrokenSeal
from cabine.streams.topic import FENCE_KEY, Record

log = logging.getLogger(__name__)

FAR_AHEAD = 20_000
_TAIL_RECORDS = 5000
_GAP_RECORDS = 20_000
# Each has thousands of lines.
_STATEMENT_RECORDS = 5
# A gap's topics are read in step, so many records at a time, so that most operations are whole in one batch.
_STRIDE = 200
_LAG_WHEN_BEHIND_MS = 5 * SECOND


@dataclass(eq=False)
class _Gap:
    place: Place
    next: int
    until: int
    reader: Reader | None = None
    # When Kafka got the last record that was read.
    reached_at: int = 0


class Feed:
    def __init__(self, lane: Lane, database: Database) -> None:
        self._lane = lane
        self._topics = {lane.name(topic): topic for topic in Writer.TOPICS}
        self._ends = lane.ends(*Writer.TOPICS)
        stored = database.rows("SELECT * FROM ranges")
        tails = {(row["topic"], row["part"]): row["next"] for row in stored if row["until"] == NEVER}
        self._gaps = [
            _Gap(place, next=max(row["next"], self._ends[place][0]), until=row["until"])
            for row in stored
            if row["until"] != NEVER and (place := (row["topic"], row["part"])) in self._ends
        ]
        starts = {place: max(low, tails.get(place, 0)) for place, (low, _) in self._ends.items()}
        large = {place: high for place, (_, high) in self._ends.items() if self._topics[place[0]] in Writer.UNORDERED}
        if sum(high - starts[place] for place, high in large.items()) > FAR_AHEAD:
            self._gaps += [_Gap(place, starts[place], high) for place, high in large.items() if starts[place] < high]
            starts |= large
        [self._statements_at] = lane.places(topics.statements)
        self._statements = lane.reader({self._statements_at: starts.pop(self._statements_at)})
        self._tail = lane.reader(starts)
        self._stored: dict[tuple[Place, int], int] = {}
        self.is_lagging = False

    @property
    def has_tail(self) -> bool:
        """Whether it has reached what was the end of every partition when it began."""
        return self._tail.reached({place: self._ends[place] for place in self._tail.positions})

    @property
    def has_operations(self) -> bool:
        """Whether it has read every record from before it began, other than statements."""
        return self.has_tail and not self._gaps

    @property
    def has_statements(self) -> bool:
        return self._statements.reached({self._statements_at: self._ends[self._statements_at]})

    def read(self, timeout_s: float) -> Records:
        records: defaultdict[AnyTopic, list[Record]] = defaultdict(list)
        if self.has_operations:
            self._take(self._statements, 0, _STATEMENT_RECORDS, records)
        last = self._take(self._tail, 0 if self._gaps or records else timeout_s, _TAIL_RECORDS, records)
        self.is_lagging = last is not None and wall_clock() - last.timestamp()[1] > _LAG_WHEN_BEHIND_MS
        if self._gaps:
            self._fill(records)
        return records

    def store_positions(self, database: Database) -> None:
        """In the transaction that applies what has been read."""
        tails = self._tail.positions | self._statements.positions
        ranges = {(place, NEVER): offset for place, offset in tails.items()}
        ranges |= {(gap.place, gap.until): gap.next for gap in self._gaps}
        changed = (
            {"topic": topic, "part": part, "until": until, "next": offset}
            for ((topic, part), until), offset in ranges.items() - self._stored.items()
        )
        database.put(schema.ranges, *changed)
        self._stored = ranges
        if filled := [gap for gap in self._gaps if gap.next >= gap.until]:
            database.execute("DELETE FROM ranges WHERE next >= until")
            self._drop(filled)

    def close(self) -> None:
        self._drop(list(self._gaps))
        self._tail.close()
        self._statements.close()

    def _drop(self, gaps: list[_Gap]) -> None:
        for gap in gaps:
            self._gaps.remove(gap)
            if gap.reader:
                gap.reader.close()

    def _fill(self, records: defaultdict[AnyTopic, list[Record]]) -> None:
        """Reads the gaps of one partition number, which an operation's records share."""
        number = min(gap.place[1] for gap in self._gaps)
        for _ in range(_GAP_RECORDS // _STRIDE):
            unfilled = [gap for gap in self._gaps if gap.place[1] == number and gap.next < gap.until]
            if not unfilled:
                return
            gap = min(unfilled, key=lambda each: each.reached_at)
            gap.reader = gap.reader or self._lane.reader({gap.place: gap.next}, wait_ms=10)
            last = self._take(gap.reader, 0.1, _STRIDE, records)
            gap.next = gap.reader.positions[gap.place]
            if last is None:
                return
            gap.reached_at = last.timestamp()[1]

    def _take(
        self, reader: Reader, timeout_s: float, limit: int, records: defaultdict[AnyTopic, list[Record]]
    ) -> Message | None:
        """Adds the records that bear the lane's seal. Returns the last that was read."""
        message = None
        check = self._lane.seals.check
        for name, message in reader.read(timeout_s, limit):
            record = reading.record_of(message)
            if record.key == FENCE_KEY:
                continue
            try:
                check(name, record, is_history=True)
            except BrokenSeal:
                log.warning(
                    "ignored a record without the lane's seal at %s[%d] %d", name, record.partition, record.offset
                )
            else:
                records[self._topics[name]].append(record)
        return message
