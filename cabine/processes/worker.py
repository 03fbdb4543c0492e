"""The `cabine worker` process."""

import asyncio
import socket
from collections.abc import Callable, Iterator
from hashlib import sha256
from pathlib import Path

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from cabine.agents.app import build
from cabine.agents.contracts import topics
from cabine.config import lanes, stages
from cabine.config.renewable import Renewable
from cabine.config.settings import Settings
from cabine.processes import certificates, probes
from cabine.streams import generations
from cabine.streams.app import App, locked
from cabine.streams.lane import Lane
from cabine.streams.layout import Layout
from cabine.streams.processor import Processor


async def run(
    settings: Settings,
    ispb: str,
    data_dir: Path | None,
    stopping: asyncio.Event,
    make_app: Callable[[Processor], App] = App,
) -> None:
    """Runs a lane's stages, through any change of generation, until the process is told to stop."""
    renewables: list[Renewable] = []
    setup = stages.setup_of(settings, ispb, renewables)
    folder = (data_dir or settings.data_dir).absolute() / ispb
    # The name must be the same after a restart, and differ from every other worker's.
    name = f"{socket.gethostname()}-{sha256(bytes(folder)).hexdigest()[:8]}"

    lane: Lane

    async def serve_generation(current: Lane, leaving: asyncio.Event, layout: Callable[[], Layout]) -> None:
        nonlocal lane
        lane = current
        app = make_app(Processor(lane))
        build(app, setup)
        app.processor.unread = lambda: (topics.orders, topics.instructions) if layout().draining else ()
        probes.watch(
            metrics=_metrics(ispb, app), ready=lambda: app.inputs is not None and app.inputs.membership.is_warm
        )
        await app.serve(name, folder, leaving)

    with locked(folder):
        lane = await lanes.started(settings, ispb, stopping)
        async with certificates.watching(ispb, lambda: lane, renewables):
            await generations.run(lane, name, folder, stopping, serve_generation)


def _metrics(ispb: str, app: App) -> probes.Metrics:
    def metrics() -> Iterator[Metric]:
        labels = ["lane", "topic", "partition"]
        handled = CounterMetricFamily("cabine_records_handled", "Records read from each input.", labels=labels)
        waiting = GaugeMetricFamily("cabine_records_waiting", "Records fetched and not yet handled.", labels=labels)
        if app.inputs:
            for family, counts in ((handled, dict(app.inputs.handled)), (waiting, app.inputs.waiting())):
                for (topic, partition), count in counts.items():
                    family.add_metric([ispb, topic, str(partition)], count)
        owned = GaugeMetricFamily("cabine_partitions_owned", "Given only by a warm worker.", labels=["lane"])
        if app.inputs and app.inputs.membership.is_warm:
            owned.add_metric([ispb], len(app.processor.states))
        yield from (handled, waiting, owned)

    return metrics
