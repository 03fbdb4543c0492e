"""Reads a settings file, or a key or certificate that it names."""

from pathlib import Path

from cabine.errors import UserError

MAX_FILE_BYTES = 1024 * 1024


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise UserError(f"{path} is over {MAX_FILE_BYTES} bytes")
    return data
