"""One lane: its keys, its clients, its timing and its Conta PI."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
from msgspec import Meta, field

from cabine.agents.contracts import writers
from cabine.config.settings.bank import AntifraudSettings, EndpointSettings, NotifySettings, ValidatorSettings
from cabine.config.settings.icom import IcomSettings, SigningSettings, StatementSettings
from cabine.config.settings.kafka import KafkaRole, KafkaUser
from cabine.config.settings.values import Duration, Name, Secret, Section
from cabine.pix.controls import Cents, Controls, Ispb
from cabine.pix.policy import RETURN_WINDOW_MS, Timing
from cabine.pix.time import DAY, MINUTE, SECOND

_SET_BY_BCB = ("spi_limit_ms", "secondary_limit_ms", "priority_send_within_ms")
_TOPICS_OF = {"outcomes": ["settled", "rejected"]}

# mypy cannot read a Literal whose values are computed.
if TYPE_CHECKING:
    SealRole = str
else:
    SealRole = Literal[*writers.ROLES]


class SealSettings(Section):
    active: Name
    keys: dict[Name, Secret]
    # These vouch for what is on record, and can no longer make the lane do anything.
    retired: dict[Name, Secret] = {}
    # What `cabine keys derive` has written. A process that has these reads none of the above.
    roles: dict[SealRole, Secret] = {}

    def __post_init__(self) -> None:
        if self.active not in self.keys:
            raise ValueError(f"`active` is {self.active}, which is not one of `keys`")
        if both := self.keys.keys() & self.retired.keys():
            raise ValueError(f"{min(both)} is in both `keys` and `retired`")


class ClientSettings(Section):
    keys: Annotated[dict[Name, Secret], Meta(min_length=1)]
    api_keys: list[Secret] = []
    # The one indirect participant that it acts for, and whose operations it sees.
    participant: Ispb | None = None
    # The key that the API and `cabine send` sign with. Without it, the last in the file.
    active: Name | None = None

    def __post_init__(self) -> None:
        if self.active is not None and self.active not in self.keys:
            raise ValueError(f"`active` is {self.active}, which is not one of `keys`")


class TimingSettings(Section):
    stuck_after: Duration | None = None
    stuck_after_by_priority: dict[Annotated[str, Meta(pattern="^(PAGPRI|PAGFRD|PAGAGD|HIGH|NORM)$")], Duration] = {}
    query_backoff: Duration | None = None
    query_timeout: Duration | None = None
    credit_deadline: Duration | None = None
    send_within: Duration | None = None
    evidence_wait: Duration | None = None
    retention: Duration | None = None
    priority_send_within: Duration | None = None
    spi_limit: Duration | None = None
    secondary_limit: Duration | None = None
    scheduled_send_within: Duration | None = None

    def resolved(self) -> Timing:
        """The defaults, with whatever is given here in their place."""
        given = msgspec.structs.asdict(self)
        return Timing(**{f"{name}_ms": value.ms for name, value in given.items() if isinstance(value, Duration)})


class RetentionSettings(Section):
    """For how long Kafka keeps the records of the public topics. One that is left out stays as it is."""

    orders: Duration | None = None
    outcomes: Duration | None = None
    events: Duration | None = None
    archive: Duration | None = None
    audit: Duration | None = None

    def by_topic(self) -> dict[str, int]:
        given = {name: value.ms for name, value in msgspec.structs.asdict(self).items() if value}
        return {topic: ms for name, ms in given.items() for topic in _TOPICS_OF.get(name, [name])}

    def too_short(self, timing: Timing) -> str | None:
        floors = {
            "orders": (7 * DAY, "so that orders outlast a long stop of the workers"),
            **dict.fromkeys(
                ("outcomes", "events"), (timing.retention_ms, "so that a rebuilt API knows every order id")
            ),
            **dict.fromkeys(("archive", "audit"), (30 * DAY, "so that a missed export can be made up")),
        }
        for name, (least_ms, why) in floors.items():
            if (given := getattr(self, name)) and given.ms < least_ms:
                return f"`retention.{name}` must be at least {-(-least_ms // DAY)}d, {why}"
        return None


class ContaPiSettings(Section):
    balance_every: Duration = Duration("5m")
    low_balance_cents: Cents = 0
    statement: StatementSettings | None = None
    # The client whose key signs the STR's replies.
    str_gateway: Name | None = None


class LaneSettings(Section):
    seal: SealSettings
    icom: IcomSettings
    # The first signs new messages. The others sign what is already in the outbox under their name.
    signing: Annotated[list[SigningSettings], Meta(min_length=1)]
    # Kubernetes takes up to two minutes to bring a changed Secret to every pod.
    signing_delay: Duration = Duration("3m")
    clients: dict[Name, ClientSettings] = {}
    credit_check: EndpointSettings | None = None
    validators: dict[Name, ValidatorSettings] = {}
    antifraud: AntifraudSettings | None = None
    controls: Controls = field(default_factory=Controls)
    pay_without_cap: bool = False
    accept_every_credit: bool = False
    catalog: Path | None = None
    partitions: Annotated[int, Meta(ge=1, le=256)] = 1
    standbys: Annotated[int, Meta(ge=0, le=8)] = 1
    retention: RetentionSettings = field(default_factory=RetentionSettings)
    indirect_participants: list[Ispb] = []
    timing: TimingSettings = field(default_factory=TimingSettings)
    conta_pi: ContaPiSettings = field(default_factory=ContaPiSettings)
    notify: NotifySettings | None = None
    kafka_users: dict[KafkaRole, list[KafkaUser]] = {}

    def __post_init__(self) -> None:
        if (self.credit_check is None) != self.accept_every_credit:
            raise ValueError("A lane needs either a [credit_check] or `accept_every_credit = true`, and not both")
        orders = [validator.order for validator in self.validators.values()]
        if set(orders) - {None} and len(set(orders) - {None}) < len(orders):
            raise ValueError("If any of the `validators` has an `order`, each needs one of its own")

    @property
    def all_validators(self) -> dict[str, ValidatorSettings]:
        """The validators, in the order in which they are tried. `credit_check` is the last, and fits every credit."""
        validators = dict(sorted(self.validators.items(), key=lambda named: named[1].order or 0))
        if self.credit_check is not None:
            validators["credit check"] = ValidatorSettings(**msgspec.structs.asdict(self.credit_check))
        return validators

    def unsafe(self) -> str | None:
        """Why this lane must not carry real payments, if there is a reason."""
        timing = self.timing.resolved()
        own_deadlines_ms = [validator.deadline.ms for validator in self.validators.values() if validator.deadline]
        if self.catalog is None:
            return "`catalog` must name a folder of BCB's XSDs"
        if timing.retention_ms <= RETURN_WINDOW_MS:
            return "`timing.retention` must be longer than the 90 days in which a payment can be returned"
        if any(getattr(timing, name) != getattr(Timing(), name) for name in _SET_BY_BCB):
            return "`spi_limit`, `secondary_limit` and `priority_send_within` are BCB's, and change only in the sandbox"
        if max([timing.credit_deadline_ms, *own_deadlines_ms]) > 30 * SECOND:
            return "a credit check's deadline must be at most 30s, since the SPI gives up at 40s"
        if timing.send_within_ms > 50 * MINUTE:
            return "`send_within` must be at most 50m, so that an order's id cannot expire in the outbox"
        return self.retention.too_short(timing)
