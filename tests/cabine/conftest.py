import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

CABINE = Path(sys.executable).with_name("cabine")


@pytest.fixture(scope="session")
def cabine():
    """Runs the command with --json. Returns its exit status and the JSON of each line that has some."""

    def run(*arguments, **environment):
        command = [CABINE, *map(str, arguments), "--json"]
        result = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment, check=False)
        return result.returncode, [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]

    return run
