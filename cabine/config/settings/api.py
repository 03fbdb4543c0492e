"""The API and the console, and the operators who sign in to them."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from cabine.agents.contracts.actions import OperatorRole
from cabine.config.settings.values import Duration, KeyPair, Port, Secret, Section, Url
from cabine.pix.controls import Ispb


class OidcSettings(Section):
    issuer: Url
    client_id: str
    client_secret: Secret
    ca: Path | None = None


class OperatorSettings(Section):
    # The `sub` of their ID token, which unlike a name or an e-mail address is never given to someone else.
    subject: Annotated[str, Meta(min_length=1)]
    roles: dict[Ispb, list[OperatorRole]]


class ApiSettings(Section):
    oidc: OidcSettings
    session_key: Secret
    host: str = "127.0.0.1"
    port: Port = 8080
    # Where browsers reach it, if not at its own host and port.
    url: Url | None = None
    tls: KeyPair | None = None
    # The URL of a PostgreSQL that every replica shares. Without it, each has an SQLite of its own.
    database: Secret | None = None
    retention: Duration = Duration("120d")

    @property
    def public_url(self) -> str:
        scheme = "https" if self.tls else "http"
        return (self.url or f"{scheme}://{self.host}:{self.port}").rstrip("/")
