"""Every other feature, through the interface that its users call: small, and then ten times larger."""

import asyncio
import csv
import json
import signal
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import median

import aiohttp
import httpx

from benchmarks.measure import audited, running, warm
from cabine.agents.contracts import topics
from cabine.pix import ids
from cabine.pix.time import DAY, to_text
from cabine.pix.transfers import Return
from cabine.sandbox import history, load, people
from cabine.sandbox.drills import faults
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Json, Traffic
from cabine.service.lists import LISTS
from cabine.streams import reading
from cabine.streams.clock import wall_clock

_SECONDS = 5
_CONNECTIONS = 64


def _options(api: bool = False, antifraud: bool = False) -> Options:
    options = load.options(rate=10_000, incoming=0)
    options.api = api
    options.antifraud = {} if antifraud else None
    return options


def _seconds(work: Callable[[], object]) -> float:
    started_s = time.monotonic()
    work()
    return round(time.monotonic() - started_s, 4)


def _cabine(traffic: Traffic, *arguments: object) -> Json:
    status, output = traffic.command("cabine", *arguments, "--config", traffic.sandbox.config, "--json")
    if status:
        raise SystemExit(output)
    return dict(json.loads(output.splitlines()[-1]))


def _latency(traffic: Traffic, make: Callable[[], object]) -> Json:
    traffic.latencies_ms.clear()
    make()
    traffic.drain()
    return load.latency_figures(traffic)


def _flows() -> Json:
    figures = {}
    with running(_options(antifraud=True)) as traffic:
        warm(traffic)

        def give_back(rate: int) -> None:
            started_at = wall_clock()
            for number, name in enumerate(traffic.incoming[-rate * _SECONDS :]):
                due_at = started_at + number * 1000 // rate
                traffic.until(lambda: wall_clock() >= due_at)  # noqa: B023
                traffic.order(Return(1, name), due_at)

        for rate in (50, 500):
            flow = partial(traffic.flow, seconds=_SECONDS)
            figures[f"incoming_{rate}"] = _latency(traffic, partial(flow, outgoing=0, incoming=rate))
            figures[f"returns_with_antifraud_{rate}"] = _latency(traffic, partial(give_back, rate))
            figures[f"antifraud_{rate}"] = _latency(traffic, partial(flow, outgoing=rate, incoming=0))
        audited(traffic.finish())
    return figures


def _api_orders(traffic: Traffic, count: int) -> Json:
    """Single orders from 64 connections, each of which sends its next as soon as it has its 202."""
    sandbox = traffic.sandbox
    url = f"{sandbox.api_url}/v1/lanes/{traffic.ispb}/payments"
    statuses: list[int] = []
    orders = [people.payment(traffic.random, order_id=f"api-{count}-{number}") for number in range(count)]
    traffic.orders |= {order["order_id"]: order["amount_cents"] for order in orders}

    async def post_all() -> None:
        async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {sandbox.api_key(traffic.ispb)}"}) as http:

            async def post_some() -> None:
                while orders:
                    async with http.post(url, json=orders.pop()) as response:
                        statuses.append(response.status)

            await asyncio.gather(*(post_some() for _ in range(_CONNECTIONS)))

    seconds = _seconds(lambda: asyncio.run(post_all()))
    traffic.wait(lambda: traffic.outcomes.keys() >= traffic.orders.keys(), "an outcome for each order")
    return {"per_second": round(count / seconds), "refused": sum(status > 202 for status in statuses)}


