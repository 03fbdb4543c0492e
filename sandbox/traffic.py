"""Plays the core and the other banks against a running sandbox, and watches the outcomes come."""

import secrets
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from itertools import chain, count
from math import inf
from pathlib import Path
from random import Random
from typing import Any, Self

from cabine.agents.contracts import topics
from cabine.client import OrderClient
from cabine.config import lanes
from cabine.errors import UserError
from cabine.pix.time import Instant
from cabine.pix.transfers import Context, Payment, Transfer
from cabine.sandbox import auditor, people
from cabine.sandbox.configuration import CLIENT_ID
from cabine.sandbox.flow import Flow
from cabine.sandbox.needless import Conditions
from cabine.sandbox.servers import children
from cabine.sandbox.servers.kafka import ADMIN
from cabine.sandbox.system import Sandbox
from cabine.streams.clock import wall_clock
from cabine.streams.reading import Place

Json = dict[str, Any]

_OUTCOME_FIELDS = ("operation_id", "amount_cents", "code", "cause", "rejected_by", "field")


class Traffic:
    """One lane's payments and their outcomes. It has no thread: things move only inside `until` and what calls it."""

    def __init__(self, sandbox: Sandbox, ispb: str | None = None, seed: int = 1) -> None:
        self.sandbox = sandbox
        self.ispb = ispb or sandbox.ispb
        self.seed = seed
        self.random = Random(seed)
        # The amount of each order, by its id.
        self.orders: dict[str, int] = {}
        # The operation ids of what other banks sent.
        self.incoming: list[str] = []
        # By order id or, for what came in, by operation id.
        self.outcomes: dict[str, Json] = {}
        self.latencies_ms: list[int] = []
        self.latency_ms_of: dict[str, int] = {}
        self.longest_pause_ms = 0
        self.last_outcome_at = 0
        self.problems: list[str] = []
        self.written_off: set[str] = set()
        # The arguments of each `cabine` command that has been run.
        self.commands: list[list[str]] = []
        # By topic: the records that retention has since deleted.
        self._expired: dict[str, list[Json]] = {name: [] for name in ("settled", "rejected", "events")}
        self._outages: list[tuple[float, float]] = []
        self.outgoing: Flow | None = None
        self.arriving: Flow | None = None
        # See `Flow.together_ms`.
        self.together_ms = 1
        self.on_tick: Callable[[], None] = lambda: None
        self._others: list[Traffic] = []
        # When each payment that still has no outcome was due.
        self._due_at: dict[str, Instant] = {}
        prefix = secrets.token_hex(3)
        self._order_ids = (f"{prefix}-{number}" for number in count(1))
        self.connect()

    def connect(self, positions: dict[Place, int] | None = None) -> None:
        """Opens the producer of orders, and the reader of outcomes: at these positions, or else at the start."""
        self.lane = lanes.attached(self.sandbox.settings, self.ispb)
        # Like a real core, it keeps an order until Kafka has it, however long that takes.
        self.client = OrderClient(self.sandbox.settings, self.ispb, CLIENT_ID, timeout_ms=0)
        self._topics = {self.lane.name(topic): topic for topic in (topics.settled, topics.rejected)}
        self._reader = self.lane.reader(positions or dict.fromkeys(self.lane.places(*self._topics.values())))

    def follow_settings(self) -> None:
        """Takes up the lane's present settings, generation and format."""
        self.client.flush()
        positions = self._reader.positions
        self.__exit__()
        self.connect(positions)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with closing(self._reader):
            self.client.close()

    def order(self, transfer: Transfer, due_at: Instant | None = None, context: Context | None = None) -> str:
        """Submits an order, and returns its id."""
        order_id = next(self._order_ids)
        due_at = due_at or wall_clock()
        self.expect_order(order_id, transfer.amount_cents, due_at)
        self.client.submit(order_id, transfer, due_at, context)
        return order_id

    def expect_order(self, order_id: str, amount_cents: int, due_at: Instant) -> None:
        """Notes an order that must have an outcome, however it is submitted."""
        self.orders[order_id] = amount_cents
        self._due_at[order_id] = due_at

    def set_aside(self, *order_ids: str) -> None:
        """These are meant to wait, so neither `drain` nor the pauses count them. The audit still does."""
        for order_id in order_ids:
            self._due_at.pop(order_id, None)

    def pay(self, due_at: Instant | None = None, context: Context | None = None, **changes: Any) -> str:
        """Orders a made-up payment with these changes, and returns the order's id."""
        return self.order(Payment(**people.payment(self.random, **changes)), due_at, context)

    def instruct(self, body: str, **fields: Any) -> str:
        """Sends an instruction, and returns its id. `body` names a record of schemas/instructions.avsc."""
        instruction_id = next(self._order_ids)
        record = {"instruction_id": instruction_id, "issued_at": wall_clock(), "body": (f"cabine.{body}", fields)}
        self.client.write(topics.instructions.name, instruction_id, record)
        return instruction_id

    def notice(self, other: Traffic | None = None, /, **wanted: Any) -> Json:
        """Waits for a record that has these values, on this lane's `notices` or the other's."""
        found: list[Json] = []
        read = (other or self).read

        def look() -> list[Json]:
            self.run(0.1)
            found.extend(each for each in read("notices") if wanted.items() <= each.items())
            return found

        if not self.until(look, 30):
            raise UserError(f"no notice came with {wanted}. The last were {read('notices')[-3:]}")
        return found[0]

    def receive(self, **changes: Any) -> str:
        """Has another bank pay one of our customers, and returns the EndToEndId."""
        return self.originate([self.incoming_payment(wall_clock(), changes)])[0]

    def originate(self, transfers: list[Json]) -> list[str]:
        """Has other banks send these payments or returns, and returns their operation ids."""
        names: list[str] = self.sandbox.control("/incoming", transfers)
        self.incoming += names
        self._due_at |= {
            name: fields.get("due_at", wall_clock()) for name, fields in zip(names, transfers, strict=True)
        }
        return names

    def flow(self, outgoing: float, incoming: float, seconds: float = inf) -> None:
        """Makes so many payments a second each way, from now on."""
        self.outgoing, self.arriving = (
            Flow(rate, limit=rate * seconds, together_ms=self.together_ms) if rate else None
            for rate in (outgoing, incoming)
        )

    def until(self, condition: Callable[[], object], timeout_s: float = 60) -> bool:
        """Keeps the traffic moving until the condition holds. Returns whether it did in time."""
        deadline = time.monotonic() + timeout_s
        while not condition():
            if time.monotonic() > deadline:
                return False
            self._tick()
        return True

    @contextmanager
    def alongside(self, other: Traffic) -> Iterator[None]:
        """Moves another lane's traffic whenever this one moves."""
        self._others.append(other)
        try:
            yield
        finally:
            self._others.remove(other)

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Tells the auditor that something is down meanwhile which no payment can do without."""
        started_s = time.time()
        yield
        self._outages.append((started_s, time.time()))

    def run(self, seconds: float) -> None:
        self.until(lambda: False, seconds)

    def expect(self, condition: object, text: str) -> None:
        """Notes a problem unless the condition holds. `text` says what should have been so."""
        if not condition:
            self.problems.append(f"expected {text}")

    def wait(self, condition: Callable[[], object], text: str, timeout_s: float = 60) -> None:
        """As `until`, but running out of time is a problem."""
        self.expect(self.until(condition, timeout_s), text)

    def outcome(self, name: str, timeout_s: float = 60) -> Json:
        """Waits for the outcome of an order id, or of an incoming operation id. If none comes, its state is None."""
        self.wait(lambda: name in self.outcomes, f"an outcome for {name}", timeout_s)
        return self.outcomes.get(name, {"state": None, "operation_id": None})

    def drain(self, timeout_s: float = 90) -> None:
        """Lets a timed flow run to its end, stops an endless one, and waits for every outcome."""
        flows = [flow for flow in (self.outgoing, self.arriving) if flow and flow.limit != inf]
        self.until(lambda: all(flow.made >= flow.limit for flow in flows), inf)
        self.outgoing = self.arriving = None
        self.until(lambda: not self._due_at, timeout_s)

    def command(self, *arguments: object) -> tuple[int, str]:
        """Runs a Python module while traffic flows, and returns its exit status and output."""
        command = [sys.executable, "-P", "-m", *map(str, arguments)]
        environment = self.sandbox.environment_of(ADMIN) | {"CABINE_CONFIG": str(self.sandbox.config)}
        self.commands.append(command[4:])
        with tempfile.NamedTemporaryFile("r") as output:
            process = children.launch(command, Path(output.name), environment)
            try:
                self.until(lambda: process.poll() is not None, 600)
            finally:
                process.send_signal(signal.SIGKILL)
            return process.wait(), output.read()

    def write_off(self, names: set[str]) -> None:
        """Stops waiting for credits that the SPI rejected, and of which no record survives. They moved no money."""
        self.written_off |= names
        for name in names:
            self._due_at.pop(name, None)

    def read(self, name: str) -> list[Json]:
        """Every committed record of a public topic."""
        return list(self._records(name))

    def _records(self, name: str) -> Iterator[Json]:
        return chain(self._expired.get(name, ()), auditor.read_topic(self.lane.cluster.client(), self.ispb, name))

    def keep_for_the_audit(self) -> None:
        """Copies the audit's topics, which the caller must then have retention empty."""
        self._expired = {name: self.read(name) for name in self._expired}

    def ledger(self) -> Json:
        """The SPI's books for this lane."""
        return dict(self.sandbox.control(f"/ledger/{self.ispb}"))

    def conditions(self, ledger: Json) -> Conditions:
        lane_settings = self.sandbox.settings.lanes[self.ispb]
        return Conditions(
            doomed=ledger["doomed"],
            tokens_spent=ledger["tokens_spent"],
            refill_per_second=self.sandbox.options.switches.bucket_refill_per_second,
            delays_ms=self.sandbox.control("/core"),
            deadlines_ms={
                "core_silent": lane_settings.timing.resolved().credit_deadline_ms,
                "antifraud_unavailable": lane_settings.antifraud.deadline.ms if lane_settings.antifraud else 0,
            },
            outages=self._outages,
        )

    def finish(self, timeout_s: float = 90) -> Json:
        """Drains, then audits. The result is clean if `problems` is empty."""
        self.drain(timeout_s)
        # A doubled outcome would come after the first.
        self.run(0.5)
        ledger = self.ledger()
        forgotten = self.written_off - self.outcomes.keys()
        ledger["entries"] = [
            entry for entry in ledger["entries"] if entry["state"] != "rejected" or entry["id"] not in forgotten
        ]
        records = {name: self._records(name) for name in self._expired}
        result = asdict(auditor.audit(self.orders, ledger, **records, conditions=self.conditions(ledger)))
        result["problems"] += self.problems
        return result | {
            "longest_pause_s": self.longest_pause_ms / 1000,
            "slowest_s": max(self.latencies_ms, default=0) / 1000,
            "xsd": self.sandbox.catalog is not None,
        }

    def incoming_payment(self, due_at: Instant, changes: Json) -> Json:
        """The fields of a made-up payment from another bank, for `originate`."""
        parties = {"payer_ispb": people.OTHER_BANK, "receiver_ispb": self.ispb, "due_at": due_at}
        return people.payment(self.random, **parties | changes)

    def incoming_return(self, end_to_end_id: str, amount_cents: int) -> Json:
        """The fields of another bank's return of one of our payments, for `originate`."""
        return {
            "end_to_end_id": end_to_end_id,
            "amount_cents": amount_cents,
            "payer_ispb": people.OTHER_BANK,
            "receiver_ispb": self.ispb,
            "return_reason": "MD06",
        }

    def _tick(self) -> None:
        """Makes the payments that are due, reads the outcomes that have come, and tends the sandbox."""
        now = wall_clock()
        if self.outgoing:
            for due_at, changes in self.outgoing.due_by(now):
                self.pay(due_at, **changes)
        # The simulator is told of incoming payments ahead of time, a few hundred milliseconds' worth at once.
        if self.arriving and (due := self.arriving.due_by(now + 200)):
            due += self.arriving.due_by(now + 400)
            self.originate([self.incoming_payment(*each) for each in due])
        for name, message in self._reader.read(self._rest_s()):
            topic = self._topics[name]
            self._observe(topic.name, topic.decode(message.value() or b""))
        for other in self._others:
            other._tick()
        self.sandbox.tend()
        self.on_tick()

    def _rest_s(self) -> float:
        """How long to wait for an outcome: until the next order is due, within bounds."""
        flow = self.outgoing
        if self._others:
            due_in_ms: float = 0
        elif flow and flow.made < flow.limit:
            due_in_ms = flow.next_at - wall_clock()
        else:
            due_in_ms = inf
        return min(max(due_in_ms, 4), 20) / 1000

    def _observe(self, state: str, record: Json) -> None:
        now = wall_clock()
        name = record["order_id"] or record["operation_id"]
        self.outcomes[name] = {"state": state} | {field: record.get(field) for field in _OUTCOME_FIELDS}
        if name in self._due_at:
            # Time in which no outcome was owed is not a pause.
            owed_since = max(self.last_outcome_at, next(iter(self._due_at.values())))
            self.longest_pause_ms = max(self.longest_pause_ms, now - owed_since)
            self.latency_ms_of[name] = now - self._due_at.pop(name)
            self.latencies_ms.append(self.latency_ms_of[name])
            self.last_outcome_at = now
