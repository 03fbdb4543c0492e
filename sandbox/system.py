"""The whole system on loopback, in a temporary folder that goes when it does."""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any, Literal, Self

import httpx
import msgspec
import tomli_w
from msgspec.structs import replace

from cabine.agents.contracts import acls
from cabine.config import lanes, settings
from cabine.errors import UserError
from cabine.sandbox import configuration, counterparties
from cabine.sandbox.bank.gateway import Gateway
from cabine.sandbox.servers import release
from cabine.sandbox.servers.children import HOST, Child, free_port
from cabine.sandbox.servers.kafka import ADMIN, Kafka
from cabine.sandbox.servers.postgresql import PostgreSQL
from cabine.sandbox.servers.proxy import Fault
from cabine.sandbox.simulator.switches import Switches
from cabine.tools import echo

ISPB = "99999010"
SECOND_ISPB = "99999020"
INDIRECT_ISPB = "99999021"
# What each logs once it is in its group.
WORKER_READY = "owns partitions"
LINK_READY = "link has joined"
API_READY = "the API is listening"
_MAX_RESTARTS = 200
_USER_VARIABLE = "CABINE_KAFKA_USER"
_PASSWORD_VARIABLE = "CABINE_KAFKA_PASSWORD"


def catalog_from_environment() -> Path | None:
    folder = os.environ.get("CABINE_CATALOG")
    return Path(folder).absolute() if folder else None


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with the changes. Tables are merged key by key, and None removes a key."""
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
    # Whether that cluster has TLS, passwords and ACLs; and further properties of its brokers.
    secure: bool = False
    broker_settings: dict[str, Any] = field(default_factory=dict)
    # Whether Cabine's topics and processes start as the last release's.
    released: bool = False
    # Changes to each lane's settings, in the shape of the settings file.
    settings: dict[str, Any] = field(default_factory=dict)
    # Further changes for the first lane, the second, and so on.
    own_settings: tuple[dict[str, Any], ...] = ()
    switches: Switches = field(default_factory=Switches)
    # Whether each link's edges have a process of their own, as in production.
    separate_edges: bool = False
    # Whether each link reaches ICOM and Kafka through proxies of its own. It needs `brokers`.
    proxied: bool = False
    most_open_files: int | None = None
    # Whether workers and links run with the traps of rigged.py.
    rigged: bool = False
    # Changes to the settings of the demo antifraud, or None to go without it.
    antifraud: dict[str, Any] | None = None
    # Whether to run the API, the console, a provider to sign in with, and the STR gateway.
    api: bool = False
    # Whether its projection is in a PostgreSQL of the sandbox's own.
    postgresql: bool = False
    # Whether to leave out Cabine's topics and processes, for someone else to start.
    bare: bool = False
    # Changes to the settings outside the lanes.
    shared_settings: dict[str, Any] = field(default_factory=dict)


class Sandbox:
    """Kafka, the counterparties and Cabine's processes, which run from entering the block until leaving it."""

    def __init__(self, options: Options, kafka: Kafka | None = None) -> None:
        """Starts its own Kafka, unless it is given one. On a secure one, each process has its own role's user."""
        self.options = options
        self._given_kafka = None if options.brokers else kafka
        self.ispb = options.lanes[0]
        self.catalog = catalog_from_environment()
        self.children: list[Child] = []
        self.edges: list[Child] = []
        self._roles: dict[Child, str] = {}
        self._gateways: list[Gateway] = []
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with self._stack as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cabine-")))
            self.config = self.folder / "cabine.toml"
            proxies = self.options.links if self.options.proxied else 0
            self.kafka = self._given_kafka or stack.enter_context(
                Kafka(
                    self.folder, self.options.brokers or 1, self.options.secure, self.options.broker_settings, proxies
                )
            )
            if self.options.postgresql:
                self.postgresql = stack.enter_context(PostgreSQL(self.folder))
            stack.callback(self._stop_children)
            self._start()
            self._control = stack.enter_context(httpx.Client(base_url=self.control_url, trust_env=False, timeout=60))
            if self.options.api and not self.options.bare:
                for ispb in self.options.lanes:
                    gateway = Gateway(
                        self.settings_of("gateway"), ispb, client_id=configuration.GATEWAY, control=self.control
                    )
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
        """Changes the simulator's switches."""
        self.control("/switches", changes)

    def counts(self) -> dict[str, int]:
        """ICOM's counters, with the first lane's streams."""
        return dict(self.control(f"/counts/{self.ispb}"))

    def tend(self) -> None:
        """Starts again whatever has exited, and lets the STR gateway work."""
        for gateway in self._gateways:
            gateway.settle_requests()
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
        self._load_settings()

    def _load_settings(self) -> None:
        self.settings = replace(settings.load(self.config), kafka=self.kafka.settings(ADMIN))

    def run_release(self, child: Child, *, released: bool) -> None:
        """Has the process run the last release's code, or this one's, from its next start."""
        child.environment.pop("PYTHONPATH", None)
        if released:
            child.environment["PYTHONPATH"] = str(self._release)

    @cached_property
    def _release(self) -> Path:
        return release.unpack(self.folder / "release")

    def renew_kafka_passwords(self) -> None:
        """Gives the user of each of Cabine's processes a new password, which it has from its next start."""
        self.kafka.add_users([self.kafka_user(role) for role in set(self._roles.values())])
        for child, role in self._roles.items():
            child.environment |= self.environment_of(role)

    def data_dir(self, child: Child) -> Path:
        return self.folder / child.name

    def kafka_user(self, role: str) -> str:
        return ADMIN if role == ADMIN else f"{self.ispb}-{role}"

    def settings_of(self, role: str) -> settings.Settings:
        return replace(self.settings, kafka=self.kafka.settings(self.kafka_user(role)))

    def environment_of(self, role: str) -> dict[str, str]:
        """The variables with which a command that reads `config` reaches Kafka in that role."""
        if not self.kafka.secure:
            return {}
        user = self.kafka_user(role)
        return {_USER_VARIABLE: user, _PASSWORD_VARIABLE: self.kafka.password_file(user).read_text()}

    def add_worker(self, ispb: str) -> Child:
        return self._add("worker", ispb, "--data-dir", "{folder}", ready_line=WORKER_READY)

    def add_link(self, ispb: str, number: int = 0) -> Child:
        """Starts a link. On a secure cluster, its edges get a process and a user of their own."""
        flags = []
        if self.kafka.secure or self.options.separate_edges:
            self.edges.append(self._add("edges", ispb, ready_line="has joined"))
            flags.append("--no-edges")
        config = self._behind_proxies(ispb, number) if self.options.proxied else None
        return self._add("link", ispb, *flags, ready_line=LINK_READY, config=config)

    def add_api(self) -> Child:
        arguments = ["cabine", "api", "--config", str(self.config), "--probes", str(self.probe_port)]
        return self._spawn("api", arguments, ready_line=API_READY, role="api")

    def add_api_replica(self) -> tuple[Child, str]:
        """Starts another API, and returns it with its URL."""
        port = free_port()
        config = self._config_with(f"api-{port}", {"api": {"port": port}, "data_dir": f"api-{port}"})
        child = self._spawn(f"api-{port}", ["cabine", "api", "--config", str(config)], ready_line=API_READY, role="api")
        return child, f"http://{HOST}:{port}"

    def harm_network(self, link: Child, to: Literal["icom", "kafka"], fault: Fault) -> int:
        """Causes a fault on a link's way to ICOM or to Kafka. Returns how many connections it met."""
        return int(self.control(f"/network/{to}-{self.links.index(link)}", {"fault": fault})["connections"])

    def _behind_proxies(self, ispb: str, number: int) -> Path:
        """Writes the settings of a link that goes through the proxies of that number."""
        [(primary, _), (secondary, _)] = self._proxies[f"icom-{number}"]
        icom = {"url": f"https://{HOST}:{primary}", "secondary": {"url": f"https://{HOST}:{secondary}"}}
        bootstrap = ",".join(f"{HOST}:{port}" for port, _ in self._proxies[f"kafka-{number}"])
        return self._config_with(f"link-{number}", {"kafka": {"bootstrap": bootstrap}, "lanes": {ispb: {"icom": icom}}})

    def _config_with(self, name: str, changes: dict[str, Any]) -> Path:
        path = self.folder / f"cabine-{name}.toml"
        path.write_text(tomli_w.dumps(merged(tomllib.loads(self.config.read_text()), changes)))
        return path

    def _add(self, role: str, ispb: str, *flags: str, ready_line: str, config: Path | None = None) -> Child:
        """Starts one of a lane's processes. In `flags`, `{folder}` stands for its own folder."""
        folder = self.folder / f"{role}-{ispb}-{len(self.children)}"
        folder.mkdir()
        module = ["cabine.sandbox.rigged", str(folder)] if self.options.rigged else ["cabine"]
        arguments = [*module, role, "--config", str(config or self.config), "--lane", ispb]
        arguments += [flag.format(folder=folder) for flag in flags]
        return self._spawn(folder.name, arguments, ready_line=ready_line, role=role)

    def _spawn(self, name: str, arguments: list[str], *, ready_line: str, role: str | None = None) -> Child:
        # -P keeps the current folder off the import path: it may have a `tables` or `streams` of its own.
        child = Child(name, [sys.executable, "-P", "-m", *arguments], self.folder, ready_line)
        child.environment = self.environment_of(role) if role else {}
        child.most_open_files = self.options.most_open_files if role else None
        if role:
            self._roles[child] = role
            self.run_release(child, released=self.options.released)
        self.children.append(child)
        child.start()
        return child

    def _stop_children(self) -> None:
        for child in self.children:
            child.stop()

    def _start(self) -> None:
        plan = self._plan()
        for number, ports in enumerate(self.kafka.proxied_ports):
            plan.proxies[f"kafka-{number}"] = ports
            plan.proxies[f"icom-{number}"] = [(free_port(), plan.icom_port), (free_port(), plan.secondary_port)]
        self._proxies = plan.proxies
        (self.folder / counterparties.PLAN_FILE).write_bytes(msgspec.json.encode(plan))
        self.control_url = f"http://{HOST}:{plan.control_port}"
        if self.options.api:
            self.api_url = f"http://{HOST}:{plan.api_port}"
            self.probe_port = free_port()
        self.authority = configuration.issue_credentials(self.folder, plan)
        self.config.write_text(tomli_w.dumps(self._settings_document(plan)))
        self._load_settings()
        for ispb, lane_settings in self.settings.lanes.items():
            for role, secret in lane_settings.seal.roles.items():
                lanes.write_role_keys(self.settings, ispb, role, Path(str(secret)))

        arguments = ["cabine.sandbox.counterparties", str(self.folder)]
        self.counterparties = self._spawn("counterparties", arguments, ready_line=counterparties.READY)
        if self.options.bare:
            self.counterparties.wait_until_ready()
        else:
            self.start_cabine()

    def _changes_of(self, ispb: str) -> list[dict[str, Any]]:
        """The changes to a lane's settings: those for every lane, and then its own."""
        own = dict(zip(self.options.lanes, self.options.own_settings, strict=False))
        return [self.options.settings, own.get(ispb, {})]

    def _plan(self) -> counterparties.Plan:
        settlers = {
            indirect: ispb
            for ispb in self.options.lanes
            for changes in self._changes_of(ispb)
            for indirect in changes.get("indirect_participants", ())
        }
        return counterparties.Plan(
            lanes=list(self.options.lanes),
            settlers=settlers,
            catalog=str(self.catalog) if self.catalog else None,
            switches=self.options.switches,
        )

    def _settings_document(self, plan: counterparties.Plan) -> dict[str, Any]:
        options = self.options
        defaults = partial(configuration.lane_settings, plan=plan, antifraud=options.antifraud)
        document: dict[str, Any] = {
            "sandbox": True,
            "kafka": {"bootstrap": self.kafka.bootstrap, "replicas": self.kafka.replicas},
            "lanes": {ispb: reduce(merged, self._changes_of(ispb), defaults(ispb)) for ispb in options.lanes},
        }
        if options.api:
            document |= configuration.api_settings(self.folder, plan)
        if options.postgresql:
            (self.folder / "database.url").write_text(self.postgresql.url)
            document["api"]["database"] = {"file": "database.url"}
        if self.kafka.secure:
            document = merged(document, self._add_kafka_users())
        return merged(document, options.shared_settings)

    def _add_kafka_users(self) -> dict[str, Any]:
        """Makes a user for each role, and returns the settings that name them."""
        users = {role: [self.kafka_user(role)] for role in acls.ROLES}
        self.kafka.add_users([user for [user] in users.values()])
        sasl = {"user": {"env": _USER_VARIABLE}, "password": {"env": _PASSWORD_VARIABLE}}
        return {
            "kafka": {"ca": str(self.kafka.ca), "sasl": sasl},
            "lanes": {ispb: {"kafka_users": users} for ispb in self.options.lanes},
        }

    def start_cabine(self, timeout_s: float = 60) -> None:
        """Creates each lane, starts its processes, and waits for its echo from the simulator."""
        options = self.options
        if options.released:
            command = [sys.executable, "-P", "-m", "cabine", "topics", "--config", str(self.config)]
            subprocess.run(
                command, env=os.environ | {"PYTHONPATH": str(self._release)}, check=True, capture_output=True
            )
        else:
            for ispb in options.lanes:
                lanes.create(self.settings, ispb)
        self.workers = [self.add_worker(ispb) for ispb in options.lanes for _ in range(options.workers)]
        self.links = [self.add_link(ispb, number) for ispb in options.lanes for number in range(options.links)]
        if options.api:
            self.api = self.add_api()
        for child in self.children:
            child.wait_until_ready(timeout_s)
        for ispb in options.lanes:
            if echo.listen(self.settings_of("operator"), ispb, 30) is None:
                logs = "\n".join(child.last_words() for child in self.children)
                raise UserError(f"lane {ispb} got no echo from the simulator. The logs end:\n{logs}")

    def api_key(self, ispb: str) -> str:
        return (self.folder / f"{ispb}-api.key").read_text()
