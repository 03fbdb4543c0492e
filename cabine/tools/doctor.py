"""Checks all that a lane depends on, and says how to mend what is wrong."""

import asyncio
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from confluent_kafka import KafkaError, KafkaException
from cryptography.x509 import Certificate

from cabine.agents.contracts import topics
from cabine.config import credentials, lanes, stages
from cabine.config.settings import Settings
from cabine.errors import UserError
from cabine.processes import certificates, edges
from cabine.spi import messages
from cabine.spi.icom import IcomError
from cabine.spi.xml import BadMessage
from cabine.streams import admin
from cabine.streams.errors import Misconfigured
from cabine.streams.seal import FORMAT_VERSION
from cabine.tools import echo, keys

# BCB deactivates a certificate this long before it expires.
_DEACTIVATED_BEFORE = timedelta(hours=24)
_MAX_CLOCK_ERROR_MS = 1000
_SENT = ("pacs.008", "pacs.004", "pacs.002", "camt.060", "pibr.001")


class Finding(NamedTuple):
    check: str
    state: Literal["ok", "warning", "failed"]
    text: str
    # What to do about it.
    mend: str | None = None


Findings = Iterator[Finding]


def examine(settings: Settings, ispb: str, timeout_s: float) -> Findings:
    """Runs every check. One that cannot be made is a failure, and stops no other."""
    checks: dict[str, Callable[[], Findings]] = {
        "topics": lambda: _topics(settings, ispb),
        "format": lambda: _upgrade(settings, ispb),
        "keys": lambda: _keys(settings, ispb),
        "brokers": lambda: _brokers(settings, ispb),
        "certificates": lambda: _certificates(settings, ispb),
        "catalogue": lambda: _catalogue(settings, ispb),
        "statement": lambda: _statement(settings, ispb),
        "echo": lambda: _echo(settings, ispb, timeout_s),
    }
    for name, check in checks.items():
        try:
            yield from check()
        except (UserError, Misconfigured, KafkaException) as error:
            yield Finding(name, "failed", str(error), "Correct the settings, or what they name.")
        except (IcomError, BadMessage) as error:
            yield Finding(name, "failed", f"ICOM: {error}", "Check `icom.url`, `icom.tls` and the network to BCB.")


def _topics(settings: Settings, ispb: str) -> Findings:
    lane = lanes.attached(settings, ispb)
    drift = admin.drift(lane, topics.ALL, settings.kafka.replicas)
    for name, key, wanted, found in drift:
        alter = f"kafka-configs --alter --topic {name} --add-config {key}={wanted}"
        mend = "Reassign its partitions." if key == "replicas" else alter
        yield Finding("topics", "failed", f"{name} has {key}={found}", mend)
    if not drift:
        yield Finding("topics", "ok", f"all {len(topics.ALL)} exist, with the right partitions, replicas and retention")


def _brokers(settings: Settings, ispb: str) -> Findings:
    cluster = lanes.cluster(settings)
    # Says in words if Kafka refuses this client, where the next call would only time out.
    admin.exists(cluster, f"{lanes.prefix(ispb)}.{topics.events.name}")
    try:
        slow = admin.slow_broker_settings(cluster)
    except KafkaException as error:
        if error.args[0].code() != KafkaError.CLUSTER_AUTHORIZATION_FAILED:
            raise
        yield Finding("brokers", "warning", "this user may not see their settings", "Run it once as Kafka's admin.")
        return
    if slow:
        advice = ", ".join(f"{key}={value}" for key, value in slow.items())
        text = "a failure will pause payments for longer than it need"
        yield Finding("brokers", "warning", text, f"On the brokers, set {advice}.")
    else:
        yield Finding("brokers", "ok", "they are set to fail over quickly")


def _certificates(settings: Settings, ispb: str) -> Findings:
    lane_settings = settings.lanes[ispb]
    cluster = lanes.cluster(settings)
    asyncio.run(certificates.greet_brokers(cluster))
    sources = [
        # This raises if a key is not its certificate's.
        credentials.Signers(lane_settings.signing),
        edges.icom_tls(lane_settings.icom),
        credentials.SpiCertificates(lane_settings.icom.spi_certificates),
        certificates.kafka_tls(cluster),
    ]
    found = {name: each for source in sources if source for name, each in source.certificates().items()}
    if found["signing"] == found["icom.tls"]:
        text = "one certificate is used for both TLS and signing"
        yield Finding("certificates", "failed", text, "BCB wants one for each.")
    yield from (_validity(name, certificate) for name, certificate in found.items())


