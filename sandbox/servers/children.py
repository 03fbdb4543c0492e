"""The processes that the sandbox starts. Each is ended by its own id, and none outlives the sandbox."""

import ctypes
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from cabine.errors import UserError

HOST = "127.0.0.1"
_PR_SET_PDEATHSIG = 1
# Processes that start together begin far apart, so that none takes a port that another has chosen and not yet bound.
_candidates = (10_000 + number % 22_000 for number in count(os.getpid() * 997))


def free_port() -> int:
    """An unused port. It is below the kernel's range for clients, so that none takes it while its server restarts."""
    while True:
        port = next(_candidates)
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return port


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def launch(command: list[str], log: Path, environment: dict[str, str]) -> subprocess.Popen[bytes]:
    """Starts a program that appends its output to `log`, with these variables besides ours."""
    with log.open("ab") as file:
        # In a session of its own, so that Ctrl-C reaches only the sandbox, which then stops it in good order.
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            env=os.environ | environment,
            start_new_session=True,
            preexec_fn=die_with_parent,
        )


class Child:
    """A program that can be started many times, with one log. It is ready once it has logged `ready_line`."""

    def __init__(self, name: str, command: list[str], folder: Path, ready_line: str) -> None:
        self.name = name
        self.command = command
        self.log = folder / f"{name}.log"
        self._ready_line = ready_line
        self.starts = 0
        self.environment: dict[str, str] = {}
        # How many files it may have open, if fewer than its parent.
        self.most_open_files: int | None = None
        self._file_limit = resource.RLIM_INFINITY
        # Whether it should be running. A wanted child that has exited is started again, as Kubernetes would.
        self.wanted = False
        self._process: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    def start(self) -> None:
        self._log_start = self.log.stat().st_size if self.log.exists() else 0
        self._process = launch(self.command, self.log, self.environment)
        if self.most_open_files:
            resource.prlimit(self.pid, resource.RLIMIT_NOFILE, (self.most_open_files, self.most_open_files))
        self.starts += 1
        self.wanted = True
        if self._file_limit != resource.RLIM_INFINITY:
            self.limit_files(self._file_limit)

    def limit_files(self, size: int = resource.RLIM_INFINITY) -> None:
        """Has the kernel refuse to let any file of this process grow past `size`. It holds after a restart too."""
        self._file_limit = size
        with suppress(ProcessLookupError):
            resource.prlimit(self.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    @property
    def pid(self) -> int:
        assert self._process is not None
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def said(self, text: str) -> int:
        """How often the process has logged `text` since it last started."""
        return self._logged().count(text)

    def last_said(self, text: str) -> str:
        """What followed `text` on its line, the last time."""
        _, found, rest = self._logged().rpartition(text)
        return rest.partition("\n")[0] if found else ""

    def empty_log(self) -> None:
        self.log.write_bytes(b"")
        self._log_start = 0

    def _logged(self) -> str:
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def ready(self) -> bool:
        return self.alive and self.said(self._ready_line) > 0

    def wait_until_ready(self, timeout_s: float = 60) -> None:
        if not wait_for(lambda: self.ready() or not self.alive, timeout_s) or not self.alive:
            raise UserError(f"{self.name} did not start. Its log ends:\n{self.last_words()}")

    def last_words(self) -> str:
        """The end of the log, across restarts."""
        return self.log.read_text(errors="replace")[-3000:]

    def send(self, number: int) -> None:
        if self._process is not None:
            self._process.send_signal(number)

    def stop(self, number: int = signal.SIGKILL) -> int | None:
        """Sends the signal, waits for the exit, and returns its status."""
        self.wanted = False
        self.send(number)
        return self._process.wait() if self._process else None


def wait_for(condition: Callable[[], object], timeout_s: float) -> bool:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
