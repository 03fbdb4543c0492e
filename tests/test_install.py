"""Cabine as its users get it: in an environment of its own, away from the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parent.parent


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.timeout(600)
def test_the_demo_runs_from_a_wheel_and_from_a_git_url(tmp_path):
    repository, programs = tmp_path / "repository", tmp_path / "venv" / "bin"
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).splitlines():
        if (CHECKOUT / name).exists():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, repository / name)
    for arguments in (["init"], ["add", "."], ["commit", "--message", "All"]):
        run("git", "-c", "user.name=Test", "-c", "user.email=test@localhost", *arguments, cwd=repository)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", repository, cwd=tmp_path)
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    pip = sys.executable, "-m", "pip", "--python", programs / "python"

    for source in (next(tmp_path.glob("cabine-*.whl")), f"git+{repository.as_uri()}"):
        run(*pip, "install", "--no-compile", "--constraint", CHECKOUT / "constraints.txt", source, cwd=tmp_path)
        result = json.loads(
            run(programs / "cabine", "demo", "--payments", "5", "--json", cwd=tmp_path).splitlines()[-1]
        )
        assert (result["problems"], result["settled"]) == ([], 10)
        run(*pip, "uninstall", "--yes", "cabine", cwd=tmp_path)
