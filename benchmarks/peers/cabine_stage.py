"""On Cabine's runtime."""

import asyncio
import os
import sys
from pathlib import Path

from cabine.streams.app import App
from cabine.streams.cluster import Cluster
from cabine.streams.lane import Lane
from cabine.streams.processor import Processor
from cabine.streams.seal import Seals, Signer
from cabine.streams.topic import FOR_EVER, Headers, Kind, Record, Topic

INPUT = Topic[bytes]("in", Kind.STAGE, FOR_EVER, bytes, bytes)
OUTPUT = Topic[bytes]("out", Kind.OUTPUT, FOR_EVER, bytes, bytes)


class _Unsealed(Seals):
    """The peers authenticate nothing."""

    def seal(
        self, topic: str, partition: int, key: bytes, value: bytes | None, sequence: int = 0, writer: str | None = None
    ) -> Headers:
        return []

    def check(self, topic: str, record: Record, is_history: bool = False) -> tuple[int, Signer]:
        return 0, self._own(self.format, topic, None)


def lane(prefix: str, bootstrap: str, sealed: bool) -> Lane:
    seals = Seals if sealed else _Unsealed
    return Lane(prefix, Cluster(bootstrap), seals({"1": b"k" * 32}, "1"))


async def work(stopping: asyncio.Event) -> None:
    app = App(Processor(lane(os.environ["PREFIX"], os.environ["BOOTSTRAP"], sealed="sealed" in sys.argv)))
    is_packed = "packed" in sys.argv
    rows = app.table("rows", bytes, due_at=lambda row: None, is_finished=(lambda row: True) if is_packed else None)
    store = rows.pack if is_packed else rows.__setitem__
    emit = app.processor.emit

    def handle(key: str, value: bytes) -> None:
        rows.find(key)
        store(key, value)
        emit(OUTPUT, key, value)

    app.stage(INPUT, handle)
    folder = Path(os.environ["STATE"])
    folder.mkdir()
    await app.serve("worker", folder, stopping)


if __name__ == "__main__":
    from cabine.processes import main_loop

    main_loop.serve(work)
