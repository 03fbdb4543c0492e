import tempfile
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from cabine.sandbox import cli, traffic
from cabine.sandbox.drills import DRILLS
from cabine.sandbox.system import Options, Sandbox

FIGURES = dict.fromkeys(
    ("orders", "incoming", "settled", "rejected", "lost", "duplicated", "balance_difference_cents", "longest_pause_s"),
    0,
) | {"needlessly_rejected": 0}


@pytest.fixture
def run_drill(tmp_path, monkeypatch):
    """Runs `cabine drill` in a sandbox that has a log and a key, and no process."""

    @contextmanager
    def running(options):
        sandbox = Sandbox(options)
        with tempfile.TemporaryDirectory() as name:
            sandbox.folder = tmp_path / name
            (sandbox.folder / "worker.log").write_text("its last words")
            (sandbox.folder / "seal.key").write_text("a secret")
            yield sandbox

    def run(script):
        monkeypatch.setitem(DRILLS, "test", SimpleNamespace(summary="", options=lambda small: Options(), run=script))
        return CliRunner().invoke(cli.drill, ["test"])

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(cli, "_running", running)
    monkeypatch.setattr(traffic, "Traffic", lambda sandbox, seed: nullcontext(SimpleNamespace()))
    return run


def has_problems(traffic, small):
    return FIGURES | {"problems": ["expected something else"]}


def raises(traffic, small):
    raise TimeoutError


@pytest.mark.parametrize("script", [has_problems, raises])
def test_a_failed_drill_keeps_its_logs_and_no_key(script, run_drill, tmp_path):
    result = run_drill(script)
    [kept] = tmp_path.iterdir()
    assert result.exit_code == 1
    assert f"The logs are kept in {kept}" in result.stderr
    assert {file.name: file.read_text() for file in kept.iterdir()} == {"worker.log": "its last words"}


def test_a_clean_drill_keeps_nothing(run_drill, tmp_path):
    result = run_drill(lambda traffic, small: FIGURES | {"problems": []})
    assert result.exit_code == 0
    assert list(tmp_path.iterdir()) == []
