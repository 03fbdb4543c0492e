"""What the exports share: a contract's columns in Parquet, and writing a file whole."""

import os
from collections.abc import Callable
from pathlib import Path

import pyarrow

from cabine.schemas import contract

_TYPES = {
    "string": pyarrow.string(),
    "bytes": pyarrow.binary(),
    "long": pyarrow.int64(),
    "date": pyarrow.date32(),
    "timestamp-millis": pyarrow.timestamp("ms", "UTC"),
}


def columns_of(name: str) -> dict[str, pyarrow.DataType]:
    columns = {}
    for field in contract(name).schema["fields"]:
        kind = field["type"][-1] if isinstance(field["type"], list) else field["type"]
        columns[field["name"]] = _TYPES[kind["logicalType"] if isinstance(kind, dict) else kind]
    return columns


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """Writes a file whole or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    write(partial)
    with partial.open("rb") as file:
        os.fsync(file.fileno())
    partial.rename(path)
