import subprocess
import sys

import pytest

from cabine.errors import UserError
from cabine.sandbox.servers import programs


@pytest.mark.parametrize(("module", "fetch"), [("jgo", programs.from_maven), ("rattler", programs.from_conda_forge)])
def test_a_missing_fetcher_names_the_extra(module, fetch, tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "HOME", tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf"{module}: install `cabine\[sandbox\]`"):
        fetch("program", "anything")
    assert list(tmp_path.iterdir()) == []


def test_the_sandbox_imports_without_the_fetchers():
    script = "import sys; sys.modules.update(jgo=None, rattler=None); import cabine.sandbox.cli, cabine.sandbox.drills"
    subprocess.run([sys.executable, "-P", "-c", script], check=True)
