"""From a lane's settings to what its stages are given."""

from cabine.agents.base.setup import ContaPi, Setup
from cabine.config import credentials
from cabine.config.renewable import Renewable
from cabine.config.settings import ContaPiSettings, Settings
from cabine.errors import UserError
from cabine.pix.policy import Policy, Validator
from cabine.spi import messages
from cabine.spi.catalog import WHERE_TO_GET, Catalog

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


def setup_of(settings: Settings, ispb: str, renewables: list[Renewable] | None = None) -> Setup:
    """All that the stages are given, from the files that the settings name. Its certificates join `renewables`."""
    lane_settings = settings.lanes[ispb]
    icom = lane_settings.icom
    clients = lane_settings.clients
    client_keys = {
        (client_id, key_id): secret.read_key()
        for client_id, client in clients.items()
        for key_id, secret in client.keys.items()
    }
    theirs = credentials.SpiCertificates(icom.spi_certificates)
    ours = credentials.SigningCertificate(lane_settings.signing[0].certificate, lane_settings.signing_delay.ms / 1000)
    if renewables is not None:
        renewables += theirs, ours
    try:
        catalog = Catalog(lane_settings.catalog) if lane_settings.catalog else None
    except ValueError as error:
        raise UserError(str(error)) from None
    setup = Setup(
        policy=policy(settings, ispb),
        client_keys=client_keys,
        trust=theirs.trust,
        catalog=catalog,
        certificate_id=ours.id,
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
