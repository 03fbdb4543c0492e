"""Follows a lane's topics into its projection, in a thread of its own."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from cabine.pix.time import MINUTE, SECOND
from cabine.projection import database
from cabine.projection.reconciler import Reconciler
from cabine.projection.writer import Writer
from cabine.streams import admin, reading
from cabine.streams.clock import wall_clock
from cabine.streams.errors import crash
from cabine.streams.lane import Lane
from cabine.streams.processor import Emission
from cabine.streams.seal import BrokenSeal

log = logging.getLogger(__name__)

_LAG_WHEN_BEHIND_MS = 5 * SECOND
_RECONCILE_EVERY_MS = SECOND


class Projector(threading.Thread):
    def __init__(self, lane: Lane, ispb: str, folder: Path, retention_ms: int) -> None:
        super().__init__(name=f"projector-{ispb}", daemon=True)
        self._lane, self._ispb, self._retention_ms = lane, ispb, retention_ms
        self._topics = {lane.name(topic): topic for topic in Writer.SOURCES}
        found = admin.describe(lane.cluster, list(self._topics))
        self.path = database.path_for(folder, ispb, [each.id for each in found.values()])
        self.behind = True
        self.stopping = False
        # Both are called from this thread.
        self.on_change: Callable[[set[str]], object] = lambda keys: None
        # It publishes an alert, or a command that reconciliation gives.
        self.on_record: Callable[[Emission], object] = lambda record: None

    def run(self) -> None:
        try:
            self._follow()
        except Exception as error:
            crash(error)

    def _follow(self) -> None:
        lane, connection = self._lane, database.connect(self.path)
        ends = lane.ends(*self._topics.values())
        stored = {(topic, number): at for topic, number, at in connection.execute("SELECT * FROM positions")}
        starts = {place: max(low, stored.get(place, 0)) for place, (low, _) in ends.items()}
        writer, purge_at, reconcile_at = Writer(connection), 0, 0
        reconciler = Reconciler(connection, self._ispb, self._retention_ms)
        with closing(lane.reader(starts)) as reader, closing(connection):
            while not self.stopping:
                written_at = None
                for name, message in reader.read(0.5, 2000):
                    record, topic, written_at = reading.record_of(message), self._topics[name], message.timestamp()[1]
                    try:
                        lane.seals.check(name, record)
                    except BrokenSeal:
                        place = record.partition, record.offset
                        log.warning("ignored a record without the lane's seal at %s[%d] %d", name, *place)
                    else:
                        writer.handlers[topic](record.value and topic.decode(record.value), record)
                now = wall_clock()
                lagging = written_at is not None and now - written_at > _LAG_WHEN_BEHIND_MS
                changed = writer.commit(reader.positions) if written_at is not None else set()
                self.behind = lagging or not reader.reached(ends)
                if changed:
                    self.on_change(changed)
                if now >= purge_at:
                    purge_at = now + (0 if writer.purge(now - self._retention_ms) else min(MINUTE, self._retention_ms))
                if not self.behind and now >= reconcile_at:
                    reconcile_at = now + _RECONCILE_EVERY_MS
                    for emission in reconciler.step(now):
                        self.on_record(emission)
