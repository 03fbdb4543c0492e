"""How a lane is doing: the figures behind the console's charts, and Prometheus's."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from cabine.agents.edges.icom.link import SHOW_EVERY_S
from cabine.pix import codes
from cabine.pix.service_levels import SERVICE_LEVELS
from cabine.pix.time import HOUR, MINUTE, SECOND
from cabine.projection.writer import BOUNDS_MS
from cabine.service.access import Principal
from cabine.service.lane import Json, LaneService
from cabine.streams.clock import wall_clock

MINUTES = 30
AGES = {"0s": 0, "40s": 40 * SECOND, "10m": 10 * MINUTE, "30m": 30 * MINUTE, "12h": 12 * HOUR}


def _percentile(histogram: Counter[int], percent: int) -> int | None:
    """The upper bound of the bucket that it falls in."""
    running = zip(BOUNDS_MS, accumulate(histogram[bound] for bound in BOUNDS_MS), strict=True)
    return next((bound for bound, count in running if count and 100 * count >= percent * histogram.total()), None)


def _open_by_age(service: LaneService) -> dict[str, int]:
    query = "SELECT count(*) AS n FROM operations WHERE finished_at IS NULL AND created_at <= ?"
    return {name: service.rows(query, wall_clock() - age_ms)[0]["n"] for name, age_ms in AGES.items()}


def _link(service: LaneService) -> Json:
    state = service.view("link", "primary") or {"at": 0}
    now, quiet_ms = wall_clock(), 3 * SHOW_EVERY_S * SECOND
    # A long poll returns within a minute even when there is nothing to read.
    failing = state.get("failed_posts") or now - (state.get("read_at") or state["at"]) > MINUTE + quiet_ms
    return state | {"state": "down" if now - state["at"] > quiet_ms else "failing" if failing else "up"}


def stopped(service: LaneService) -> bool:
    return (service.view("lane", "state") or {}).get("state") == "stopped"


def overview(service: LaneService, who: Principal) -> Json:
    who.require(service.ispb, "view")
    first = wall_clock() // MINUTE - MINUTES + 1
    rates = {name: [0] * MINUTES for name in ("outgoing", "incoming", "rejected")}
    latencies: dict[tuple[str, int], Counter[int]] = defaultdict(Counter)
    rejections: Counter[str] = Counter()
    for row in service.rows("SELECT * FROM minutes WHERE minute BETWEEN ? AND ?", first, first + MINUTES - 1):
        index, (kind, subject, *rest) = row["minute"] - first, row["name"].split(" ", 2)
        if kind == "latency":
            for period in (index, -1):
                latencies[subject, period][int(rest[0])] += row["count"]
        elif kind in ("settled", "rejected"):
            rates[subject if kind == "settled" else kind][index] += row["count"]
            rejections.update(dict.fromkeys(rest, row["count"]))
    levels = [
        {
            "name": level.name,
            "percentile": percent,
            "target_ms": target_ms,
            "at_most_ms": _percentile(latencies[level.name, -1], percent),
            "by_minute": [_percentile(latencies[level.name, index], percent) for index in range(MINUTES)],
        }
        for level in SERVICE_LEVELS
        for percent, target_ms in level.targets.items()
    ]
    return {
        "first_minute_at": first * MINUTE,
        "per_minute": rates,
        "service_levels": levels,
        "rejections": [{"code": c, "count": n, "meaning": codes.MEANINGS.get(c)} for c, n in rejections.most_common()],
        "open_older_than": _open_by_age(service),
        "link": _link(service),
        "behind": service.projector.behind,
    }


def metrics(services: Iterable[LaneService]) -> Iterator[Metric]:
    def counter(name: str, text: str, *labels: str) -> CounterMetricFamily:
        return CounterMetricFamily(f"cabine_{name}", text, labels=["lane", *labels])

    def gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"cabine_{name}", text, labels=["lane", *labels])

    counters = {
        "settled": counter("settled", "Operations settled.", "direction"),
        "rejected": counter("rejected", "Operations rejected.", "direction", "code"),
        "cause": counter("rejections_by_cause", "Rejections, by the control or party that caused them.", "cause"),
        "alert": counter("alerts", "Alerts raised.", "kind"),
    }
    cents = counter("settled_cents", "Centavos settled.", "direction")
    latency = HistogramMetricFamily("cabine_service_level_seconds", "BCB's service levels.", labels=["lane", "level"])
    open_operations = gauge("open_operations", "Operations with no outcome.", "older_than")
    parked, behind = gauge("parked_records", "Records parked."), gauge("projection_behind", "1 while it is behind.")
    link, balance = (
        gauge("link_up", "1 if ICOM is being read and written."),
        gauge("conta_pi_cents", "By the SPI.", "part"),
    )
    held, braked = gauge("held_orders", "Orders that wait at the limits stage."), gauge("stopped", "1 while stopped.")
    for service in services:
        ispb = service.ispb
        rows = {row["name"]: row for row in service.rows("SELECT * FROM minutes WHERE minute = 0")}
        for name, row in rows.items():
            kind, *labels = name.split(" ", 2)
            if kind in counters:
                counters[kind].add_metric([ispb, *labels], row["count"])
            if kind == "settled":
                cents.add_metric([ispb, *labels], row["total"])
        for level in SERVICE_LEVELS:
            found = [rows.get(f"latency {level.name} {bound}", {"count": 0, "total": 0}) for bound in BOUNDS_MS]
            bounds = [*(str(bound / 1000) for bound in BOUNDS_MS[:-1]), "+Inf"]
            buckets = list(zip(bounds, accumulate(each["count"] for each in found), strict=True))
            latency.add_metric([ispb, level.name], buckets, sum(each["total"] for each in found) / 1000)
        for age, count in _open_by_age(service).items():
            open_operations.add_metric([ispb, age], count)
        for reading in service.views("balance")[-1:]:
            for part in ("available", "blocked"):
                balance.add_metric([ispb, part], reading[f"{part}_cents"])
        parked.add_metric([ispb], service.rows("SELECT count(*) AS n FROM parked")[0]["n"])
        held.add_metric([ispb], service.rows("SELECT count(*) AS n FROM views WHERE kind = 'hold'")[0]["n"])
        braked.add_metric([ispb], stopped(service))
        behind.add_metric([ispb], service.projector.behind)
        link.add_metric([ispb], _link(service)["state"] == "up")
    yield from (*counters.values(), cents, latency, open_operations, parked, behind, link, balance, held, braked)
