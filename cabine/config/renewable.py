"""What a process makes from certificate files, and makes again when they are renewed."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from cryptography.x509 import Certificate

from cabine.errors import UserError

log = logging.getLogger(__name__)


def why_invalid(certificate: Certificate) -> str | None:
    now = datetime.now(UTC)
    if certificate.not_valid_after_utc < now:
        return f"expired on {certificate.not_valid_after_utc:%Y-%m-%d}"
    if certificate.not_valid_before_utc > now:
        return f"is not valid until {certificate.not_valid_before_utc:%Y-%m-%d %H:%M} UTC"
    return None


def require_no_worse(path: Path, new: Certificate, in_use: Certificate | None) -> None:
    """A renewal that is installed a day early must not replace a certificate that works."""
    if in_use and not why_invalid(in_use) and (why := why_invalid(new)):
        raise UserError(f"{path} {why}")


class Renewable(ABC):
    def __init__(self, name: str, files: Iterable[Path | None]) -> None:
        """Reads the files. `name` is their place in the settings."""
        self.name = name
        self._files = [path for path in files if path]
        self._stamps = self._look()
        # Why what the files hold now has not been taken, if it has not.
        self.refusal: str | None = None
        self._load()

    @abstractmethod
    def certificates(self) -> dict[str, Certificate]:
        """Those in use whose expiry would stop something, each under a name for operators."""

    @abstractmethod
    def _load(self) -> None:
        """Takes what the files hold. If it cannot, it raises `UserError` and changes nothing."""

    def renew(self) -> None:
        """Reads the files again, if any has changed or was of no use. What they held before stands meanwhile."""
        stamps = self._look()
        if stamps == self._stamps and self.refusal is None:
            return
        self._stamps = stamps
        try:
            self._load()
        except UserError as error:
            if str(error) != self.refusal:
                log.warning("%s stays as it was: %s", self.name, error)
            self.refusal = str(error)
        else:
            self.refusal = None
            log.info("%s has been read again", self.name)

    def _look(self) -> dict[Path, tuple[int, int, int]]:
        stamps = {}
        for path in self._files:
            with suppress(OSError):
                found = path.stat()
                stamps[path] = found.st_ino, found.st_mtime_ns, found.st_size
        return stamps