def _lookups(traffic: Traffic) -> Json:
    """Milliseconds, each the median of 20, once the projection has caught up. Of the console, its slowest page."""
    sandbox = traffic.sandbox
    order_id = traffic.pay()
    name = traffic.outcome(order_id)["operation_id"]
    api = f"/v1/lanes/{traffic.ispb}"
    core = {"Authorization": f"Bearer {sandbox.api_key(traffic.ispb)}"}
    with httpx.Client(base_url=sandbox.api_url, trust_env=False, follow_redirects=True, timeout=60) as client:
        client.post(client.get("/console/sign-in").url, data={"sub": "operator"}).raise_for_status()

        def caught_up() -> bool:
            traffic.run(0.5)
            return client.get(f"{api}/orders/{order_id}", headers=core).json().get("outcome") is not None

        traffic.wait(caught_up, "the projection to catch up", 900)

        def ms(path: str, headers: dict[str, str] | None = None) -> float:
            def get() -> None:
                client.get(path, headers=headers, follow_redirects=False).raise_for_status()

            return round(1000 * median(_seconds(get) for _ in range(20)), 1)

        paths = ["", "live", f"operations/{name}", "search?q=absent", *(f"lists/{each}" for each in LISTS)]
        pages = {path.replace(name, ""): ms(f"/console/{traffic.ispb}/{path}") for path in paths}
        slowest = max(pages, key=pages.__getitem__)
        found = {"order_ms": ms(f"{api}/orders/{order_id}", core), "operation_ms": ms(f"{api}/operations/{name}", core)}
    return found | {"slowest_page": slowest or "overview", "slowest_page_ms": pages[slowest]}


def _csv(path: Path, rows: Iterable[Json]) -> Path:
    with path.open("w", newline="") as file:
        for number, row in enumerate(rows):
            if number == 0:
                writer = csv.DictWriter(file, list(row))
                writer.writeheader()
            writer.writerow(row)
    return path


def _files(count: int) -> Json:
    with running(_options()) as traffic:
        sandbox = traffic.sandbox
        lane = traffic.lane
        random = traffic.random
        then = wall_clock() - 5 * DAY
        orders = [people.payment(random, order_id=f"file-{number}") for number in range(count)]
        traffic.orders |= {order["order_id"]: order["amount_cents"] for order in orders}
        past = {"direction": "outgoing", "status": "settled", "created_at": to_text(then), "payer_ispb": traffic.ispb}
        names = (ids.mint_operation_id("E", traffic.ispb, then, random.randbytes(11)) for _ in range(count))
        old = _csv(sandbox.folder / "old.csv", (people.payment(random, operation_id=name, **past) for name in names))
        new = _csv(sandbox.folder / "new.csv", orders)
        [worker] = sandbox.workers

        def send() -> None:
            _cabine(traffic, "send", new, "--rate", 1500)
            traffic.wait(lambda: len(traffic.outcomes) == count, "an outcome for each row")

        def import_old() -> None:
            _cabine(traffic, "import", old)
            places = lane.places(topics.general)
            traffic.wait(lambda: sum(reading.lag(lane.cluster, lane.workers_group, places).values()) < 5, "rows", 600)

        def restore() -> None:
            worker.stop(signal.SIGTERM)
            faults.lose_its_disk(traffic, worker)
            faults.come_back(traffic, worker)

        tasks: dict[str, Callable[[], object]] = {
            "send_s": send,
            "import_s": import_old,
            "export_s": lambda: _cabine(traffic, "export", sandbox.folder / "export"),
            "restore_s": restore,
            "rescale_s": lambda: _cabine(traffic, "lanes", "scale", traffic.ispb, "--partitions", 2),
        }
        return {name: _seconds(task) for name, task in tasks.items()} | audited(traffic.finish())


def run() -> Json:
    figures = _flows()
    with running(_options(api=True)) as traffic:
        warm(traffic)
        for count in (1000, 10_000):
            figures[f"api_{count}"] = _api_orders(traffic, count) | _lookups(traffic)
        figures["cli_start_s"] = median(_seconds(lambda: traffic.command("cabine", "--help")) for _ in range(5))
        audited(traffic.finish())
    return figures | {f"rows_{count}": _files(count) for count in (10_000, 100_000)}


def million() -> Json:
    """Lookups and the console, among a million operations."""
    with running(_options(api=True)) as traffic:
        history.store(traffic, 1_000_000)
        return _lookups(traffic) | audited(traffic.finish())
