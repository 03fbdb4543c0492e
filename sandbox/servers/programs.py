"""The programs that the sandbox needs and pip cannot install. They are fetched once, into the virtual environment."""

import asyncio
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from cabine.errors import UserError

HOME = Path(sys.prefix) / "share" / "cabine"
KAFKA_VERSION = "4.4.0"


@contextmanager
def _from_sandbox_extra() -> Iterator[None]:
    """Turns a failed import into advice. Only the sandbox fetches programs, so a plain install has no fetchers."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f"the sandbox needs the module {error.name}: install `cabine[sandbox]`") from None


def from_conda_forge(name: str, *specs: str) -> Path:
    """The bin folder of an environment that holds `specs`."""
    prefix = HOME / name
    if not (prefix / ".installed").exists():
        with _from_sandbox_extra():
            import rattler

        async def install() -> None:
            records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
            await rattler.install(records, prefix, show_progress=False)

        print(f"Fetching {name} from conda-forge, once.", file=sys.stderr)
        asyncio.run(install())
        (prefix / ".installed").touch()
    return prefix / "bin"


def from_maven(name: str, *coordinates: str) -> str:
    """A class path with these artifacts and all that they depend on."""
    folder = HOME / name
    if not folder.exists():
        with _from_sandbox_extra():
            import jgo

        print(f"Fetching {name} from Maven Central, once.", file=sys.stderr)
        HOME.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=HOME))
        for artifact in jgo.resolve("+".join(coordinates)):
            shutil.copy(artifact.resolve(), partial)
        partial.rename(folder)
    return str(folder / "*")


@cache
def java() -> str:
    """The path of `java`: the system's if it is a JDK of version 25 or later, or else a fetched one."""
    if found := shutil.which("java"):
        modules = subprocess.run([found, "--list-modules"], capture_output=True, text=True, check=False).stdout
        if (match := re.search(r"jdk\.compiler@([0-9]+)", modules)) and int(match[1]) >= 25:
            return found
    return str(from_conda_forge("java", "openjdk 25.*") / "java")


def kafka_class_path() -> str:
    broker = f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}"
    return from_maven(f"kafka-{KAFKA_VERSION}", broker, "org.slf4j:slf4j-simple:1.7.36")


def postgresql() -> Path:
    return from_conda_forge("postgresql", "postgresql >=17")


def kubernetes() -> Path:
    """Helm, an API server and etcd, for the chart's tests."""
    return from_conda_forge("kubernetes", "kubernetes-helm >=4", "kubernetes-server >=1.30", "etcd")


if __name__ == "__main__":
    java()
    kafka_class_path()
