"""Runs a worker on whichever generation its lane is on, and warms its disk for the next."""

import asyncio
import logging
import shutil
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from confluent_kafka import Producer

from cabine.streams import disk, layout
from cabine.streams.clock import wall_clock
from cabine.streams.commit import produce
from cabine.streams.edge import cancel, spawn_or_crash
from cabine.streams.errors import crash
from cabine.streams.lane import Lane
from cabine.streams.layout import WARMTH, Layout, StandbyReport
from cabine.streams.standby import Standby

log = logging.getLogger(__name__)

_REPORT_EVERY_MS = 200


@contextmanager
def _warming(lane: Lane, worker: str, folder: Path) -> Iterator[None]:
    """Holds the next generation as a standby does, and tells the scaler how much of it."""
    producer, disks = Producer(lane.cluster.producer()), disk.open_all(lane, folder)
    reported_at = 0

    def report() -> None:
        nonlocal reported_at
        if (now := wall_clock()) - reported_at > _REPORT_EVERY_MS:
            reported_at, records = now, sum(each.checkpoint.next_offset for each in disks.values())
            produce(producer, lane.output(WARMTH, worker, StandbyReport(now, lane.generation, records)))

    standby = Standby(lane, disks, crash, report)
    yield
    standby.stop()
    for each in disks.values():
        each.close()


async def run(
    lane: Lane,
    worker: str,
    folder: Path,
    stopping: asyncio.Event,
    serve: Callable[[Lane, asyncio.Event, Callable[[], Layout]], Awaitable[None]],
) -> None:
    """`serve` works on one generation, until its event is set."""
    follower = await asyncio.to_thread(layout.follower(lane).__enter__)
    leaving, generation = asyncio.Event(), 0
    warming, warming_generation = ExitStack(), 0

    async def watch() -> None:
        nonlocal warming_generation
        while True:
            now = follower.latest
            if now.phase == "switching" or now.generation != generation:
                leaving.set()
            wanted = now.next_generation if now.phase != "running" else 0
            if wanted != warming_generation:
                await asyncio.to_thread(warming.close)
                warming_generation = wanted
                if wanted:
                    await asyncio.to_thread(warming.enter_context, _warming(now.following(lane), worker, folder))
            await asyncio.to_thread(follower.follow)

    async def leave_when_stopped() -> None:
        await stopping.wait()
        leaving.set()

    watching = spawn_or_crash(watch()), spawn_or_crash(leave_when_stopped())
    while not stopping.is_set():
        now = follower.latest
        if now.phase == "switching" or warming_generation == now.generation:
            await asyncio.sleep(0.02)
            continue
        # A later generation has all that the earlier ones had.
        for old in folder.glob("g*-*"):
            if int(old.name[1:].partition("-")[0]) < now.generation:
                shutil.rmtree(old)
        generation = now.generation
        leaving.clear()
        await serve(now.current(lane), leaving, lambda: follower.latest)
        if not stopping.is_set():
            log.info("waiting for the lane to switch to its next generation; `cabine lanes scale` finishes that")
    await cancel(watching)
    warming.close()
