"""`cabine lanes scale`, killed after a step: `python -m cabine.sandbox.rigged_scaler CONFIG ISPB PARTITIONS STEP`."""

import os
import signal
import sys
from pathlib import Path

from cabine.agents.contracts import topics
from cabine.config import lanes, settings
from cabine.streams.rescale import Scaler


def main(config: str, ispb: str, partitions: str, fatal_step: str) -> None:
    found = settings.load(Path(config))
    scaler = Scaler(lanes.declared(found, ispb), topics.ALL)
    scaler.after_step = lambda step: os.kill(os.getpid(), signal.SIGKILL) if step == fatal_step else None
    scaler.scale(int(partitions), found.kafka.replicas)


if __name__ == "__main__":
    main(*sys.argv[1:])
