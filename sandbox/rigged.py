"""The real `cabine` command, with traps that a drill can set through the process's folder.

A worker can be killed or frozen at one step of a commit, a link frozen just before a POST, and either's clock moved.
"""

import asyncio
import json
import mmap
import os
import signal
import struct
import sys
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cabine.cli import main

if TYPE_CHECKING:
    from cabine.streams.app import App
    from cabine.streams.processor import Processor

SPRUNG = "the trap has sprung"
_LEAP = struct.Struct("q")


def set_trap(folder: Path, what: str | list[str], number: signal.Signals) -> None:
    """Has the process send itself a signal.

    For a worker, `what` is the step of a commit. For a link, it is texts that its waiting POSTs must hold between them.
    """
    (folder / "trap.new").write_text(json.dumps([what, number]))
    (folder / "trap.new").rename(folder / "trap")


def set_clock(folder: Path, leap_s: int) -> None:
    """Moves the clock of the running process, and of the next ones."""
    with (folder / "clock").open("r+b") as file:
        file.write(_LEAP.pack(leap_s))


def _spring(trap: Path, number: int) -> None:
    trap.unlink()
    print(SPRUNG, flush=True)
    os.kill(os.getpid(), number)


def _rig_clock(path: Path) -> None:
    with path.open("a+b") as file:
        file.truncate(_LEAP.size)
        leap = mmap.mmap(file.fileno(), _LEAP.size)
    true_ns = time.time_ns
    time.time_ns = lambda: true_ns() + _LEAP.unpack(leap)[0] * 10**9
    time.time = lambda: time.time_ns() / 10**9


def _rig_worker(trap: Path) -> None:
    from cabine.processes import worker
    from cabine.streams.app import App

    def make_app(processor: Processor) -> App:
        carries_money = False

        def after_step(step: str) -> None:
            nonlocal carries_money
            if step == "handled":
                carries_money = any(".outbox." in each.topic or "settled" in each.topic for each in processor.outputs)
            if carries_money and trap.exists():
                wanted, number = json.loads(trap.read_text())
                if step == wanted:
                    # So that the broker holds the transaction's records when its owner goes.
                    app.committer.flush()
                    _spring(trap, number)

        app = App(processor, after_step)
        return app

    worker.run = partial(worker.run, make_app=make_app)


def _rig_link(trap: Path) -> None:
    from cabine.spi.icom import Icom

    post = Icom.post
    held: set[str] = set()

    async def trapped(self: Icom, messages: list[bytes]) -> list[str | None]:
        """Holds back a POST that has one of the texts. By now it is past the last check of `send_by`."""
        texts, number = json.loads(trap.read_text()) if trap.exists() else ([], 0)
        if found := {text for text in texts for message in messages if text.encode() in message}:
            held.update(found)
            if held >= set(texts):
                _spring(trap, number)
            while trap.exists():
                await asyncio.sleep(0.01)
        return await post(self, messages)

    Icom.post = trapped  # type: ignore[method-assign]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    arguments = sys.argv[2:]
    _rig_clock(folder / "clock")
    rig = _rig_worker if arguments[0] == "worker" else _rig_link
    rig(folder / "trap")
    main(arguments)
