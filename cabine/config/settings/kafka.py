"""How to reach Kafka and the schema registry, and as whom."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta

from cabine.agents.contracts import acls
from cabine.config.settings.values import KeyPair, Secret, Section, Url

# Never `*`, which in an ACL means everyone.
KafkaUser = Annotated[str, Meta(pattern=r"\A[^*\x00-\x1f]{1,500}\Z")]

# mypy cannot read a Literal whose values are computed.
if TYPE_CHECKING:
    KafkaRole = str
else:
    KafkaRole = Literal[*acls.ROLES]


class OAuthSettings(Section):
    token_url: Url
    ca: Path | None = None
    scope: str | None = None
    extensions: dict[Annotated[str, Meta(pattern=r"\A[a-zA-Z]+\Z")], Annotated[str, Meta(pattern=r"\A[^,\s]+\Z")]] = {}


class SaslSettings(Section):
    # As a secret, it lets processes that share a settings file each have a user of their own.
    user: KafkaUser | Secret
    password: Secret
    mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN", "OAUTHBEARER"] = "SCRAM-SHA-512"
    oauth: OAuthSettings | None = None

    def __post_init__(self) -> None:
        if (self.mechanism == "OAUTHBEARER") != (self.oauth is not None):
            raise ValueError('`oauth` and `mechanism = "OAUTHBEARER"` go together')


class KafkaSettings(Section):
    bootstrap: str = "127.0.0.1:9092"
    replicas: Annotated[int, Meta(ge=1, le=9)] = 3
    ca: Path | None = None
    tls: KeyPair | None = None
    sasl: SaslSettings | None = None
    allow_plaintext: bool = False
    allow_unreplicated: bool = False
    # False where something else, such as Strimzi, owns the ACLs.
    manage_acls: bool = True

    @property
    def secure(self) -> bool:
        return bool(self.ca or self.tls or self.sasl)

    def unsafe(self) -> str | None:
        """Why this cluster must not carry real payments, if there is a reason."""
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
