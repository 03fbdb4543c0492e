"""Reads a settings file, or a key or certificate that it names."""

from pathlib import Path
from typing import TYPE_CHECKING

from cabine.errors import UserError

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

MAX_FILE_BYTES = 1024 * 1024


def read_file(path: Path, most_bytes: int = MAX_FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > most_bytes:
        raise UserError(f"{path} is over {most_bytes} bytes")
    return data


def certificates(path: Path) -> list[Certificate]:
    from cryptography import x509

    try:
        return x509.load_pem_x509_certificates(read_file(path))
    except ValueError:
        raise UserError(f"{path} holds no certificate in PEM") from None


def longest_lived(found: list[Certificate]) -> Certificate:
    return max(found, key=lambda each: each.not_valid_after_utc)
