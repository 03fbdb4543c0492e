"""From a lane's settings to what its processes work with."""

import asyncio

from cabine.agents.base.setup import ContaPi, Setup
from cabine.agents.contracts import acls, topics
from cabine.config import credentials, registry
from cabine.config.settings import ContaPiSettings, IcomSettings, Settings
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
    """What the names of a lane's topics and groups start with."""
    return f"pix.{ispb}"


def _transactional() -> frozenset[str]:
    """The topics that no role but the workers may write. They write only in transactions, as the scaler does."""
    by_others = {topic for role, rights in acls.ROLES.items() if role != "worker" for topic in rights.writes}
    return frozenset(topic.name for topic in acls.ROLES["worker"].writes if topic not in by_others)


def declared(settings: Settings, ispb: str) -> Lane:
    """The lane as its settings describe it, without asking Kafka."""
    lane_settings = settings.lanes[ispb]
    seal_keys = {name: secret.read_key() for name, secret in lane_settings.seal.keys.items()}
    seals = Seals(seal_keys, active=lane_settings.seal.active)
    return Lane(
        prefix=prefix(ispb),
        cluster=cluster(settings),
        seals=seals,
        partitions=lane_settings.partitions,
        transactional=_transactional(),
    )


def layout_of(lane: Lane) -> layout.Layout:
    """What Kafka says of the lane's generation, partitions and phase."""
    admin.describe(lane.cluster, [lane.name(layout.LAYOUT)])
    with layout.follower(lane) as follower:
        return follower.latest


def current(settings: Settings, ispb: str) -> Lane:
    """The lane on the generation that Kafka says it is on. The settings' `partitions` is only where it started."""
    lane = declared(settings, ispb)
    return layout_of(lane).current(lane)


def attached(settings: Settings, ispb: str) -> Lane:
    """The current lane, ready to read and write: its topics are checked, and its schemas registered."""
    registry.connect(settings, prefix(ispb))
    return admin.attach(current(settings, ispb), topics.ALL)


def check_replication(settings: Settings, lane: Lane) -> None:
    if not (settings.sandbox or settings.kafka.allow_unreplicated):
        admin.require_replication(lane, topics.ALL)


async def started(settings: Settings, ispb: str, stopping: asyncio.Event) -> Lane:
    """The lane for a long-running process, once it is safe to work on. The probes are answered meanwhile."""

    def start() -> Lane:
        startup.wait_for_kafka(declared(settings, ispb), stopping.is_set)
        if stopping.is_set():
            raise UserError("stopped before it could start")
        lane = attached(settings, ispb)
        check_replication(settings, lane)
        return lane

    return await asyncio.to_thread(start)


def create(settings: Settings, ispb: str) -> list[str]:
    """Creates the topics that the lane lacks, and returns their names. Also gives its Kafka users their rights."""
    lane = declared(settings, ispb)
    created = admin.create(lane, [layout.LAYOUT], settings.kafka.replicas)
    found = layout_of(lane)
    created += admin.create(found.current(lane), topics.ALL, settings.kafka.replicas)
    grant(settings, ispb, found)
    return created


def grant(settings: Settings, ispb: str, found: layout.Layout) -> None:
    """Gives the lane's Kafka users their rights, on its generation and on any that it is moving to."""
    lane = declared(settings, ispb)
    generations = [found.current(lane)]
    if found.phase != "running":
        generations.append(found.following(lane))
    users_by_role = settings.lanes[ispb].kafka_users
    grant_rights(generations, [(user, acls.ROLES[role]) for role, users in users_by_role.items() for user in users])


def policy(settings: Settings, ispb: str) -> Policy:
    """The part of a lane's settings that its decisions depend on."""
    lane_settings = settings.lanes[ispb]
    timing = lane_settings.timing.resolved()
    stuck_after = lane_settings.timing.stuck_after_by_priority
    antifraud = lane_settings.antifraud
    validators = tuple(
        Validator(
            name=name,
            ispbs=given.receiver_ispbs,
            branches=given.branches,
            account_types=given.account_types,
        )
        for name, given in lane_settings.all_validators.items()
    )
    return Policy(
        ispb=ispb,
        indirect_ispbs=frozenset(lane_settings.indirect_participants),
        timing=timing,
        stuck_after_ms_by_priority={priority: duration.ms for priority, duration in stuck_after.items()},
        validators=validators,
        antifraud_deadline_ms=antifraud.deadline.ms if antifraud else None,
        antifraud_fails_open=antifraud is not None and antifraud.fail_open,
        has_secondary=lane_settings.icom.secondary is not None,
        needs_cap=settings.needs_cap(ispb),
    )


def stage_setup(settings: Settings, ispb: str) -> Setup:
    """All that the stages are given. It reads the keys, certificates and XSDs that the settings name."""
    lane_settings = settings.lanes[ispb]
    icom = lane_settings.icom
    clients = lane_settings.clients
    client_keys = {
        (client_id, key_id): secret.read_key()
        for client_id, client in clients.items()
        for key_id, secret in client.keys.items()
    }
    _check_versions(icom)
    try:
        catalog = Catalog(lane_settings.catalog) if lane_settings.catalog else None
    except ValueError as error:
        raise UserError(str(error)) from None
    setup = Setup(
        policy=policy(settings, ispb),
        client_keys=client_keys,
        trust=credentials.trust(icom.spi_certificates),
        catalog=catalog,
        certificate_id=certificate_id(credentials.certificates(lane_settings.signing[0].certificate)[0]),
        versions=icom.versions,
        no_such_entry=icom.no_such_entry,
        queries_per_second=icom.queries_per_second,
        controls=lane_settings.controls,
        conta_pi=_conta_pi(lane_settings.conta_pi),
        client_participants={name: client.participant for name, client in clients.items() if client.participant},
        str_gateway=lane_settings.conta_pi.str_gateway,
        rates=icom.rates,
    )
    if catalog and (missing := _missing_xsds(setup, catalog)):
        raise UserError(f"{lane_settings.catalog} has no XSD for {', '.join(missing)}. {WHERE_TO_GET}")
    return setup


def _check_versions(icom: IcomSettings) -> None:
    for name, version in icom.versions.items():
        kind = messages.types().get(name)
        if kind is None or version not in kind.versions:
            known = ", ".join(kind.versions) if kind else "no version of it"
            raise UserError(f"`versions` asks for {name} {version}, but this release writes {known}")


def _conta_pi(given: ContaPiSettings) -> ContaPi:
    return ContaPi(
        balance_every_ms=given.balance_every.ms,
        low_balance_cents=given.low_balance_cents,
        statement_after_ms=given.statement.after_midnight.ms if given.statement else None,
    )


def _missing_xsds(setup: Setup, catalog: Catalog) -> list[str]:
    """A lane needs the version that it sends of each message, and some version of each that it only receives."""
    present = {*catalog.files, *(definition.partition(".spi.")[0] for definition in catalog.files)}
    needed = [
        name if name in _ONLY_RECEIVED else f"{name}.spi.{setup.version(kind)}"
        for name, kind in messages.types().items()
    ]
    return [each for each in needed if each not in present]
