"""The settings file: its shape, its defaults, and what makes one unsafe. docs/settings.md describes each key."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct, field

from cabine.errors import UserError
from cabine.pix.controls import Cents, Controls, Hours, Ispb
from cabine.pix.policy import RETURN_WINDOW_MS, Timing
from cabine.pix.time import DAY, HOUR, MINUTE, SECOND
from cabine.spi.statement import Columns

MAX_FILE_BYTES = 1024 * 1024
MIN_KEY_BYTES = 32

Name = Annotated[str, Meta(pattern=r"\A[a-zA-Z0-9_.-]{1,64}\Z")]
HttpsUrl = Annotated[str, Meta(pattern=r"\Ahttps://[^\s/]+\S*\Z")]
# HTTPS, or plain HTTP on loopback.
_URL = r"\A(https://[^\s/]+|http://(127\.0\.0\.1|localhost)(:[0-9]+)?)(/\S*)?\Z"
Url = Annotated[str, Meta(pattern=_URL)]
# Never `*`, which in an ACL means everyone.
KafkaUser = Annotated[str, Meta(pattern=r"\A[^*\x00-\x1f]{1,500}\Z")]
KafkaRole = Literal["worker", "link", "edges", "api", "operator", "core", "gateway", "data"]
Port = Annotated[int, Meta(ge=1, le=65535)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]

_OFFICIAL = ("spi_limit_ms", "secondary_limit_ms", "priority_send_within_ms")
_UNITS = {"ms": 1, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY}
_USUAL_COLUMNS = Columns()


class Duration:
    def __init__(self, text: object) -> None:
        match = re.fullmatch(r"\s*([0-9]{1,6})\s*(ms|s|m|h|d)\s*", str(text), re.IGNORECASE)
        if match is None or not int(match[1]):
            raise ValueError('Expected a duration above zero, such as "500ms", "30s", "50m", "2h" or "100d"')
        self.ms = int(match[1]) * _UNITS[match[2].lower()]


class Section(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class Secret(Section):
    """Read only when it is needed, so each process is given only its own."""

    file: Path | None = None
    env: str | None = None

    def __post_init__(self) -> None:
        if (self.file is None) == (self.env is None):
            raise ValueError('A secret is either { file = "..." } or { env = "..." }')

    def __str__(self) -> str:
        return str(self.file or f"${self.env}")

    def read(self) -> bytes:
        if self.file is not None:
            return read_file(self.file).strip()
        if not (value := os.environ.get(self.env or "", "").strip()):
            raise UserError(f"the environment variable {self.env}, which the settings name as a secret, is not set")
        return value.encode()

    def read_key(self) -> bytes:
        key = self.read()
        if len(key) < MIN_KEY_BYTES:
            raise UserError(f"the key in {self} is under {MIN_KEY_BYTES} bytes; make one with `openssl rand -hex 32`")
        return key


class KeyPair(Section):
    certificate: Path
    key: Secret


class HsmSettings(Section):
    library: Path
    token: str
    label: str
    pin: Secret


class SigningSettings(Section):
    certificate: Path
    key: Secret | None = None
    hsm: HsmSettings | None = None

    def __post_init__(self) -> None:
        if (self.key is None) == (self.hsm is None):
            raise ValueError("A signing certificate needs either a `key` or an `hsm`")


class SaslSettings(Section):
    # As a secret, it lets processes that share a settings file each have a user of their own.
    user: KafkaUser | Secret
    password: Secret
    mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256"] = "SCRAM-SHA-512"


class KafkaSettings(Section):
    bootstrap: str = "127.0.0.1:9092"
    replicas: Annotated[int, Meta(ge=1, le=9)] = 3
    ca: Path | None = None
    tls: KeyPair | None = None
    sasl: SaslSettings | None = None
    allow_plaintext: bool = False
    allow_unreplicated: bool = False

    @property
    def secure(self) -> bool:
        return bool(self.ca or self.tls or self.sasl)

    def unsafe(self) -> str | None:
        if not (self.secure or self.allow_plaintext):
            return "Kafka would be in plaintext: set `kafka.sasl` or `kafka.tls`, or `kafka.allow_plaintext = true`"
        if self.replicas < 2 and not self.allow_unreplicated:
            return "One broker's loss would lose payments: raise `kafka.replicas`, or `kafka.allow_unreplicated = true`"
        return None


class RegistrySettings(Section):
    url: Url
    ca: Path | None = None
    # As user:password.
    credentials: Secret | None = None


class OidcSettings(Section):
    issuer: Url
    client_id: str
    client_secret: Secret
    ca: Path | None = None


class OperatorSettings(Section):
    # The `sub` of their ID token, which unlike a name or an e-mail address is never given to someone else.
    subject: Annotated[str, Meta(min_length=1)]
    roles: dict[Ispb, list[Literal["view", "operate", "approve", "administer"]]]


class ApiSettings(Section):
    oidc: OidcSettings
    session_key: Secret
    host: str = "127.0.0.1"
    port: Port = 8080
    # Where browsers reach it, if not at its own host and port.
    url: Url | None = None
    tls: KeyPair | None = None
    retention: Duration = Duration("120d")

    @property
    def public_url(self) -> str:
        return (self.url or f"{'https' if self.tls else 'http'}://{self.host}:{self.port}").rstrip("/")


class SealSettings(Section):
    active: Name
    keys: dict[Name, Secret]

    def __post_init__(self) -> None:
        if self.active not in self.keys:
            raise ValueError(f"`active` is {self.active}, which is not one of `keys`")


class ClientSettings(Section):
    keys: Annotated[dict[Name, Secret], Meta(min_length=1)]
    api_keys: list[Secret] = []
    # The one indirect participant that it acts for, and whose operations it sees.
    participant: Ispb | None = None


class SendRate(Hours, kw_only=True):
    per_second: Positive


class BucketSettings(Hours, kw_only=True):
    capacity: Positive
    refill_per_second: Positive


class SecondarySettings(Section):
    url: HttpsUrl
    buckets: list[BucketSettings] = field(
        default_factory=lambda: [
            BucketSettings(start="08:00", capacity=350, refill_per_second=35),
            BucketSettings(capacity=5000, refill_per_second=350),
        ]
    )
    report_bucket: BucketSettings = field(default_factory=lambda: BucketSettings(capacity=1500, refill_per_second=500))

    def __post_init__(self) -> None:
        if not self.buckets or self.buckets[-1].minutes < 1440:
            raise ValueError("The last of `buckets` must have no hours, so that one always applies")


class IcomSettings(Section):
    url: HttpsUrl
    ca: Path
    tls: KeyPair
    spi_certificates: Annotated[list[Path], Meta(min_length=1)]
    bucket_capacity: Positive = 3750
    bucket_refill_per_second: Positive = 750
    secondary: SecondarySettings | None = None
    send_rates: list[SendRate] = []
    post_timeout: Duration = Duration("5s")
    queries_per_second: Positive = 50
    no_such_entry: Annotated[tuple[Annotated[str, Meta(min_length=10)], ...], Meta(min_length=1)] = (
        "Não existe lançamento com o identificador da operação solicitado",
    )
    versions: dict[str, str] = {}


class EndpointSettings(Section):
    """One of the bank's own HTTPS services."""

    url: HttpsUrl
    ca: Path | None = None
    tls: KeyPair | None = None
    token: Secret | None = None


