"""From a lane's settings to the lane in Kafka: its keys, its topics and its ACLs."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cabine.agents.contracts import acls, topics, writers
from cabine.config import kafka, registry, seals
from cabine.config.settings import Settings
from cabine.errors import UserError
from cabine.streams import acls as kafka_acls
from cabine.streams import admin, layout, members, startup
from cabine.streams.announcer import Announcer
from cabine.streams.cluster import Cluster
from cabine.streams.lane import Lane
from cabine.streams.seal import FORMAT_VERSION, Seals
from cabine.streams.topic import CHANGELOG, Kind, Topic


def cluster(settings: Settings) -> Cluster:
    return kafka.cluster(settings.kafka)


def prefix(ispb: str) -> str:
    """What the names of a lane's topics and groups start with."""
    return f"pix.{ispb}"


def _transactional() -> frozenset[str]:
    """The topics that no role but the workers may write. They write only in transactions, as the scaler does."""
    by_others = {topic for role, rights in acls.ROLES.items() if role != "worker" for topic in rights.writes}
    return frozenset(topic.name for topic in acls.ROLES["worker"].writes if topic not in by_others)


def declared(settings: Settings, ispb: str, roles: Sequence[str] = ()) -> Lane:
    """The lane as its settings describe it, without asking Kafka. `roles` may have keys of their own."""
    lane_settings = settings.lanes[ispb]
    return Lane(
        prefix=prefix(ispb),
        cluster=kafka.cluster(settings.kafka, members.client_id(lane_settings.seal.active)),
        seals=seals.load(lane_settings.seal, ispb, roles),
        partitions=lane_settings.partitions,
        standbys=lane_settings.standbys,
        retention_ms=lane_settings.retention.by_topic(),
        transactional=_transactional(),
        may_write=writers.may_write,
    )


def without_keys(ispb: str, cluster: Cluster) -> Lane:
    """The lane for someone who has none of its keys: it can name its topics, and neither seal nor check a record."""
    return Lane(prefix(ispb), cluster, Seals({}, active=""), transactional=_transactional())


def write_role_keys(settings: Settings, ispb: str, role: str, path: Path) -> None:
    """Derives a role's keys from the roots. It reads no other secret."""
    lane = Lane(prefix(ispb), Cluster(settings.kafka.bootstrap), seals.load(settings.lanes[ispb].seal, ispb))
    seals.write(seals.RoleKeys(lane=ispb, role=role, keys=writers.keys_of(role, lane)), path)


def for_reading(settings: Settings, ispb: str, topic: Topic[Any], *, with_keys: bool) -> Lane:
    """The lane for a reader of one public topic, who needs no other right, nor any seal key, unless `with_keys`."""
    registry.read_by_id(settings)
    return admin.attach(current(settings, ispb) if with_keys else without_keys(ispb, cluster(settings)), [topic])


def layout_of(lane: Lane) -> layout.Layout:
    """What Kafka says of the lane's generation, partitions and phase."""
    admin.describe(lane.cluster, [lane.name(layout.LAYOUT)])
    return layout.read(lane)


def current(settings: Settings, ispb: str) -> Lane:
    """The lane on the generation that Kafka says it is on. The settings' `partitions` is only where it started."""
    lane = declared(settings, ispb)
    return layout_of(lane).current(lane)


def attached(settings: Settings, ispb: str) -> Lane:
    """The current lane, ready to read and write: its partitions are counted, and its schemas registered."""
    partitioned = [topic for topic in topics.ALL if topic.kind not in (Kind.SINGLE, Kind.COMPACTED)]
    return _attach(settings, declared(settings, ispb), partitioned)


def _attach(settings: Settings, lane: Lane, checked: Sequence[Topic[Any]]) -> Lane:
    found = layout_of(lane)
    registry.connect(settings, lane.prefix, lambda: found.schema_ids)
    return admin.attach(found.current(lane), checked)


def check_replication(settings: Settings, lane: Lane) -> None:
    if not (settings.sandbox or settings.kafka.allow_unreplicated):
        admin.require_replication(lane, topics.ALL)


async def started(settings: Settings, ispb: str, stopping: asyncio.Event, roles: Sequence[str] = ()) -> Lane:
    """The lane for a long-running process, once it is safe to work on. The probes are answered meanwhile."""

    def start() -> Lane:
        lane = declared(settings, ispb, roles)
        startup.wait_for_kafka(lane, stopping.is_set)
        if stopping.is_set():
            raise UserError("stopped before it could start")
        lane = _attach(settings, lane, topics.ALL)
        check_replication(settings, lane)
        return lane

    return await asyncio.to_thread(start)


def create(settings: Settings, ispb: str) -> list[str]:
    """Creates the topics that the lane lacks, and returns their names. Also sets their retention and rights."""
    lane = declared(settings, ispb)
    has_begun = admin.exists(lane.cluster, lane.name(CHANGELOG))
    created = admin.create(lane, [layout.LAYOUT], settings.kafka.replicas)
    found = layout_of(lane)
    changes: dict[str, object] = {}
    if not (has_begun or found.version):
        changes["format"] = FORMAT_VERSION
    if (schema_ids := registry.connect(settings, lane.prefix, lambda: found.schema_ids)) != found.schema_ids:
        changes["schema_ids"] = schema_ids
    # Announcing would fence a scaler that is at work.
    if changes and found.phase == "running":
        Announcer(lane).announce((), **changes)
    # Each partition that a transaction touches costs the broker CPU, so these start with one, whatever the lane has.
    narrow = (each for each in topics.ALL if each.kind in (Kind.OUTSIDE, Kind.OUTPUT) and each not in topics.GROWING)
    lane = replace(lane, counts={each.name: 1 for each in narrow})
    created += admin.create(found.current(lane), topics.ALL, settings.kafka.replicas)
    admin.set_retention(lane, [topics.BY_NAME[name] for name in lane.retention_ms])
    grant(settings, ispb, found)
    return created


def kafka_users(settings: Settings, ispb: str) -> kafka_acls.Users:
    return [(user, acls.ROLES[role]) for role, users in settings.lanes[ispb].kafka_users.items() for user in users]


def grant(settings: Settings, ispb: str, found: layout.Layout) -> None:
    """Gives the lane's Kafka users their rights, on its generation and on any that it is moving to."""
    if not settings.lanes[ispb].kafka_users:
        return
    lane = declared(settings, ispb)
    following = [] if found.phase == "running" else [found.following(lane)]
    if settings.kafka.manage_acls:
        kafka_acls.grant([found.current(lane), *following], kafka_users(settings, ispb))
    elif following:
        kafka_acls.require(following[0], kafka_users(settings, ispb))
