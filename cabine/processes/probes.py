"""/healthz, /readyz and /metrics, on a port of their own. They need no token, and hold no personal data."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import REGISTRY, Metric
from prometheus_client.aiohttp import make_aiohttp_handler
from prometheus_client.registry import Collector

from cabine.errors import UserError

Metrics = Callable[[], Iterable[Metric]]


class _Process(Collector):
    """What the running process reports. Until it calls `watch`, it has no metrics and is not ready."""

    def __init__(self) -> None:
        self.metrics: Metrics = lambda: ()
        self.ready: Callable[[], bool] = lambda: False

    def collect(self) -> Iterable[Metric]:
        return self.metrics()


_process = _Process()
REGISTRY.register(_process)


def watch(metrics: Metrics, ready: Callable[[], bool]) -> None:
    """Says where /metrics and /readyz get their answers."""
    _process.metrics = metrics
    _process.ready = ready


@asynccontextmanager
async def serving(address: str | None) -> AsyncIterator[None]:
    """Serves the probes on `address`, a port on loopback or host:port. It uses the process's loop, so a hang shows."""

    async def probe(request: web.Request) -> web.Response:
        well = request.path == "/healthz" or _process.ready()
        return web.Response(status=200 if well else 503, text="ok\n" if well else "not ready\n")

    app = web.Application()
    app.add_routes([web.get("/healthz", probe), web.get("/readyz", probe), web.get("/metrics", make_aiohttp_handler())])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    if address:
        host, _, port = address.rpartition(":")
        try:
            await web.TCPSite(runner, host or "127.0.0.1", int(port)).start()
        except (OSError, ValueError, OverflowError) as error:
            raise UserError(f"cannot serve the probes on {address}: {error}") from None
    try:
        yield
    finally:
        await runner.cleanup()
