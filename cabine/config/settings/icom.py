"""What a lane needs to talk to BCB: ICOM's channels and buckets, the signing key, and ARQ's statements."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, field

from cabine.config.settings.values import Duration, HttpsUrl, KeyPair, Positive, Secret, Section
from cabine.pix.controls import Hours
from cabine.spi import messages
from cabine.spi.bucket import TRANSACTIONS_PER_MESSAGE, Rate, Rates
from cabine.spi.statement import Columns

_MINUTES_IN_A_DAY = 24 * 60
_USUAL_COLUMNS = Columns()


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


class SendRate(Hours, kw_only=True):
    per_second: Positive


class BucketSettings(Hours, kw_only=True):
    capacity: Positive
    refill_per_second: Positive

    @property
    def rate(self) -> Rate:
        return Rate(self, self.capacity, self.refill_per_second)


class SecondarySettings(Section):
    """ICOM's secondary channel, which carries scheduled Pix."""

    url: HttpsUrl
    buckets: list[BucketSettings] = field(
        default_factory=lambda: [
            BucketSettings(start="08:00", capacity=350, refill_per_second=35),
            BucketSettings(capacity=5000, refill_per_second=350),
        ]
    )
    report_bucket: BucketSettings = field(default_factory=lambda: BucketSettings(capacity=1500, refill_per_second=500))

    def __post_init__(self) -> None:
        if not self.buckets or self.buckets[-1].minutes < _MINUTES_IN_A_DAY:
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
    # Revocation lists of ICOM's and ARQ's authority.
    crls: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        for name, version in self.versions.items():
            kind = messages.types().get(name)
            if kind is None or version not in kind.versions:
                known = ", ".join(kind.versions) if kind else "no version of it"
                raise ValueError(f"`versions` asks for {name} {version}, but this release writes {known}")

    @property
    def rates(self) -> Rates:
        secondary = self.secondary
        return Rates(
            primary=[Rate(Hours(), self.bucket_capacity, self.bucket_refill_per_second)],
            secondary=[each.rate for each in secondary.buckets] if secondary else (),
            reports=[secondary.report_bucket.rate._replace(hours=Hours())] if secondary else (),
            own=[
                Rate(each, capacity=max(each.per_second, TRANSACTIONS_PER_MESSAGE), refill_per_second=each.per_second)
                for each in self.send_rates
            ],
        )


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
