"""The examples of docs/extending.md, applied to a copy of the source."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(
    r'<!-- example: (\S+?)(?:, before "(.+?)"|(, inside the last class))? -->\n *```python\n(.*?) *```', re.S
)
ASKS = """
def test_the_action_shows_the_count():
    from cabine.agents.contracts.actions import ShowTally

    lane = MemoryLane(partitions=4)
    lane.publish(topics.tally, "123456", PaymentCounted("E1"))
    lane.settle()
    assert lane.command(ShowTally("123456"))["payments"] == 1
"""


def insert(path, code, before=None):
    text = path.read_text() if path.exists() else ""
    assert before is None or before in text
    path.write_text(text.replace(before, f"{code}\n{before}", 1) if before else f"{text}\n{code}")


def test_the_guide_adds_a_stage_and_an_action_that_work(tmp_path):
    for folder in ("cabine", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    source = tmp_path / "cabine"
    for name, before, is_inside, code in EXAMPLE.findall((ROOT / "docs/extending.md").read_text()):
        path = tmp_path / name if name.startswith("tests/") else source / name
        insert(path, textwrap.indent(textwrap.dedent(code), "    " if is_inside else ""), before or None)
    insert(source / "agents/topology.py", "STAGES += (tally,)\n")
    test = tmp_path / "tests/agents/stages/test_tally.py"
    insert(test, ASKS)

    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", test]
    run = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert "2 passed" in run.stdout, run.stdout
