"""The bank's own services that a lane calls: the credit check, antifraud, and where alerts go."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from cabine.config.settings.values import Duration, HttpsUrl, KeyPair, Secret, Section
from cabine.pix.controls import Ispb


class EndpointSettings(Section):
    """One of the bank's own HTTPS services."""

    url: HttpsUrl
    ca: Path | None = None
    tls: KeyPair | None = None
    token: Secret | None = None


class ValidatorSettings(EndpointSettings, kw_only=True):
    """A service that is asked whether to take the credits that fit these conditions."""

    # The lowest is tried first. Without any, they are tried in the order of the file.
    order: int | None = None
    deadline: Duration | None = None
    receiver_ispbs: list[Ispb] = []
    branches: list[Annotated[int, Meta(ge=0, le=9999)]] = []
    account_types: list[Literal["CACC", "SVGS", "TRAN", "SLRY", "OTHR"]] = []


class AntifraudSettings(EndpointSettings, kw_only=True):
    deadline: Duration = Duration("2s")
    fail_open: bool = False


class NotifySettings(Section):
    # Apprise's URLs, which often hold a password.
    urls: Annotated[list[Secret], Meta(min_length=1)]
    group_for: Duration = Duration("30s")
