"""What a finished payment takes in RocksDB, in Kafka's state and in the projection; and how fast those come back."""

import time
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from benchmarks.history import History
from benchmarks.measure import bytes_in
from cabine.agents.contracts import topics
from cabine.config import lanes
from cabine.config.settings import ApiSettings
from cabine.pix.time import DAY
from cabine.projection.projector import Projector, connector
from cabine.sandbox import load
from cabine.sandbox.servers.children import wait_for
from cabine.sandbox.system import Sandbox
from cabine.sandbox.traffic import Json
from cabine.streams import admin
from cabine.streams.copies import Copies
from cabine.streams.errors import crash
from cabine.streams.lane import Lane
from cabine.streams.topic import CHANGELOG, Kind

# Past these, the rows that are kept for days only, such as a limit's charges, have gone.
_LATER_MS = 4 * DAY
_COMPACT_NOW = {"min.compaction.lag.ms": 0, "delete.retention.ms": 0, "min.cleanable.dirty.ratio": 0, "segment.ms": 1}
_SETTLED_FOR_S = 8


def _kafka_state_bytes(sandbox: Sandbox, lane: Lane) -> int:
    state = (topic for topic in topics.ALL if topic.kind in (Kind.CHANGELOG, Kind.COMPACTED))
    return sum(bytes_in(sandbox.kafka.folder, f"kafka-0/{lane.name(topic)}-*/*.log") for topic in state)


def _compacted_bytes(sandbox: Sandbox, history: History) -> int:
    """Has the broker do now what it would within a week: compact the changelog, and forget its tombstones."""
    lane = history.lane
    for setting, value in _COMPACT_NOW.items():
        admin.configure(lane.cluster, {lane.name(CHANGELOG): {setting: value}})
    sizes: list[int] = []
    while len(sizes) < _SETTLED_FOR_S or not sizes[-1] < sizes[0] or sizes[-_SETTLED_FOR_S] > sizes[-1] * 1.005:
        # The cleaner leaves the last segment alone, and a new one begins only with a write.
        history.touch()
        time.sleep(1)
        sizes.append(_kafka_state_bytes(sandbox, lane))
    return sizes[-1]


def _restore_s(lane: Lane, folder: Path) -> float:
    """As an empty worker does before it joins its group."""
    folder.mkdir()
    started_s = time.monotonic()
    with closing(Copies(lane, folder, on_failure=crash)) as copies:
        copies.keep({0})
        copies.standby.caught_up.wait()
        return time.monotonic() - started_s


def _rebuild(sandbox: Sandbox, lane: Lane, api: ApiSettings, operations: int) -> Json:
    folder = sandbox.folder / "projection"
    connect = connector(api, folder, sandbox.ispb)
    started_s = time.monotonic()
    projector = Projector(lane, sandbox.ispb, connect, api.retention.ms)
    projector.start()
    wait_for(lambda: projector.status.is_current, 3600)
    current_s = time.monotonic() - started_s
    wait_for(lambda: not projector.status.is_behind, 3600)
    whole_s = time.monotonic() - started_s
    projector.stopping = True
    projector.join()
    with closing(connect(serves_requests=False)) as database:
        if (found := database.count("operations WHERE status = 'settled' AND has_outcome")) != operations:
            raise SystemExit(f"The projection has {found} settled operations, not {operations}")
        tables = "pg_class WHERE relkind = 'r' AND relnamespace = CAST(current_schema AS regnamespace)"
        in_postgresql = database.column(f"SELECT pg_total_relation_size(oid) FROM {tables}") if api.database else []
    return {
        "projection_bytes": round((sum(in_postgresql) or bytes_in(folder, "*")) / operations),
        "rebuild_per_second": round(operations / whole_s),
        "shows_new_payments_after_s": round(current_s, 1),
    }


def run(operations: int = 1_000_000, per_message: int = 10, postgresql: bool = False) -> Json:
    options = load.options(rate=10_000, incoming=0)
    options.bare = options.api = True
    options.postgresql = postgresql
    options.broker_settings = {"log.cleaner.backoff.ms": 500}
    with Sandbox(options) as sandbox:
        lanes.create(sandbox.settings, sandbox.ispb)
        with closing(History(sandbox, sandbox.folder / "worker", per_message)) as history:
            lane = history.lane
            history.make(operations)
            history.pass_time(_LATER_MS)
            written = _kafka_state_bytes(sandbox, lane)
            compacted = _compacted_bytes(sandbox, history)
            uncompacted = bytes_in(sandbox.folder / "worker", "**/*")
            history.compact()
        figures = {
            "operations": operations,
            "rocksdb_bytes": round(bytes_in(sandbox.folder / "worker", "**/*.sst") / operations),
            "rocksdb_before_compaction_bytes": round(uncompacted / operations),
            "kafka_state_bytes": round(compacted / operations),
            "kafka_state_written_bytes": round(written / operations),
            "restore_per_second": round(operations / _restore_s(lane, sandbox.folder / "restored")),
        }
        api = sandbox.settings.api
        assert api is not None
        figures |= _rebuild(sandbox, lane, replace(api, database=None), operations)
        return figures | ({"postgresql": _rebuild(sandbox, lane, api, operations)} if postgresql else {})


def quiet() -> Json:
    """A lane of a million a day has a message for each payment. This one is rebuilt in PostgreSQL too."""
    return run(operations=50_000, per_message=1, postgresql=True)