class ValidatorSettings(EndpointSettings, kw_only=True):
    deadline: Duration | None = None
    receiver_ispbs: list[Ispb] = []
    branches: list[Annotated[int, Meta(ge=0, le=9999)]] = []
    account_types: list[Literal["CACC", "SVGS", "TRAN", "SLRY", "OTHR"]] = []


class AntifraudSettings(EndpointSettings, kw_only=True):
    deadline: Duration = Duration("2s")
    fail_open: bool = False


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
        given = msgspec.structs.asdict(self)
        return Timing(**{f"{name}_ms": value.ms for name, value in given.items() if isinstance(value, Duration)})


class StatementSettings(Section):
    """Only ARQ's address is needed. The rest is for a file whose headings are not those that we know of."""

    url: HttpsUrl
    id_column: str = _USUAL_COLUMNS.id
    amount_column: str = _USUAL_COLUMNS.amount
    side_column: str = _USUAL_COLUMNS.side
    credit: str = _USUAL_COLUMNS.credit
    debit: str = _USUAL_COLUMNS.debit
    status_column: str = _USUAL_COLUMNS.status
    return_id_column: str = _USUAL_COLUMNS.return_id
    str_number_column: str = _USUAL_COLUMNS.str_number
    source_column: str = _USUAL_COLUMNS.source
    time_column: str = _USUAL_COLUMNS.time
    accounting_date_column: str = _USUAL_COLUMNS.accounting_date
    after_midnight: Duration = Duration("1h")

    @property
    def columns(self) -> Columns:
        return Columns(
            id=self.id_column,
            amount=self.amount_column,
            side=self.side_column,
            credit=self.credit,
            debit=self.debit,
            status=self.status_column,
            return_id=self.return_id_column,
            str_number=self.str_number_column,
            source=self.source_column,
            time=self.time_column,
            accounting_date=self.accounting_date_column,
        )


class ContaPiSettings(Section):
    balance_every: Duration = Duration("5m")
    low_balance_cents: Cents = 0
    statement: StatementSettings | None = None
    # The client whose key signs the STR's replies.
    str_gateway: Name | None = None


class NotifySettings(Section):
    # Apprise's URLs, which often hold a password.
    urls: Annotated[list[Secret], Meta(min_length=1)]
    group_for: Duration = Duration("30s")


