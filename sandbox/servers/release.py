"""The code of the last release, from this checkout's history, for the drill that upgrades from it."""

import subprocess
from pathlib import Path

from cabine.errors import UserError

COMMIT = "f4f953b"
_GIT = ["git", "-C", str(Path(__file__).resolve().parents[2])]
# That release calls a function that some builds of Python lack.
_SITE_CUSTOMIZE = """import ctypes, os
if not hasattr(os, "memfd_create"):
    os.memfd_create = lambda name: ctypes.CDLL(None).memfd_create(name.encode(), 1)
"""


def is_at_hand() -> bool:
    try:
        return subprocess.run([*_GIT, "cat-file", "-e", COMMIT], capture_output=True, check=False).returncode == 0
    except FileNotFoundError:
        return False


def unpack(folder: Path) -> Path:
    """Returns the folder to put on Python's path. That release needs no package that this one lacks."""
    if not is_at_hand():
        raise UserError(f"this needs a git checkout of Cabine that has the commit {COMMIT}")
    archive = subprocess.run([*_GIT, "archive", COMMIT], capture_output=True, check=True).stdout
    folder.mkdir()
    subprocess.run(["tar", "--extract", "--directory", str(folder)], input=archive, check=True)
    (folder / "sitecustomize.py").write_text(_SITE_CUSTOMIZE)
    return folder
