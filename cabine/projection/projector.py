"""Follows a lane's topics into its projection, in a thread of its own."""

import logging
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from cabine.pix.time import MINUTE, SECOND, Instant
from cabine.projection import database, retention
from cabine.projection.reconciler import Reconciler
from cabine.projection.writer import Writer
from cabine.streams import admin, layout, reading
from cabine.streams.clock import wall_clock
from cabine.streams.errors import crash
from cabine.streams.lane import Lane
from cabine.streams.processor import Emission
from cabine.streams.seal import BrokenSeal
from cabine.streams.topic import FENCE_KEY, Record

log = logging.getLogger(__name__)

_LAG_WHEN_BEHIND_MS = 5 * SECOND
_RECONCILE_EVERY_MS = SECOND
_PURGE_EVERY_MS = MINUTE


class Projector(threading.Thread):
    def __init__(self, lane: Lane, ispb: str, folder: Path, retention_ms: int) -> None:
        super().__init__(name=f"projector-{ispb}", daemon=True)
        self.lane = lane
        self._ispb = ispb
        self._retention_ms = retention_ms
        self._topics = {lane.name(topic): topic for topic in Writer.HANDLERS}
        described = admin.describe(lane.cluster, list(self._topics))
        self.path = database.path_for(folder, ispb, topic_ids=[each.id for each in described.values()])
        self.behind = True
        self.stopping = False
        # Called from this thread, with the order keys and the keys of views that a commit changed.
        self.on_change: Callable[[set[str]], object] = lambda keys: None
        # Called from this thread, to publish an alert or a command that reconciliation gives.
        self.on_record: Callable[[Emission], object] = lambda record: None
        self.on_failure: Callable[[Exception], object] = crash

    def run(self) -> None:
        try:
            self._follow()
        except Exception as error:
            self.on_failure(error)

    def _follow(self) -> None:
        connection = database.connect(self.path)
        ends = self.lane.ends(*self._topics.values())
        stored = {
            (topic, partition): offset for topic, partition, offset in connection.execute("SELECT * FROM positions")
        }
        starts = {place: max(low, stored.get(place, 0)) for place, (low, _) in ends.items()}
        writer = Writer(connection)
        reconciler = Reconciler(connection, self._ispb, self._retention_ms)
        purge_at = 0
        reconcile_at = 0
        followed = None
        with closing(connection), layout.follower(self.lane) as follower, closing(self.lane.reader(starts)) as reader:
            while not self.stopping:
                follower.follow(0)
                if follower.latest is not followed:
                    followed = follower.latest
                    self.lane = followed.current(self.lane)
                last_written_at = None
                for topic_name, message in reader.read(timeout_s=0.5, limit=2000):
                    _, last_written_at = message.timestamp()
                    self._apply(writer, topic_name, reading.record_of(message))
                now = wall_clock()
                is_lagging = last_written_at is not None and now - last_written_at > _LAG_WHEN_BEHIND_MS
                changed = writer.commit(reader.positions) if last_written_at is not None else set()
                self.behind = is_lagging or not reader.reached(ends)
                if changed:
                    self.on_change(changed)
                if now >= purge_at:
                    purge_at = self._purge(connection, now)
                if not self.behind and now >= reconcile_at:
                    reconcile_at = now + _RECONCILE_EVERY_MS
                    for emission in reconciler.step(now):
                        self.on_record(emission)

    def _apply(self, writer: Writer, topic_name: str, record: Record) -> None:
        if record.key == FENCE_KEY:
            return
        try:
            self.lane.seals.check(topic_name, record, is_history=True)
        except BrokenSeal:
            log.warning(
                "ignored a record without the lane's seal at %s[%d] %d", topic_name, record.partition, record.offset
            )
        else:
            writer.apply(self._topics[topic_name], record)

    def _purge(self, connection: sqlite3.Connection, now: Instant) -> Instant:
        """Drops some expired rows, and says when to do so again."""
        has_more = retention.purge(connection, before=now - self._retention_ms)
        return now if has_more else now + min(_PURGE_EVERY_MS, self._retention_ms)
