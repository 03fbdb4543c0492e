import os
import time
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings

from cabine.sandbox.servers import children
from cabine.sandbox.servers.kafka import Kafka
from cabine.sandbox.servers.postgresql import PostgreSQL
from cabine.sandbox.system import catalog_from_environment
from cabine.spi.catalog import WHERE_TO_GET, Catalog
from tests import forking

settings.register_profile("seeded", derandomize=True, max_examples=150, deadline=None, database=None)
settings.load_profile("seeded")

# Files and drills.
_LONGEST = ("test_guides.py", "test_install.py", "long-life", "kill-broker", "half-open", "lose-site", "statement-day")

_ispbs = (f"T{number:07d}" for number in count(1))


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, help="Replay one history of the simulation, and print it.")
    parser.addoption("--histories", type=int, default=400, help="How many histories the simulation runs.")
    parser.addoption("--stuck", type=int, default=10_000, help="How many operations are stuck at once, in one test.")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("on_both_databases") and "bank" in metafunc.fixturenames:
        metafunc.parametrize("bank", ["sqlite", "postgresql"], indirect=True, scope="module")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share fixtures, so they share a process. The drills share none, and fill the gaps at the end.

    The longest go first, so that none is left to run alone.
    """

    def turn(item):
        if item.path.name in _LONGEST or any(item.name.endswith(f"[{name}]") for name in _LONGEST):
            return 0
        return 2 if item.path.name == "test_drills.py" else 1

    for item in items:
        if item.path.name != "test_drills.py":
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    items.sort(key=turn)


@pytest.fixture(scope="session", autouse=True)
def _forked_children():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(children, "launch", forking.launch)
        yield


def needs(path: Path | None, what: str) -> Path:
    if path is None or not path.exists():
        (pytest.fail if os.environ.get("CI") and os.environ.get("CABINE_CATALOG") else pytest.skip)(f"needs {what}")
    return path


@pytest.fixture(scope="session")
def catalog_folder():
    return needs(catalog_from_environment(), f"CABINE_CATALOG, a folder of BCB's XSDs and examples. {WHERE_TO_GET}")


@pytest.fixture(scope="session")
def catalog(catalog_folder):
    return Catalog(catalog_folder)


@pytest.fixture(scope="session")
def example(catalog_folder):
    """One of BCB's example messages, by file name."""
    return lambda name: needs(next(catalog_folder.rglob(name), None), f"BCB's example {name} under CABINE_CATALOG")


@pytest.fixture(scope="session")
def vectors(catalog_folder):
    return needs(catalog_folder.parent / "signed", "signed vectors, in a folder `signed` beside CABINE_CATALOG")


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def secure_kafka(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("secure"), secure=True) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def postgresql(tmp_path_factory):
    with PostgreSQL(tmp_path_factory.mktemp("postgresql")) as server:
        yield server


@pytest.fixture(scope="session")
def new_ispb():
    """Tests share one broker, each in a lane of its own."""
    return lambda: next(_ispbs)


@pytest.fixture
def time_zone(monkeypatch):
    def set_zone(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield set_zone
    monkeypatch.undo()
    time.tzset()
