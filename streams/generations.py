"""Runs a worker on whichever generation and format its lane is on, and warms the next while it is scaled."""

import asyncio
import logging
import shutil
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from confluent_kafka import Producer

from cabine.streams import layout, placement
from cabine.streams.clock import wall_clock
from cabine.streams.commit import produce
from cabine.streams.copies import Copies
from cabine.streams.edge import cancel, spawn_or_crash
from cabine.streams.errors import crash
from cabine.streams.lane import Lane
from cabine.streams.layout import STANDBY_REPORTS, Layout, StandbyReport

log = logging.getLogger(__name__)

_REPORT_EVERY_MS = 200


@contextmanager
def _standby_for(lane: Lane, worker: str, workers: list[str], folder: Path) -> Iterator[None]:
    """Restores this worker's share of the next generation's changelog, and tells the scaler how far it has got."""
    producer = Producer(lane.cluster.producer())
    standbys = len(workers) if lane.format == 1 else lane.standbys
    share = placement.to_keep(worker, dict.fromkeys([*workers, worker], frozenset()), lane.partitions, standbys)
    reported_at = 0

    def report() -> None:
        nonlocal reported_at
        if (now := wall_clock()) - reported_at > _REPORT_EVERY_MS:
            reported_at = now
            records = sum(each.checkpoint.next_offset for each in copies.disks.values())
            progress = StandbyReport(version=now, generation=lane.generation, records=records, partitions=sorted(share))
            produce(producer, lane.output(STANDBY_REPORTS, worker, progress))

    copies = Copies(lane, folder, on_failure=crash, on_progress=report)
    copies.keep(share)
    yield
    copies.close()


async def run(
    lane: Lane,
    worker: str,
    folder: Path,
    stopping: asyncio.Event,
    serve: Callable[[Lane, asyncio.Event, Callable[[], Layout]], Awaitable[None]],
) -> None:
    """Calls `serve` until `stopping`: anew whenever its topics, its format or Kafka's certificates change.

    `serve` must return once its event is set.
    """
    follower = await asyncio.to_thread(layout.follower(lane).__enter__)
    leaving = asyncio.Event()
    served: object = None
    standby = ExitStack()
    standby_generation = 0

    def terms(latest: Layout) -> object:
        return latest.generation, latest.format, latest.counts, latest.first_counts, lane.cluster.renewals

    async def watch() -> None:
        nonlocal standby_generation
        while True:
            latest = follower.latest
            if latest.phase == "switching" or terms(latest) != served:
                leaving.set()
            wanted = latest.next_generation if latest.phase != "running" else 0
            if wanted != standby_generation:
                await asyncio.to_thread(standby.close)
                standby_generation = wanted
                if wanted:
                    warming = _standby_for(latest.following(lane), worker, latest.next_workers, folder)
                    await asyncio.to_thread(standby.enter_context, warming)
            await asyncio.to_thread(follower.follow)

    async def leave_when_stopped() -> None:
        await stopping.wait()
        leaving.set()

    watching = spawn_or_crash(watch()), spawn_or_crash(leave_when_stopped())
    while not stopping.is_set():
        latest = follower.latest
        if latest.phase == "switching" or standby_generation == latest.generation:
            await asyncio.sleep(0.02)
            continue
        # A later generation has all that the earlier ones had.
        for old in folder.glob("g*-*"):
            old_generation = int(old.name.removeprefix("g").partition("-")[0])
            if old_generation < latest.generation:
                shutil.rmtree(old)
        served = terms(latest)
        leaving.clear()
        await serve(latest.current(lane), leaving, lambda: follower.latest)
        if follower.latest.phase == "switching" and not stopping.is_set():
            log.info("waiting for the lane to switch to its next generation; `cabine lanes scale` finishes that")
    await cancel(watching)
    standby.close()
