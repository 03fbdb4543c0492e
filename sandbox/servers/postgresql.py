"""PostgreSQL, on a free loopback port."""

import os
import secrets
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Self

from cabine.sandbox.servers import programs
from cabine.sandbox.servers.children import HOST, Child, free_port

# PostgreSQL refuses to run as root. So root runs it as nobody, who may still reach the sandbox's private folder.
_AS_NOBODY = "--reuid=65534 --regid=65534 --clear-groups --inh-caps=+dac_override --ambient-caps=+dac_override"
_NOT_AS_ROOT = ["setpriv", *_AS_NOBODY.split(), "--pdeathsig=KILL"] if os.geteuid() == 0 else []


class PostgreSQL:
    def __init__(self, folder: Path) -> None:
        self._programs = programs.postgresql()
        self._data = folder / "postgresql"
        self._password = folder / "postgresql.password"
        self._password.write_text(secrets.token_hex(16))
        port = free_port()
        self.url = f"postgresql://cabine:{self._password.read_text()}@{HOST}:{port}/postgres"
        command = [*_NOT_AS_ROOT, str(self._programs / "postgres"), "-D", str(self._data), "-h", HOST, "-p", str(port)]
        self.server = Child("postgresql", [*command, "-k", ""], folder, "ready to accept connections")

    def __enter__(self) -> Self:
        """Starts as a new, empty cluster."""
        shutil.rmtree(self._data, ignore_errors=True)
        command = [*_NOT_AS_ROOT, str(self._programs / "initdb"), "--no-sync", "--encoding=UTF8", "--no-locale"]
        command += ["--username=cabine", f"--pwfile={self._password}", "--auth=scram-sha-256", str(self._data)]
        subprocess.run(command, check=True, capture_output=True)
        self.server.start()
        self.server.wait_until_ready()
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    def kill(self) -> None:
        """Ends every one of its processes at once, with no checkpoint, as a crash would."""
        self.server.stop(signal.SIGQUIT)

    def execute(self, sql: str) -> list[tuple[object, ...]]:
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(sql.encode())
            return cursor.fetchall() if cursor.description else []
