"""Keeps a lane's projection current, in a thread of its own: by writing it, or by following the replica that does."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from math import inf
from pathlib import Path
from typing import NamedTuple, Protocol

from cabine.config.settings import ApiSettings
from cabine.pix.time import MINUTE, SECOND, Instant
from cabine.projection import embedded, migrations, retention
from cabine.projection.database import Database, Unavailable
from cabine.projection.feed import Feed
from cabine.projection.reconciler import Reconciler
from cabine.projection.writer import Records, Writer
from cabine.streams import admin, layout
from cabine.streams.clock import wall_clock
from cabine.streams.errors import crash
from cabine.streams.lane import Lane
from cabine.streams.processor import Emission

log = logging.getLogger(__name__)

_TURN_S = 0.5
_HEARTBEAT_S = 1
_WRITER_IS_GONE_S = 5
_RECONCILE_EVERY_MS = SECOND
_PURGE_EVERY_MS = MINUTE
_PROGRESS = """
    SELECT build, commits, is_current, is_behind FROM progress WHERE version = :version AND topic_ids = :topic_ids
"""
_STORE_PROGRESS = """
    UPDATE progress SET commits = :commits, is_current = :is_current, is_behind = :is_behind
    WHERE build = :build AND commits + 1 = :commits AND version = :version
"""


class Status(NamedTuple):
    """How far a projection can be believed. The default is that of one which cannot be reached."""

    # Names its tables, from when they were made; and how many commits they have had.
    build: str | None = None
    commits: int = 0
    # Whether new records show in it; and whether it lacks old ones, or new ones have been waiting for seconds.
    is_current: bool = False
    is_behind: bool = True
    # When its writer was last known to be at work.
    heard_at_s: float = -inf

    @property
    def may_lack_records(self) -> bool:
        return self.is_behind or time.monotonic() - self.heard_at_s > _WRITER_IS_GONE_S


class Connect(Protocol):
    def __call__(self, *, serves_requests: bool) -> Database: ...


def connector(api: ApiSettings, folder: Path, ispb: str) -> Connect:
    """The way to the lane's projection, wherever the settings put it."""
    if (secret := api.database) is None:
        path = embedded.path_for(folder, ispb)
        return lambda *, serves_requests: embedded.connect(path)
    from cabine.projection import shared

    def connect(*, serves_requests: bool) -> Database:
        # Read each time, since its password may have been changed.
        options = shared.options_of(secret.read().decode())
        return shared.SharedDatabase(options, ispb, api.retention.ms, serves_requests=serves_requests)

    return connect


class Projector(threading.Thread):
    def __init__(self, lane: Lane, ispb: str, connect: Connect, retention_ms: int) -> None:
        super().__init__(name=f"projector-{ispb}", daemon=True)
        self.lane = lane
        self._ispb = ispb
        self._connect = partial(connect, serves_requests=False)
        self._retention_ms = retention_ms
        described = admin.describe(lane.cluster, [lane.name(topic) for topic in Writer.TOPICS])
        self._topic_ids = " ".join(sorted(each.id for each in described.values()))
        self.status = Status()
        self.has_failed_to_open = False
        self.stopping = False
        # These are called from this thread. First, with the order keys and the keys of views that a commit changed.
        self.on_change: Callable[[set[str]], object] = lambda keys: None
        self.on_status: Callable[[Status], object] = lambda status: None
        # To publish an alert or a command that reconciliation gives.
        self.on_record: Callable[[Emission], object] = lambda record: None
        self.on_failure: Callable[[Exception], object] = crash

    def run(self) -> None:
        try:
            with layout.follower(self.lane) as self._layouts:
                self._layout: layout.Layout | None = None
                self._keep_trying()
        except Exception as error:
            self.on_failure(error)

    def _keep_trying(self) -> None:
        said = None
        while self._goes_on():
            try:
                with closing(self._connect()) as database:
                    migrations.migrate(database, self._topic_ids)
                    said = None
                    self._follow_writer(database)
                    if not self.stopping:
                        self._write(database)
            except Unavailable as error:
                self.has_failed_to_open = True
                self._report(Status())
                if said != (said := str(error)):
                    log.warning("the projection of lane %s is not available: %s", self._ispb, said)
                time.sleep(_TURN_S)

    def _goes_on(self) -> bool:
        """Also keeps `lane` on its generation, format and partitions."""
        self._layouts.follow(0)
        if self._layouts.latest is not self._layout:
            self._layout = self._layouts.latest
            self.lane = self._layout.current(self.lane)
        return not self.stopping

    def _report(self, status: Status) -> None:
        self.status = status
        self.on_status(status)

    def _follow_writer(self, database: Database) -> None:
        """Passes on what the writer says, until this replica is the writer."""
        commits = None
        heard_at_s = -inf
        while self._goes_on() and not database.become_writer():
            look_again_at_s = time.monotonic() + _TURN_S
            while (left_s := look_again_at_s - time.monotonic()) > 0:
                if changed := database.announced(left_s):
                    self.on_change(changed)
            found = self._progress(database)
            if commits is not None and found.commits != commits:
                # Fewer commits are those of a backup, which says nothing of now.
                heard_at_s = time.monotonic() if found.commits > commits else -inf
            commits = found.commits
            self._report(found._replace(is_current=found.is_current and heard_at_s > -inf, heard_at_s=heard_at_s))

    def _write(self, database: Database) -> None:
        """Returns when it is stopping, or when the topics have been given more partitions."""
        self._report(self._progress(database)._replace(is_current=False, is_behind=True))
        counts = self.lane.counts
        writer = Writer(database)
        reconciler = Reconciler(database, self._ispb, self._retention_ms)
        purge_at = 0
        reconcile_at = 0
        with closing(Feed(self.lane, database)) as feed:
            while self._goes_on() and self.lane.counts == counts:
                records = feed.read(0.05 if self.status.is_behind else _TURN_S)
                if records or self.status.is_behind or time.monotonic() > self.status.heard_at_s + _HEARTBEAT_S:
                    self._commit(database, writer, feed, records)
                now = wall_clock()
                if now >= purge_at:
                    purge_at = self._purge(database, now)
                if feed.has_operations and not feed.is_lagging and (now >= reconcile_at or not feed.has_statements):
                    reconcile_at = now + _RECONCILE_EVERY_MS
                    for emission in reconciler.step(now, has_statements=feed.has_statements):
                        self.on_record(emission)

    def _commit(self, database: Database, writer: Writer, feed: Feed, records: Records) -> None:
        """Refuses unless the tables are as this writer left them."""
        status = self.status._replace(
            commits=self.status.commits + 1,
            is_current=feed.has_tail,
            is_behind=feed.is_lagging or not (feed.has_operations and feed.has_statements),
            heard_at_s=time.monotonic(),
        )
        with database.transaction():
            changed = writer.apply(records)
            feed.store_positions(database)
            if not database.execute(_STORE_PROGRESS, **status._asdict(), version=migrations.version()):
                raise Unavailable("it has been emptied, migrated or put back as it once was")
            database.announce(changed)
        self._report(status)
        if changed:
            self.on_change(changed)

    def _progress(self, database: Database) -> Status:
        found = database.row(_PROGRESS, version=migrations.version(), topic_ids=self._topic_ids)
        if found is None:
            raise Unavailable("it has been emptied, migrated or filled from other topics")
        return Status(**found)

    def _purge(self, database: Database, now: Instant) -> Instant:
        """Drops some expired rows, and says when to do so again."""
        has_more = retention.purge(database, before=now - self._retention_ms)
        return now if has_more else now + _PURGE_EVERY_MS
