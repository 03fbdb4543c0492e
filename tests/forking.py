"""Starts the sandbox's Python processes by forking one that has already imported everything.

The tests start hundreds, and imports would take a quarter of their time. Each is still a process of its own, which
signals and limits reach. The tests of the demo, the guides and the chart start theirs as users do.
"""

import multiprocessing
import os
import runpy
import sys
from contextlib import suppress

from cabine.sandbox.servers import children

_PYTHON = [sys.executable, "-P", "-m"]
_launch_afresh = children.launch
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.preloaded"])


def launch(command, log, environment):
    # With a path of its own, it runs another release's code.
    if command[:3] != _PYTHON or "PYTHONPATH" in environment:
        return _launch_afresh(command, log, environment)
    log.touch()
    return _Forked(command[3:], log, dict(os.environ | environment))


class _Forked:
    """What the sandbox uses of a `Popen`."""

    def __init__(self, *arguments):
        self._process = _context.Process(target=_run_module, args=arguments, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def _run_module(arguments, log, environment):
    os.setsid()
    children.die_with_parent()
    os.environ.clear()
    os.environ.update(environment)
    with log.open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    sys.argv = arguments
    sys.modules.pop(arguments[0], None)
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
