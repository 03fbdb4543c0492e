"""Cabine as its users get it: in an environment of its own, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

import pytest

CHECKOUT = Path(__file__).parent.parent

pytestmark = pytest.mark.timeout(600)

IMPORT_THE_PRODUCT = """
import importlib, pkgutil, cabine
for top in pkgutil.iter_modules(cabine.__path__, "cabine."):
    if top.name != "cabine.sandbox":
        for module in pkgutil.walk_packages(getattr(importlib.import_module(top.name), "__path__", []), top.name + "."):
            importlib.import_module(module.name)
"""
USE_PYTABLES = """
import tables
with tables.open_file("sample.h5", "w") as file:
    file.create_array("/", "cents", [1, 2, 3])
with tables.open_file("sample.h5") as file:
    assert file.root.cents.read() == [1, 2, 3]
"""
USE_OUR_TABLES = "import cabine.tables\nassert 'cabine' in cabine.tables.__path__[0].split('/')[-2:]\n"


def run(*command, cwd, check=True):
    # With the checkout on the path, its top-level folders would pass for installed ones.
    # With no bytecode kept, each of a demo's processes would compile every library again.
    left_out = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    variables = {name: value for name, value in os.environ.items() if name not in left_out}
    result = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, check=False)
    if check:
        assert result.returncode == 0, result.stdout + result.stderr
    return result


@dataclass
class Environment:
    folder: Path

    @classmethod
    def empty(cls, folder):
        run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder)
        return cls(folder)

    def run(self, program, *arguments, check=True):
        return run(self.folder / "bin" / program, *arguments, cwd=self.folder, check=check)

    def pip(self, *arguments):
        return run(sys.executable, "-m", "pip", "--python", self.folder / "bin" / "python", *arguments, cwd=self.folder)

    def install(self, requirement):
        self.pip("install", "--no-compile", "--constraint", CHECKOUT / "constraints.txt", requirement)

    @property
    def site_packages(self):
        return next(self.folder.glob("lib/python*/site-packages"))


def git_url(repository):
    """With a host, without which an older pip takes `name @ url` for a path."""
    return f"git+file://localhost{repository}"


def contents(wheel):
    with ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def claimed(paths):
    """The top-level names that these files take in site-packages."""
    return {path.split("/")[0] for path in paths if ".dist-info/" not in path and not path.startswith("..")}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout with whatever is not yet committed, as a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    names = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).stdout.splitlines()
    for name in names:
        if (CHECKOUT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name, follow_symlinks=False)
    for arguments in (["init"], ["add", "."], ["commit", "--message", "All"]):
        run("git", "-c", "user.name=Test", "-c", "user.email=test@localhost", *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Builds a folder's wheel or sdist. pip would install the same backend anew for each."""
    builder = Environment.empty(tmp_path_factory.mktemp("builder"))
    builder.install("hatchling")

    def built(source, target):
        folder = tmp_path_factory.mktemp(target)
        run(builder.folder / "bin" / "hatchling", "build", "--target", target, "--directory", folder, cwd=source)
        [file] = folder.iterdir()
        return file

    return built


@pytest.fixture(scope="module")
def wheel(build, repository):
    return build(repository, "wheel")


@pytest.fixture(scope="module")
def production(wheel, tmp_path_factory):
    """The wheel with no extra, as in the image. No test changes it."""
    environment = Environment.empty(tmp_path_factory.mktemp("production"))
    environment.install(wheel)
    return environment


@pytest.fixture
def environment(production, tmp_path):
    """One that a test may change. It lacks Cabine, and has links to the files of its dependencies."""
    shutil.copytree(production.folder, tmp_path / "venv", symlinks=True, copy_function=os.link)
    copy = Environment(tmp_path / "venv")
    copy.pip("uninstall", "--yes", "cabine")
    return copy


def assert_is_for_production(environment):
    assert not (environment.site_packages / "jgo").exists()
    assert not (environment.site_packages / "rattler").exists()
    assert "Run a lane's stages" in environment.run("cabine", "worker", "--help").stdout


def assert_both_tables_work(environment):
    environment.run("python", "-c", USE_OUR_TABLES + USE_PYTABLES)
    environment.run("python", "-c", USE_PYTABLES + USE_OUR_TABLES)


def test_the_wheel_claims_only_cabine(wheel):
    assert claimed(contents(wheel)) == {"cabine"}


def test_the_wheel_has_every_file_of_the_linked_folders(wheel, repository):
    linked = [path.name for path in (repository / "cabine").iterdir() if path.is_symlink()]
    names = run("git", "ls-files", *linked, cwd=repository).stdout.splitlines()
    assert "agents/topology.py" in names
    assert {f"cabine/{name}" for name in names} - contents(wheel).keys() == set()


def test_the_sdist_builds_the_same_wheel(build, repository, wheel, tmp_path):
    with tarfile.open(build(repository, "sdist")) as archive:
        archive.extractall(tmp_path)
    [source] = tmp_path.iterdir()
    assert contents(build(source, "wheel")) == contents(wheel)


def test_the_images_context_builds_the_same_wheel(build, repository, wheel, tmp_path):
    """As Docker does, it copies a link as a link."""
    patterns = (repository / ".dockerignore").read_text().splitlines()
    let_in = [pattern.removeprefix("!") for pattern in patterns if pattern.startswith("!")]
    run("cp", "--archive", *let_in, tmp_path, cwd=repository)
    assert contents(build(tmp_path, "wheel")) == contents(wheel)


def test_the_product_needs_nothing_of_the_sandboxs(production):
    assert_is_for_production(production)
    production.run("python", "-c", IMPORT_THE_PRODUCT)


def test_without_the_extra_the_demo_says_what_to_install(production):
    result = production.run("cabine", "demo", check=False)
    assert "cabine[sandbox]" in result.stderr
    assert "Traceback" not in result.stderr
    assert result.returncode == 2


def test_pytables_works_beside_the_wheel_and_a_git_url_in_either_order(environment, wheel, repository):
    environment.install(wheel)
    environment.install("tables")
    assert_both_tables_work(environment)

    environment.pip("uninstall", "--yes", "cabine")
    environment.run("python", "-c", USE_PYTABLES)

    environment.install(git_url(repository))
    assert_both_tables_work(environment)
    assert_is_for_production(environment)
    [record] = environment.site_packages.glob("cabine-*.dist-info/RECORD")
    assert claimed(record.read_text().splitlines()) == {"cabine"}
    # So whatever holds for the wheel holds for a git URL.
    files = {name: data for name, data in contents(wheel).items() if name.startswith("cabine/")}
    assert [name for name, data in files.items() if (environment.site_packages / name).read_bytes() != data] == []


def test_the_demo_runs_from_the_wheel(environment, wheel):
    environment.install(f"cabine[sandbox] @ {wheel.as_uri()}")
    output = environment.run("cabine", "demo", "--payments", "5", "--json").stdout
    result = json.loads(output.splitlines()[-1])
    assert result["problems"] == []
    assert result["settled"] == 10
