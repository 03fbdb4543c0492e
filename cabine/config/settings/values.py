"""The kinds of value that every section is made of: names, URLs, durations and secrets."""

import os
import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from cabine.config.files import read_file
from cabine.errors import UserError
from cabine.pix.time import DAY, HOUR, MINUTE, SECOND

MIN_KEY_BYTES = 32
# HTTPS, or plain HTTP on loopback.
URL_PATTERN = r"\A(https://[^\s/]+|http://(127\.0\.0\.1|localhost)(:[0-9]+)?)(/\S*)?\Z"
_MS_BY_UNIT = {"ms": 1, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY}

Name = Annotated[str, Meta(pattern=r"\A[a-zA-Z0-9_.-]{1,64}\Z")]
HttpsUrl = Annotated[str, Meta(pattern=r"\Ahttps://[^\s/]+\S*\Z")]
Url = Annotated[str, Meta(pattern=URL_PATTERN)]
Port = Annotated[int, Meta(ge=1, le=65535)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]


class Duration:
    """A length of time, written as "30s" or "2h"."""

    def __init__(self, text: object) -> None:
        match = re.fullmatch(r"\s*([0-9]{1,6})\s*(ms|s|m|h|d)\s*", str(text), re.IGNORECASE)
        if match is None or not int(match[1]):
            raise ValueError('Expected a duration above zero, such as "500ms", "30s", "50m", "2h" or "100d"')
        self.ms = int(match[1]) * _MS_BY_UNIT[match[2].lower()]


class Section(Struct, forbid_unknown_fields=True, kw_only=True):
    """A table of the settings file. A key that it does not know is an error."""


class Secret(Section):
    """A file or an environment variable. It is read only when needed, so each process is given only its own."""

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
        value = os.environ.get(self.env or "", "").strip()
        if not value:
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
