"""The real worker, with a trap that a drill can set to kill or freeze it at one step of a commit."""

import json
import os
import signal
import sys
from functools import partial
from pathlib import Path

from cabine import processes, settings
from streams.app import App
from streams.processor import Processor

SPRUNG = "the trap has sprung"


def set_trap(folder: Path, step: str, number: signal.Signals) -> None:
    (folder / "trap.new").write_text(json.dumps([step, number]))
    (folder / "trap.new").rename(folder / "trap")


def _rigged_app(trap: Path, processor: Processor) -> App:
    carries_money = False

    def after_step(step: str) -> None:
        nonlocal carries_money
        if step == "handled":
            carries_money = any(".outbox." in each.topic or "settled" in each.topic for each in processor.outputs)
        if carries_money and trap.exists():
            wanted, number = json.loads(trap.read_text())
            if step == wanted:
                trap.unlink()
                # So that the broker holds the transaction's records when its owner goes.
                app.committer.flush()
                print(SPRUNG, flush=True)
                os.kill(os.getpid(), number)

    app = App(processor, after_step)
    return app


if __name__ == "__main__":
    config, ispb, folder = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
    make_app = partial(_rigged_app, folder / "trap")
    processes.serve(partial(processes.worker, settings.load(config), ispb, folder, make_app=make_app))
