"""The examples of docs/extending.md, applied to a copy of the source."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r'<!-- example: (\S+?)(?:, before "(.+?)")?(, indented)? -->\n *```\w+\n(.*?) *```', re.S)
ASKS = """
def test_the_action_shows_the_count():
    from cabine.agents.contracts.actions import ShowTally

    lane = MemoryLane(partitions=4)
    lane.paid(payer_account="123456")
    assert lane.command(ShowTally("123456"))["payments"] == 1

from tests.cabine.console.test_console import test_everything_that_the_console_says_has_its_portuguese
"""


def insert(path, code, before=None):
    text = path.read_text() if path.exists() else ""
    assert before is None or before in text
    path.write_text(text.replace(before, f"{code}\n{before}", 1) if before else f"{text}\n{code}")


def test_the_guide_adds_a_stage_and_an_action_that_work(tmp_path):
    for folder in ("cabine", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    source = tmp_path / "cabine"
    for name, before, is_indented, code in EXAMPLE.findall((ROOT / "docs/extending.md").read_text()):
        path = tmp_path / name if name.startswith("tests/") else source / name
        insert(path, textwrap.indent(textwrap.dedent(code), "    " if is_indented else ""), before or None)
    # What the guide says in words.
    insert(source / "agents/topology.py", "STAGES += (tally,)\noperations.emits.append(t.tally)\n")
    insert(source / "agents/stages/operations/agent.py", "from cabine.agents.contracts.records import PaymentCounted\n")
    test = tmp_path / "tests/agents/stages/test_tally.py"
    insert(test, ASKS)

    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", test]
    run = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert "3 passed" in run.stdout, run.stdout
