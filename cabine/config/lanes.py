"""From a lane's settings to what its processes work with."""

import asyncio

from cabine.agents.contracts import acls, topics
from cabine.agents.stages.setup import ContaPi, Setup
from cabine.config import credentials, registry
from cabine.config.settings import Settings
from cabine.errors import UserError
from cabine.pix.policy import Policy, Validator
from cabine.spi import messages
from cabine.spi.catalog import WHERE_TO_GET, Catalog
from cabine.spi.signature import certificate_id
from cabine.streams import admin, layout, startup
from cabine.streams.acls import grant as grant_rights
from cabine.streams.cluster import Cluster
from cabine.streams.lane import Lane
from cabine.streams.seal import Seals

# The messages that only the SPI sends, and so in a version of its choosing.
_ONLY_RECEIVED = (
    "admi.002",
    "admi.004",
    "camt.014",
    "camt.025",
    "camt.052",
    "camt.053",
    "camt.054",
    "pibr.002",
    "reda.016",
    "reda.017",
    "reda.041",
)


def cluster(settings: Settings) -> Cluster:
    return Cluster(settings.kafka.bootstrap, credentials.kafka_security(settings.kafka))


def prefix(ispb: str) -> str:
    return f"pix.{ispb}"


def _transactional() -> frozenset[str]:
    """The topics that no role but the workers may write. They write only in transactions, as the scaler does."""
    by_others = {topic for role, rights in acls.ROLES.items() if role != "worker" for topic in rights.writes}
    return frozenset(topic.name for topic in acls.ROLES["worker"].writes if topic not in by_others)


def declared(settings: Settings, ispb: str) -> Lane:
    """The lane as its settings describe it, without asking Kafka."""
    lane = settings.lanes[ispb]
    seals = Seals({name: secret.read_key() for name, secret in lane.seal.keys.items()}, lane.seal.active)
    return Lane(prefix(ispb), cluster(settings), seals, lane.partitions, transactional=_transactional())


def layout_of(lane: Lane) -> layout.Layout:
    admin.describe(lane.cluster, [lane.name(layout.LAYOUT)])
    with layout.follower(lane) as follower:
        return follower.latest


def current(settings: Settings, ispb: str) -> Lane:
    """On the generation that Kafka says it is on. The settings' `partitions` is only where it started."""
    lane = declared(settings, ispb)
    return layout_of(lane).current(lane)


def attached(settings: Settings, ispb: str) -> Lane:
    registry.connect(settings, prefix(ispb))
    return admin.attach(current(settings, ispb), topics.ALL)


def check_replication(settings: Settings, lane: Lane) -> None:
    if not (settings.sandbox or settings.kafka.allow_unreplicated):
        admin.require_replication(lane, topics.ALL)


async def started(settings: Settings, ispb: str, stopping: asyncio.Event) -> Lane:
    """The lane for a long-running process, once it is safe to work on. The probes are answered meanwhile."""

    def start() -> Lane:
        startup.wait_until_fit(declared(settings, ispb), stopping.is_set)
        if stopping.is_set():
            raise UserError("stopped before it could start")
        lane = attached(settings, ispb)
        check_replication(settings, lane)
        return lane

    return await asyncio.to_thread(start)


def create(settings: Settings, ispb: str) -> list[str]:
    """Also gives the lane's Kafka users their rights. Returns the topics that were missing."""
    lane = declared(settings, ispb)
    created = admin.create(lane, [layout.LAYOUT], settings.kafka.replicas)
    found = layout_of(lane)
    created += admin.create(found.current(lane), topics.ALL, settings.kafka.replicas)
    grant(settings, ispb, found)
    return created


def grant(settings: Settings, ispb: str, found: layout.Layout) -> None:
    """On the generation that the lane is on, and on the one that it is moving to."""
    lane, users = declared(settings, ispb), settings.lanes[ispb].kafka_users
    generations = [found.current(lane), *([found.following(lane)] if found.phase != "running" else [])]
    grant_rights(generations, [(user, acls.ROLES[role]) for role, names in users.items() for user in names])


def policy(settings: Settings, ispb: str) -> Policy:
    lane = settings.lanes[ispb]
    by_priority = {priority: duration.ms for priority, duration in lane.timing.stuck_after_by_priority.items()}
    timing, antifraud = lane.timing.resolved(), lane.antifraud
    validators = tuple(
        Validator(
            name,
            v.deadline.ms if v.deadline else timing.credit_deadline_ms,
            v.receiver_ispbs,
            v.branches,
            v.account_types,
        )
        for name, v in lane.all_validators.items()
    )
    return Policy(
        ispb,
        frozenset(lane.indirect_participants),
        timing,
        by_priority,
        validators,
        antifraud.deadline.ms if antifraud else None,
        bool(antifraud and antifraud.fail_open),
        lane.icom.secondary is not None,
        settings.needs_cap(ispb),
    )


def stage_setup(settings: Settings, ispb: str) -> Setup:
    lane = settings.lanes[ispb]
    client_keys = {
        (client_id, key_id): secret.read_key()
        for client_id, client in lane.clients.items()
        for key_id, secret in client.keys.items()
    }
    for name, version in lane.icom.versions.items():
        kind = messages.types().get(name)
        if kind is None or version not in kind.versions:
            known = ", ".join(kind.versions) if kind else "no version of it"
            raise UserError(f"`versions` asks for {name} {version}, but this release writes {known}")
    try:
        catalog = Catalog(lane.catalog) if lane.catalog else None
    except ValueError as error:
        raise UserError(str(error)) from None
    conta_pi, statement = lane.conta_pi, lane.conta_pi.statement
    setup = Setup(
        policy(settings, ispb),
        client_keys,
        credentials.trust(lane.icom.spi_certificates),
        catalog,
        certificate_id(credentials.certificates(lane.signing[0].certificate)[0]),
        lane.icom.versions,
        lane.icom.no_such_entry,
        lane.icom.queries_per_second,
        lane.controls,
        ContaPi(
            conta_pi.balance_every.ms, conta_pi.low_balance_cents, statement.after_midnight.ms if statement else None
        ),
        {name: client.participant for name, client in lane.clients.items() if client.participant},
        conta_pi.str_gateway,
    )
    if catalog and (missing := _missing_xsds(setup, catalog)):
        raise UserError(f"{lane.catalog} has no XSD for {', '.join(missing)}. {WHERE_TO_GET}")
    return setup


def _missing_xsds(setup: Setup, catalog: Catalog) -> list[str]:
    """A lane needs the version that it sends of each message, and some version of each that it only receives."""
    present = {*catalog.files, *(definition.partition(".spi.")[0] for definition in catalog.files)}
    needed = [
        name if name in _ONLY_RECEIVED else f"{name}.spi.{setup.version(kind)}"
        for name, kind in messages.types().items()
    ]
    return [each for each in needed if each not in present]
