"""How a lane is doing: the figures behind the console's charts."""

from collections import Counter, defaultdict
from itertools import accumulate

from cabine.agents.edges.icom.link import NOT_READING_AFTER_S
from cabine.pix import codes
from cabine.pix.service_levels import SERVICE_LEVELS
from cabine.pix.time import HOUR, MINUTE, SECOND
from cabine.projection.counters import BOUNDS_MS
from cabine.service.access import Principal
from cabine.service.lane import Json, LaneService
from cabine.streams.clock import wall_clock

_MINUTES = 30
_AGES_MS = {"0s": 0, "40s": 40 * SECOND, "10m": 10 * MINUTE, "30m": 30 * MINUTE, "12h": 12 * HOUR}
_LINK_SILENCE_MS = NOT_READING_AFTER_S * SECOND


def overview(service: LaneService, who: Principal) -> Json:
    """The last half hour by minute, and the lane's state now."""
    who.require(service.ispb, "view")
    first_minute = wall_clock() // MINUTE - _MINUTES + 1
    last_minute = first_minute + _MINUTES - 1
    rates = {name: [0] * _MINUTES for name in ("outgoing", "incoming", "rejected")}
    rejections: Counter[str] = Counter()
    # For each service level, a histogram for each minute.
    latencies: dict[str, list[Counter[int]]] = defaultdict(lambda: [Counter() for _ in range(_MINUTES)])
    query = "SELECT * FROM minutes WHERE minute BETWEEN :first AND :last"
    for row in service.database.rows(query, first=first_minute, last=last_minute):
        index = row["minute"] - first_minute
        match row["name"].split(" ", 2):
            case ["latency", level, bound_ms]:
                latencies[level][index][int(bound_ms)] += row["count"]
            case ["settled", direction]:
                rates[direction][index] += row["count"]
            case ["rejected", _, code]:
                rates["rejected"][index] += row["count"]
                rejections[code] += row["count"]
    return {
        "first_minute_at": first_minute * MINUTE,
        "per_minute": rates,
        "service_levels": _service_levels(latencies),
        "rejections": [
            {"code": code, "count": count, "meaning": codes.MEANINGS.get(code)}
            for code, count in rejections.most_common()
        ],
        "open_older_than": open_by_age(service),
        "link": link(service),
        "behind": service.behind,
    }


def open_by_age(service: LaneService) -> dict[str, int]:
    """How many operations with no outcome are at least each age."""
    return {
        name: service.database.count(
            "operations WHERE finished_at IS NULL AND created_at <= :at", at=wall_clock() - age_ms
        )
        for name, age_ms in _AGES_MS.items()
    }


def link(service: LaneService) -> Json:
    """The link's last report, with its `state`: up, failing or down."""
    report = service.view("link", "primary") or {"at": 0}
    now = wall_clock()
    if now - report["at"] > _LINK_SILENCE_MS:
        return report | {"state": "down"}
    is_reading = now - (report.get("read_at") or 0) <= _LINK_SILENCE_MS
    is_sending = report.get("is_fit", True) and report.get("is_posting", True)
    return report | {"state": "up" if is_reading and is_sending else "failing"}


def is_stopped(service: LaneService) -> bool:
    return (service.view("lane", "state") or {}).get("state") == "stopped"


def _service_levels(latencies: dict[str, list[Counter[int]]]) -> list[Json]:
    return [
        {
            "name": level.name,
            "percentile": percent,
            "target_ms": target_ms,
            "at_most_ms": _percentile(sum(latencies[level.name], Counter()), percent),
            "by_minute": [_percentile(histogram, percent) for histogram in latencies[level.name]],
        }
        for level in SERVICE_LEVELS
        for percent, target_ms in level.targets.items()
    ]


def _percentile(histogram: Counter[int], percent: int) -> int | None:
    """The upper bound of the bucket that it falls in."""
    running = zip(BOUNDS_MS, accumulate(histogram[bound] for bound in BOUNDS_MS), strict=True)
    return next((bound for bound, count in running if count and 100 * count >= percent * histogram.total()), None)