class LaneSettings(Section):
    seal: SealSettings
    icom: IcomSettings
    # The first signs new messages. The others sign what is already in the outbox under their name.
    signing: Annotated[list[SigningSettings], Meta(min_length=1)]
    clients: dict[Name, ClientSettings] = {}
    credit_check: EndpointSettings | None = None
    validators: dict[Name, ValidatorSettings] = {}
    antifraud: AntifraudSettings | None = None
    controls: Controls = field(default_factory=Controls)
    pay_without_cap: bool = False
    accept_every_credit: bool = False
    catalog: Path | None = None
    partitions: Annotated[int, Meta(ge=1, le=256)] = 1
    indirect_participants: list[Ispb] = []
    timing: TimingSettings = field(default_factory=TimingSettings)
    conta_pi: ContaPiSettings = field(default_factory=ContaPiSettings)
    notify: NotifySettings | None = None
    kafka_users: dict[KafkaRole, list[KafkaUser]] = {}

    def __post_init__(self) -> None:
        if (self.credit_check is None) != self.accept_every_credit:
            raise ValueError("A lane needs either a [credit_check] or `accept_every_credit = true`, and not both")

    @property
    def all_validators(self) -> dict[str, ValidatorSettings]:
        """In the order in which they are tried. `credit_check` is the last, and fits every credit."""
        last = self.credit_check and {"credit check": ValidatorSettings(**msgspec.structs.asdict(self.credit_check))}
        return self.validators | (last or {})


class Settings(Section):
    lanes: Annotated[dict[Ispb, LaneSettings], Meta(min_length=1)]
    kafka: KafkaSettings = field(default_factory=KafkaSettings)
    schema_registry: RegistrySettings | None = None
    api: ApiSettings | None = None
    operators: dict[Name, OperatorSettings] = {}
    data_dir: Path = Path("data")
    # Lifts the checks of `_unsafe`, for the simulator's sake.
    sandbox: bool = False

    def __post_init__(self) -> None:
        if len({operator.subject for operator in self.operators.values()}) < len(self.operators):
            raise ValueError("Two operators have one `subject`, so one person could pass for two")
        if self.api and not re.match(_URL, self.api.public_url):
            raise ValueError("Off loopback, the API needs `tls`, or the https `url` of the proxy in front of it")
        for ispb, lane in self.lanes.items():
            urls = [each.url for each in (lane.icom, lane.icom.secondary) if each]
            if self.sandbox and any(urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1") for url in urls):
                raise ValueError(f"In lane {ispb}, ICOM is not on loopback, so `sandbox` must be false")
            if mistake := next(lane.controls.mistakes(self.needs_cap(ispb)), None):
                raise ValueError(f"In the controls of lane {ispb}, {mistake}")
            if not self.sandbox and (reason := _unsafe(lane)):
                raise ValueError(f"In lane {ispb}, {reason}")
        if not self.sandbox and (reason := self.kafka.unsafe()):
            raise ValueError(reason)

    def needs_cap(self, ispb: str) -> bool:
        return not (self.sandbox or self.lanes[ispb].pay_without_cap)

    def pick(self, ispb: str | None) -> str:
        if ispb is None and len(self.lanes) == 1:
            [ispb] = self.lanes
        if ispb not in self.lanes:
            raise UserError(f"choose one of the settings' lanes with --lane: {', '.join(self.lanes)}")
        return ispb


def _unsafe(lane: LaneSettings) -> str | None:
    timing, official = lane.timing.resolved(), Timing()
    if lane.catalog is None:
        return "`catalog` must name a folder of BCB's XSDs"
    if timing.retention_ms <= RETURN_WINDOW_MS:
        return "`retention` must be longer than the 90 days in which a payment can be returned"
    if any(getattr(timing, name) != getattr(official, name) for name in _OFFICIAL):
        return "`spi_limit`, `secondary_limit` and `priority_send_within` are BCB's, and change only in the sandbox"
    if (
        max([timing.credit_deadline_ms, *(each.deadline.ms for each in lane.validators.values() if each.deadline)])
        > 30 * SECOND
    ):
        return "a credit check's deadline must be at most 30s, since the SPI gives up at 40s"
    if timing.send_within_ms > 50 * MINUTE:
        return "`send_within` must be at most 50m, so that an order's id cannot expire in the outbox"
    return None


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise UserError(f"{path} is over {MAX_FILE_BYTES} bytes")
    return data


def load(path: Path) -> Settings:
    """Paths in the file count from the file's own folder."""
    folder = path.absolute().parent

    def convert(kind: type, value: Any) -> Any:
        if kind is Duration:
            return Duration(value)
        if not isinstance(value, str):
            raise TypeError("Expected a path")
        return folder / Path(value).expanduser()

    try:
        text = read_file(path).decode("utf-8-sig")
        given = msgspec.json.decode(text, type=dict) if path.suffix == ".json" else tomllib.loads(text)
        document = {"data_dir": "data"} | given
        return msgspec.convert(document, Settings, dec_hook=convert)
    except UnicodeDecodeError:
        raise UserError(f"{path} must be saved as UTF-8") from None
    except (tomllib.TOMLDecodeError, msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{path}: {error}") from None
