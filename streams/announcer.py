"""Changes a lane's layout."""

from collections.abc import Sequence
from typing import Any

from confluent_kafka import Producer
from msgspec.structs import replace

from cabine.streams import layout, positions
from cabine.streams.clock import wall_clock
from cabine.streams.commit import produce
from cabine.streams.errors import Misconfigured
from cabine.streams.lane import Lane
from cabine.streams.layout import LAYOUT
from cabine.streams.processor import AnyTopic
from cabine.streams.topic import Output
from cabine.streams.transactions import Transactor


class Announcer:
    """A lane has one at a time: making another fences the first, even a scaler at work."""

    def __init__(self, lane: Lane) -> None:
        self._base = lane
        self.transactor = Transactor(lane, "scaler", timeout_ms=60_000, on_reconnected=self._require_alone)
        self.layout = layout.read(lane)

    @property
    def lane(self) -> Lane:
        """The lane, as the layout has it now."""
        return self.layout.current(self._base)

    def announce(self, outputs: Sequence[Output] = (), **changes: Any) -> None:
        """Commits these changes to the layout, in one transaction with `outputs`."""
        changes.setdefault("changed_at", wall_clock())
        changes["key_fingerprints"] = self._base.seals.fingerprints() | self.layout.key_fingerprints
        changed = replace(self.layout, version=self.layout.version + 1, **changes)
        lane = changed.current(self._base)

        def commit(producer: Producer) -> None:
            producer.begin_transaction()
            for output in (*outputs, *lane.fence(LAYOUT), lane.output(LAYOUT, "state", changed)):
                produce(producer, output)
            producer.commit_transaction(60)

        self.transactor.run(commit)
        self.layout = changed

    def skip_expired(self, topic: AnyTopic) -> dict[int, int]:
        """Gives up whatever Kafka has deleted so far of an input, unread. Returns each partition's first offset."""
        firsts = positions.first_offsets(self.lane, positions.sources(self.lane, [topic]))
        skipped = self.layout.skipped | {source.label: first for source, first in firsts.items()}
        # A copy's age is told by `changed_at`, and this makes it no fresher.
        self.announce(skipped=skipped, changed_at=self.layout.changed_at)
        return {source.partition: first for source, first in firsts.items()}

    def _require_alone(self) -> None:
        """An id that has expired is fenced by nobody."""
        if layout.read(self._base).version != self.layout.version:
            raise Misconfigured("another command has changed the lane meanwhile: run this one again")
