"""What every long-running process runs inside: its logs, its limits, its signals and its probes."""

import asyncio
import gc
import logging
import resource
import signal
from collections.abc import Awaitable, Callable

import uvloop
from pythonjsonlogger.json import JsonFormatter

from cabine.processes import probes


def serve(main: Callable[[asyncio.Event], Awaitable[None]], probe_address: str | None = None) -> None:
    """Runs `main` with an event that SIGTERM and Ctrl-C set."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter("{levelname}{name}{message}", style="{", timestamp=True))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("cabine").setLevel(logging.INFO)
    # The usual soft limit, 1,024, is less than RocksDB or a burst of calls to the bank may need.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # A batch makes many short-lived objects and no cycles, so the default threshold would collect for nothing.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)

    async def run() -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        async with probes.serving(probe_address):
            await main(stopping)

    uvloop.run(run())
