"""From a lane's settings to what its processes work with."""

from agents import topics
from agents.setup import ContaPi, Setup
from cabine import credentials, registry
from cabine.errors import UserError
from cabine.settings import LaneSettings, Settings
from pix.policy import Policy, Validator
from spi import messages
from spi.catalog import Catalog
from spi.signature import certificate_id
from streams import admin, layout
from streams.cluster import Cluster
from streams.lane import Lane
from streams.seal import Seals


def cluster(settings: Settings) -> Cluster:
    return Cluster(settings.kafka.bootstrap)


def prefix(ispb: str) -> str:
    return f"pix.{ispb}"


def declared(settings: Settings, ispb: str) -> Lane:
    """The lane as its settings describe it, without asking Kafka."""
    lane = settings.lanes[ispb]
    seals = Seals({name: secret.read_key() for name, secret in lane.seal.keys.items()}, lane.seal.active)
    return Lane(prefix(ispb), cluster(settings), seals, lane.partitions)


def current(settings: Settings, ispb: str) -> Lane:
    """On the generation that Kafka says it is on. The settings' `partitions` is only where it started."""
    lane = declared(settings, ispb)
    admin.describe(lane.cluster, [lane.name(layout.LAYOUT)])
    with layout.follower(lane) as follower:
        return follower.latest.current(lane)


def attached(settings: Settings, ispb: str) -> Lane:
    registry.connect(settings, prefix(ispb))
    return admin.attach(current(settings, ispb), topics.ALL)


def create(settings: Settings, ispb: str) -> list[str]:
    """The topics that were missing."""
    created = admin.create(declared(settings, ispb), [layout.LAYOUT], settings.kafka.replicas)
    return created + admin.create(current(settings, ispb), topics.ALL, settings.kafka.replicas)


def policy(ispb: str, lane: LaneSettings) -> Policy:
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
    )


def stage_setup(ispb: str, lane: LaneSettings) -> Setup:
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
    return Setup(
        policy(ispb, lane),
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
