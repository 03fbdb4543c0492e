"""Has a process take renewed certificates, and tells operators before any that it uses expires."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from itertools import count
from typing import NamedTuple

from confluent_kafka import KafkaException
from prometheus_client import Gauge

from cabine.agents.contracts import alerts, topics
from cabine.config.renewable import Renewable
from cabine.config.tls import Tls
from cabine.delivery import Delivery
from cabine.errors import UserError
from cabine.pix.time import DAY, MINUTE, Instant, from_datetime
from cabine.streams.clock import wall_clock
from cabine.streams.cluster import Cluster
from cabine.streams.edge import cancel, spawn_or_crash
from cabine.streams.lane import Lane

log = logging.getLogger(__name__)

NOTICE_MS = 30 * DAY
_LOOK_EVERY_S = 2
_HALF_WRITTEN_MS = MINUTE
_LOOKS_BETWEEN_GREETINGS = 1800
_GREETING_TIMEOUT_S = 5
_EXPIRES = Gauge("cabine_certificate_expiry_seconds", "When it expires, in Unix time.", ("lane", "certificate"))


class _Warning(NamedTuple):
    kind: str
    name: str
    what: str


@asynccontextmanager
async def watching(ispb: str, lane: Callable[[], Lane], others: Sequence[Renewable]) -> AsyncIterator[None]:
    """Watches Kafka's certificates and the `others`. `lane` gives the lane as it is at that moment."""
    kafka = kafka_tls(lane().cluster)
    watched = [*others, kafka] if kafka else others

    async def renew() -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            for each in watched:
                each.renew()

    async def warn() -> None:
        alerted_at: dict[_Warning, Instant] = {}
        refused_since: dict[Renewable, Instant] = {}
        for looks in count():
            if looks % _LOOKS_BETWEEN_GREETINGS == 0:
                await greet_brokers(lane().cluster)
            now = wall_clock()
            refused_since = {each: refused_since.get(each, now) for each in watched if each.refusal}
            warnings = [found for each in watched for found in _expiries(ispb, each, now)] + [
                _Warning(
                    "certificate_unusable", each.name, f"stays as it was, and a restart would fail: {each.refusal}"
                )
                for each, since in refused_since.items()
                if now - since >= _HALF_WRITTEN_MS
            ]
            for warning in warnings:
                if now - alerted_at.get(warning, 0) >= DAY:
                    await asyncio.to_thread(_alert, ispb, lane(), warning)
                    alerted_at[warning] = now
            await asyncio.sleep(_LOOK_EVERY_S)

    tasks = [spawn_or_crash(renew()), spawn_or_crash(warn())]
    try:
        yield
    finally:
        await cancel(tasks)


def kafka_tls(cluster: Cluster) -> Tls | None:
    return cluster.security.tls if cluster.security and isinstance(cluster.security.tls, Tls) else None


async def greet_brokers(cluster: Cluster) -> None:
    """Shakes hands with each bootstrap broker to see its certificate, which librdkafka does not show."""
    if tls := kafka_tls(cluster):
        for address in cluster.bootstrap.split(","):
            host, _, port = address.strip().rpartition(":")
            with suppress(OSError, ValueError):
                async with asyncio.timeout(_GREETING_TIMEOUT_S):
                    _, writer = await asyncio.open_connection(host.strip("[]"), int(port), ssl=tls.context)
                    writer.close()


def _expiries(ispb: str, source: Renewable, now: Instant) -> Iterator[_Warning]:
    """Also sets the metric."""
    for name, certificate in source.certificates().items():
        expires_at = from_datetime(certificate.not_valid_after_utc)
        _EXPIRES.labels(ispb, name).set(expires_at / 1000)
        when = f"{certificate.not_valid_after_utc:%Y-%m-%d %H:%M} UTC"
        if expires_at <= now:
            yield _Warning("certificate_expired", name, f"expired on {when}")
        elif expires_at - now <= NOTICE_MS:
            yield _Warning("certificate_expiring", name, f"expires on {when}")


def _alert(ispb: str, lane: Lane, warning: _Warning) -> None:
    kind, name, what = warning
    text = f"On {socket.gethostname()}, `{name}` {what}."
    log.warning("%s: %s", kind, text)
    # If it is Kafka's own that has expired, only the log and the metric can say so.
    with suppress(UserError, KafkaException), closing(Delivery(lane.cluster, lane.name(topics.alerts), 10_000)) as to:
        to.send(lane.output(*alerts.alert(ispb, wall_clock(), kind, text, subject=name)))
        to.flush()