def _validity(name: str, certificate: Certificate) -> Finding:
    now = datetime.now(UTC)
    period = f"{certificate.not_valid_before_utc:%Y-%m-%d} to {certificate.not_valid_after_utc:%Y-%m-%d}"
    text = f"`{name}` is valid from {period}"
    mend = "Renew it, as docs/keys.md says. BCB can take 7 days to activate a new one of ours."
    time_left = certificate.not_valid_after_utc - _DEACTIVATED_BEFORE - now
    if time_left < timedelta() or certificate.not_valid_before_utc > now:
        return Finding("certificates", "failed", text, mend)
    if time_left < timedelta(milliseconds=certificates.NOTICE_MS):
        return Finding("certificates", "warning", text, mend)
    return Finding("certificates", "ok", text)


def _upgrade(settings: Settings, ispb: str) -> Findings:
    lane = lanes.declared(settings, ispb)
    found = lanes.layout_of(lane)
    mend = "Finish the steps in docs/upgrading.md."
    if found.format < FORMAT_VERSION:
        yield Finding("format", "warning", f"the lane still writes format {found.format}", mend)
    elif shared := sorted(lane.seals.keys.keys() & found.shared_keys):
        yield Finding("format", "warning", f"the seal key `{shared[0]}`, which the edges have had, can still pay", mend)
    else:
        yield Finding("format", "ok", f"the lane writes format {found.format}")


def _keys(settings: Settings, ispb: str) -> Findings:
    missing = [each for each in keys.standings(settings, ispb) if each.state == "missing"]
    for each in missing:
        yield Finding("keys", "failed", f"the seal key `{each.key}` is not in the settings", each.text)
    if not missing:
        yield Finding("keys", "ok", "no seal key that has been rotated out is missing")


def _catalogue(settings: Settings, ispb: str) -> Findings:
    all_is_well = Finding("catalogue", "ok", "the SPI takes what we send, and we have an XSD for all that it sends")
    yield from list(_catalogue_problems(settings, ispb)) or [all_is_well]


def _catalogue_problems(settings: Settings, ispb: str) -> Findings:
    lane_settings = settings.lanes[ispb]
    setup = stages.setup_of(settings, ispb)

    async def ask() -> tuple[list[str], list[str]]:
        given = lane_settings.icom
        async with edges.icom_client(ispb, given, given.url, edges.icom_tls(given)) as icom:
            return await icom.versions("in"), await icom.versions("out")

    taken_by_spi, sent_by_spi = asyncio.run(ask())
    for name in _SENT:
        ours = f"{name}.spi.{setup.version(messages.types()[name])}"
        if ours not in taken_by_spi:
            offered = ", ".join(each for each in taken_by_spi if each.startswith(name))
            yield Finding(
                "catalogue", "failed", f"the SPI does not take {ours}", f"Set `versions` to one of: {offered}."
            )
    if lane_settings.icom.secondary is None:
        text = "the secondary channel is not read, so scheduled Pix to this lane time out"
        yield Finding("catalogue", "warning", text, "Set `icom.secondary.url`.")
    if setup.catalog is None:
        yield Finding("catalogue", "warning", "no XSD is checked", "Set `catalog` to a folder of BCB's XSDs.")
    elif absent := [each for each in sent_by_spi if each not in setup.catalog.files]:
        yield Finding("catalogue", "failed", f"the SPI may send {', '.join(absent)}", "Add those XSDs to `catalog`.")


def _statement(settings: Settings, ispb: str) -> Findings:
    if settings.lanes[ispb].conta_pi.statement is None:
        text = "no statement is fetched, so the lane is never reconciled, and cannot recover from the loss of a site"
        yield Finding("statement", "failed", text, "Set `conta_pi.statement.url` to ARQ's address.")
    else:
        yield Finding("statement", "ok", "ARQ's address is set; `fetch-statement` tries it")


def _echo(settings: Settings, ispb: str, timeout_s: float) -> Findings:
    # A worker would park an echo under a key that it lacks.
    lane = lanes.current(settings, ispb)
    if lane.format > 1:
        keys.require_one_active_key(lane)
    heard = echo.listen(settings, ispb, timeout_s)
    if heard is None:
        text = "no pibr.002 came, so the clock is unchecked too"
        yield Finding("echo", "failed", text, "Start the worker and the link, and read `alerts`.")
        return
    yield Finding("echo", "ok", f"the SPI answered in {heard.round_trip_ms} ms")
    if abs(heard.clock_error_ms) > _MAX_CLOCK_ERROR_MS:
        text = f"ours is at least {heard.clock_error_ms:+} ms from the SPI's"
        yield Finding("clock", "failed", text, "Synchronise it with NTP.")
    else:
        yield Finding("clock", "ok", "it agrees with the SPI's")
