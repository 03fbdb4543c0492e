"""Runs a worker on whichever generation its lane is on, and warms its disk for the next."""

import asyncio
import logging
import shutil
import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from pathlib import Path

from confluent_kafka import Producer

from streams import changelog, disk, layout
from streams.app import crash
from streams.commit import produce
from streams.edge import cancel, vital
from streams.lane import Lane
from streams.layout import WARMTH, Follower, Layout, Warmth
from streams.processor import wall_clock

log = logging.getLogger(__name__)


async def follow(follower: Follower[Layout], on_change: Callable[[Layout], None]) -> None:
    while True:
        on_change(follower.latest)
        await asyncio.to_thread(follower.follow)


class _Warmer(threading.Thread):
    """Holds every partition of the next generation, since nobody knows yet which of them this worker will get."""

    def __init__(self, lane: Lane, worker: str, folder: Path) -> None:
        super().__init__(name="warmer", daemon=True)
        self.lane, self._worker, self._folder = lane, worker, folder
        self.stopping = threading.Event()

    def run(self) -> None:
        lane, producer = self.lane, Producer(self.lane.cluster.producer())
        try:
            with ExitStack() as stack:
                disks = disk.open_all(lane, self._folder, range(lane.partitions))
                for each in disks.values():
                    stack.enter_context(closing(each))

                def report() -> None:
                    records = sum(each.checkpoint.next_offset for each in disks.values())
                    produce(producer, lane.output(WARMTH, self._worker, Warmth(wall_clock(), lane.generation, records)))

                while not self.stopping.is_set():
                    report()
                    changelog.restore(lane, disks, report, owning=False)
                    self.stopping.wait(0.2)
        except Exception as error:
            if not self.stopping.is_set():
                crash(error)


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
    warmer: _Warmer | None = None

    def on_change(now: Layout) -> None:
        nonlocal warmer
        if stopping.is_set() or now.phase == "switching" or now.generation != generation:
            leaving.set()
        wanted = now.next_generation if now.phase != "running" and not stopping.is_set() else None
        if warmer and warmer.lane.generation != wanted:
            warmer.stopping.set()
        if wanted and not (warmer and warmer.is_alive()):
            warmer = _Warmer(now.following(lane), worker, folder)
            warmer.start()

    following = vital(follow(follower, on_change))
    while not stopping.is_set():
        now = follower.latest
        if now.phase == "switching" or (warmer and warmer.is_alive() and warmer.lane.generation == now.generation):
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
    await cancel([following])
