"""The whole system on loopback, in a temporary folder that goes when it does."""

import os
import shutil
import sys
import tempfile
import tomllib
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial, reduce
from pathlib import Path
from typing import Any, Self

import httpx
import msgspec
import tomli_w
from msgspec.structs import replace

from cabine.agents.contracts import acls
from cabine.config import lanes, settings
from cabine.errors import UserError
from cabine.sandbox import configuration, counterparties
from cabine.sandbox.bank.gateway import Gateway
from cabine.sandbox.servers.children import HOST, Child, free_port
from cabine.sandbox.servers.kafka import ADMIN, Kafka
from cabine.sandbox.simulator.switches import Switches
from cabine.tools import echo

ISPB, SECOND_ISPB, INDIRECT_ISPB = "99999010", "99999020", "99999021"
_MAX_RESTARTS = 200
_USER, _PASSWORD = "CABINE_KAFKA_USER", "CABINE_KAFKA_PASSWORD"


def catalog_from_environment() -> Path | None:
    folder = os.environ.get("CABINE_CATALOG")
    return Path(folder).absolute() if folder else None


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Tables are merged key by key, and None removes a key."""
    result = base | {
        name: merged(base.get(name, {}), value) if isinstance(value, dict) else value for name, value in changes.items()
    }
    return {name: value for name, value in result.items() if value is not None}


@dataclass
class Options:
    lanes: tuple[str, ...] = (ISPB,)
    workers: int = 1
    links: int = 1
    # With a number, it has a cluster of its own even where one is offered, and may harm it.
    brokers: int | None = None
    # Changes to each lane's settings, in the shape of the settings file.
    settings: dict[str, Any] = field(default_factory=dict)
    # Further changes for the first lane, the second, and so on.
    own_settings: tuple[dict[str, Any], ...] = ()
    switches: Switches = field(default_factory=Switches)
    rigged: bool = False
    # Changes to the settings of the demo antifraud, or None to go without it.
    antifraud: dict[str, Any] | None = None
    # Whether to run the API, the console, a provider to sign in with, and the STR gateway.
    api: bool = False
    # Whether to leave out Cabine's topics and processes, for someone else to start.
    bare: bool = False
    # Changes to the settings outside the lanes.
    shared_settings: dict[str, Any] = field(default_factory=dict)


class Sandbox:
    def __init__(self, options: Options, kafka: Kafka | None = None) -> None:
        """Starts its own Kafka, unless it is given one. On a secure one, each process has its own role's user."""
        self.options, self._given_kafka = options, None if options.brokers else kafka
        self.ispb = options.lanes[0]
        self.catalog = catalog_from_environment()
        self.children: list[Child] = []
        self._gateways: list[Gateway] = []
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with self._stack as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cabine-")))
            self.config = self.folder / "cabine.toml"
            self.kafka = self._given_kafka or stack.enter_context(Kafka(self.folder, self.options.brokers or 1))
            stack.callback(self._stop_children)
            self._start()
            self._control = stack.enter_context(httpx.Client(base_url=self.control_url, trust_env=False, timeout=60))
            for ispb in self.options.lanes if self.options.api and not self.options.bare else ():
                gateway = Gateway(self.settings_of("gateway"), ispb, configuration.GATEWAY, self.control)
                self._gateways.append(stack.enter_context(closing(gateway)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def control(self, path: str, body: Any = None) -> Any:
        """Asks the simulator's control port. With a body, it is a POST."""
        if body is None:
            response = self._control.get(path)
        else:
            response = self._control.post(path, content=body if isinstance(body, bytes) else msgspec.json.encode(body))
        return msgspec.json.decode(response.raise_for_status().content)

    def switch(self, **changes: Any) -> None:
        self.control("/switches", changes)

    def counts(self) -> dict[str, int]:
        return dict(self.control(f"/counts/{self.ispb}"))

    def tend(self) -> None:
        """Starts again whatever has exited, and lets the STR gateway work."""
        for gateway in self._gateways:
            gateway.step()
        for child in self.children:
            if child.wanted and not child.alive:
                if child is self.counterparties or child.starts > _MAX_RESTARTS:
                    raise UserError(f"{child.name} has stopped. Its log ends:\n{child.last_words()}")
                child.start()

    def keep_logs(self) -> Path:
        """Copies every process's log to a folder that outlives the sandbox."""
        kept = Path(tempfile.mkdtemp(prefix="cabine-logs-"))
        for log in self.folder.glob("*.log"):
            shutil.copy(log, kept)
        return kept

    def reconfigure(self, ispb: str, changes: dict[str, Any]) -> None:
        """Changes a lane's settings in the file. A process sees them when it next starts."""
        document = merged(tomllib.loads(self.config.read_text()), {"lanes": {ispb: changes}})
        self.config.write_text(tomli_w.dumps(document))

    def data_dir(self, child: Child) -> Path:
        return self.folder / child.name

    def kafka_user(self, role: str) -> str:
        return ADMIN if role == ADMIN else f"{self.ispb}-{role}"

    def settings_of(self, role: str) -> settings.Settings:
        return replace(self.settings, kafka=self.kafka.settings(self.kafka_user(role)))

    def environment_of(self, role: str) -> dict[str, str]:
        """With which a command that reads `config` reaches Kafka in that role."""
        user = self.kafka_user(role)
        return {_USER: user, _PASSWORD: self.kafka.password_file(user).read_text()} if self.kafka.secure else {}

    def add_worker(self, ispb: str) -> Child:
        return self._add("worker", ispb, "owns partitions", "--data-dir", "{folder}")

    def add_link(self, ispb: str) -> Child:
        if self.kafka.secure:
            self._add("edges", ispb, "has joined")
        return self._add("link", ispb, "link has joined", *["--no-edges"] * self.kafka.secure)

    def _add(self, role: str, ispb: str, ready_line: str, *more: str) -> Child:
        folder = self.folder / f"{role}-{ispb}-{len(self.children)}"
        folder.mkdir()
        module = ["cabine.sandbox.rigged", str(folder)] if self.options.rigged else ["cabine"]
        arguments = [role, "--config", str(self.config), "--lane", ispb, *(each.format(folder=folder) for each in more)]
        return self._spawn(folder.name, [*module, *arguments], ready_line, self.environment_of(role))

    def _spawn(self, name: str, arguments: list[str], ready_line: str, environment: dict[str, str]) -> Child:
        # -P keeps the current folder off the import path: it may have a `tables` or `streams` of its own.
        child = Child(name, [sys.executable, "-P", "-m", *arguments], self.folder, ready_line)
        child.environment = environment
        self.children.append(child)
        child.start()
        return child

    def _stop_children(self) -> None:
        for child in self.children:
            child.stop()

    def _start(self) -> None:
        options = self.options
        own = dict(zip(options.lanes, options.own_settings, strict=False))
        changes = {ispb: (options.settings, own.get(ispb, {})) for ispb in options.lanes}
        settlers = {
            indirect: ispb
            for ispb, layers in changes.items()
            for layer in layers
            for indirect in layer.get("indirect_participants", ())
        }
        catalog = str(self.catalog) if self.catalog else None
        ports = free_port(), free_port(), free_port(), free_port(), free_port(), free_port()
        plan = counterparties.Plan(*ports, list(options.lanes), settlers, catalog, options.switches)
        self.control_url = f"http://{HOST}:{plan.control_port}"
        (self.folder / "world.json").write_bytes(msgspec.json.encode(plan))
        self.authority = configuration.issue_credentials(self.folder, plan)
        base = partial(configuration.lane_settings, plan=plan, antifraud=options.antifraud)
        document = {
            "sandbox": True,
            "kafka": {"bootstrap": self.kafka.bootstrap, "replicas": self.kafka.replicas},
            "lanes": {ispb: reduce(merged, changes[ispb], base(ispb)) for ispb in options.lanes},
        }
        if options.api:
            self.api_url, self.probe_port = f"http://{HOST}:{plan.api_port}", free_port()
            document |= configuration.api_settings(self.folder, plan)
        if self.kafka.secure:
            document = merged(document, self._kafka_security())
        self.config.write_text(tomli_w.dumps(merged(document, options.shared_settings)))
        self.settings = settings.load(self.config)
        self.settings = self.settings_of(ADMIN)

        self.counterparties = self._spawn(
            "counterparties", ["cabine.sandbox.counterparties", str(self.folder)], counterparties.READY, {}
        )
        if options.bare:
            self.counterparties.wait_until_ready()
        else:
            self.start_cabine()

    def _kafka_security(self) -> dict[str, Any]:
        users = {role: [self.kafka_user(role)] for role in acls.ROLES}
        self.kafka.add_users([user for [user] in users.values()])
        return {
            "kafka": {"ca": str(self.kafka.ca), "sasl": {"user": {"env": _USER}, "password": {"env": _PASSWORD}}},
            "lanes": {ispb: {"kafka_users": users} for ispb in self.options.lanes},
        }

    def start_cabine(self, timeout_s: float = 60) -> None:
        options = self.options
        for ispb in options.lanes:
            lanes.create(self.settings, ispb)
        self.workers = [self.add_worker(ispb) for ispb in options.lanes for _ in range(options.workers)]
        self.links = [self.add_link(ispb) for ispb in options.lanes for _ in range(options.links)]
        if options.api:
            arguments = ["cabine", "api", "--config", str(self.config), "--probes", str(self.probe_port)]
            self.api = self._spawn("api", arguments, "the API is listening", self.environment_of("api"))
        for child in self.children:
            child.wait_until_ready(timeout_s)
        for ispb in options.lanes:
            if echo.listen(self.settings_of("operator"), ispb, 30) is None:
                logs = "\n".join(child.last_words() for child in self.children)
                raise UserError(f"lane {ispb} got no echo from the simulator. The logs end:\n{logs}")

    def api_key(self, ispb: str) -> str:
        return (self.folder / f"{ispb}-api.key").read_text()
