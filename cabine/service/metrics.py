"""Each lane's metrics for Prometheus, read from its projection."""

from collections.abc import Iterable, Iterator
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from cabine.pix.service_levels import SERVICE_LEVELS
from cabine.pix.time import SECOND
from cabine.projection.counters import ALL_TIME, BOUNDS_MS
from cabine.service import overview
from cabine.service.lane import Json, LaneService

_BUCKET_LABELS = [*(str(bound_ms / SECOND) for bound_ms in BOUNDS_MS[:-1]), "+Inf"]


def collect(by_ispb: dict[str, LaneService], all_lanes: Iterable[str]) -> Iterator[Metric]:
    readable = {}
    totals = {}
    for ispb, service in by_ispb.items():
        with service.unless_unavailable():
            rows = service.database.rows("SELECT * FROM minutes WHERE minute = :minute", minute=ALL_TIME)
            totals[ispb] = {row["name"]: row for row in rows}
            readable[ispb] = service
    served = GaugeMetricFamily("cabine_lane_served", "1 if this API serves it.", labels=["lane"])
    for ispb in all_lanes:
        served.add_metric([ispb], ispb in readable)
    yield served
    yield from _counters(totals)
    yield _latency(totals)
    yield from _gauges(readable)


def _counters(totals: dict[str, Json]) -> list[Metric]:
    """`totals` has each lane's rows of `minutes`, by name."""

    def counter(name: str, text: str, *labels: str) -> CounterMetricFamily:
        return CounterMetricFamily(f"cabine_{name}", text, labels=["lane", *labels])

    counters = {
        "settled": counter("settled", "Operations settled.", "direction"),
        "rejected": counter("rejected", "Operations rejected.", "direction", "code"),
        "cause": counter("rejections_by_cause", "Rejections, by the control or party that caused them.", "cause"),
        "alert": counter("alerts", "Alerts raised.", "kind", "severity"),
    }
    cents = counter("settled_cents", "Centavos settled.", "direction")
    for ispb, rows in totals.items():
        for name, row in rows.items():
            kind, *labels = name.split(" ", 2)
            if kind in counters:
                counters[kind].add_metric([ispb, *labels], row["count"])
            if kind == "settled":
                cents.add_metric([ispb, *labels], row["total"])
    return [*counters.values(), cents]


def _latency(totals: dict[str, Json]) -> Metric:
    latency = HistogramMetricFamily("cabine_service_level_seconds", "BCB's service levels.", labels=["lane", "level"])
    for ispb, rows in totals.items():
        for level in SERVICE_LEVELS:
            buckets = [rows.get(f"latency {level.name} {bound_ms}", {"count": 0, "total": 0}) for bound_ms in BOUNDS_MS]
            latency.add_metric(
                [ispb, level.name],
                buckets=list(zip(_BUCKET_LABELS, accumulate(each["count"] for each in buckets), strict=True)),
                sum_value=sum(each["total"] for each in buckets) / SECOND,
            )
    return latency


def _gauges(services: dict[str, LaneService]) -> list[Metric]:
    def gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"cabine_{name}", text, labels=["lane", *labels])

    open_operations = gauge("open_operations", "Operations with no outcome.", "older_than")
    parked = gauge("parked_records", "Records parked.")
    behind = gauge("projection_behind", "1 while it is behind.")
    link_up = gauge("link_up", "1 if ICOM is being read and written.")
    balance = gauge("conta_pi_cents", "By the SPI.", "part")
    held = gauge("held_orders", "Orders that wait at the limits stage.")
    stopped = gauge("stopped", "1 while stopped.")
    for ispb, service in services.items():
        with service.unless_unavailable():
            for age, count in overview.open_by_age(service).items():
                open_operations.add_metric([ispb, age], count)
            parked.add_metric([ispb], service.database.count("parked"))
            behind.add_metric([ispb], service.behind)
            link_up.add_metric([ispb], overview.link(service)["state"] == "up")
            if readings := service.views("balance"):
                for part in ("available", "blocked"):
                    balance.add_metric([ispb, part], readings[-1][f"{part}_cents"])
            held.add_metric([ispb], service.database.count("views WHERE kind = 'hold'"))
            stopped.add_metric([ispb], overview.is_stopped(service))
    return [open_operations, parked, behind, link_up, balance, held, stopped]
