"""A lane's real stages with no Kafka and no disk, on a clock that the test moves."""

from collections import defaultdict, deque
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from random import Random

from msgspec import to_builtins
from sortedcontainers import SortedDict

from cabine.agents.app import build
from cabine.agents.base.setup import Setup
from cabine.agents.contracts import topics, writers
from cabine.agents.contracts.actions import ROLES, Command, Confirm
from cabine.agents.contracts.records import Arrived, LinkReport
from cabine.pix import ids
from cabine.pix.controls import Controls, Regulatory
from cabine.pix.facts import SendReported
from cabine.pix.policy import Policy, Timing, Validator
from cabine.pix.time import from_datetime
from cabine.pix.transfers import Payment
from cabine.sandbox import people
from cabine.sandbox.authority import Authority
from cabine.schemas import contract, orders
from cabine.spi import envelope
from cabine.spi.messages import admi002, camt054, pacs002, pacs004, pacs008
from cabine.spi.signature import Signer, Trust, certificate_id
from cabine.streams import packs
from cabine.streams.app import App
from cabine.streams.cluster import Cluster
from cabine.streams.lane import Lane, partition_of
from cabine.streams.parking import PARKED
from cabine.streams.rows import NEVER
from cabine.streams.seal import Seals
from cabine.streams.state import POSITIONS
from cabine.streams.topic import Kind, Record
from tests.watched import WatchedProcessor, WatchedState

ISPB, INDIRECT = "99999010", "99999011"
KEY = b"k" * 32
NO_SUCH_ENTRY = "Não existe lançamento com o identificador da operação solicitado"
NO_CONTROLS = Controls(regulatory=Regulatory(enabled=False))
# A whole hour, soon enough for the certificates to be valid.
START = from_datetime(datetime.now(UTC).replace(minute=0, second=0, microsecond=0))


@cache
def issued(name):
    """Short keys, since these tests sign by the hundred thousand."""
    return _authority().issue(name, days=3650)


@cache
def _authority():
    return Authority(key_bits=1024)


class MemoryDisk(SortedDict):
    def scan(self, start, end):
        return ((key, self[key]) for key in self.irange(start, end, inclusive=(True, False)))


class MemoryKafka:
    """Topics and partitions in memory, and the transaction that a worker would commit to them."""

    def __init__(self, partitions, seed, start):
        self.now, self.random = start, Random(seed)
        self.lane = Lane(
            f"pix.{ISPB}", Cluster("127.0.0.1:1"), Seals({"1": KEY}, "1"), partitions, may_write=writers.may_write
        )
        self.disks = [MemoryDisk() for _ in range(partitions)]
        self.queues = defaultdict(deque)
        self.log = defaultdict(list)
        self._sequences = [0] * partitions
        self._topics = {self.lane.name(topic): topic for topic in topics.ALL}
        self.processor = WatchedProcessor(self.lane, lambda: self.now, self.random.randbytes)
        self.restart()

    def restart(self):
        """Forgets the open transaction, and all else that is not on disk."""
        self.processor.outputs.clear()
        self.processor.own(
            {number: WatchedState(disk, self._sequences[number]) for number, disk in enumerate(self.disks)}
        )
        # As if each partition had a worker of its own, so that every hop between two goes through a queue.
        self.processor.neighbours = ()

    def write(self, output):
        topic = self._topics[output.topic]
        record = Record(output.partition, len(self.log[topic]), output.key, output.value, output.headers)
        self.log[topic].append(record)
        if topic.kind in (Kind.STAGE, Kind.OUTSIDE):
            self.queues[topic, output.partition].append(record)

    def publish(self, topic, key, value):
        self.write(self.lane.output(topic, key, value))

    def transact(self, counts, abort=False):
        """Handles so many records of each queue."""
        processor = self.processor
        batch = {place: [self.queues[place][index] for index in range(count)] for place, count in counts.items()}
        while batch:
            for (topic, partition), items in batch.items():
                processor.run(topic, partition, items)
            batch = processor.handed_over()
        if abort:
            self.restart()
            return
        for place, count in counts.items():
            for _ in range(count):
                self.queues[place].popleft()
        while processor.touched:
            partition = processor.touched.pop()
            state = processor.states[partition]
            rows = state.finish()
            self._sequences[partition] = state.sequence = state.sequence + len(rows)
            for key, value in (rows | packs.index_changes(rows, state.disk.get)).items():
                if value is None:
                    state.disk.pop(key, None)
                else:
                    state.disk[key] = value
        self.flush()

    def flush(self):
        for output in self.processor.outputs:
            self.write(output)
        self.processor.outputs.clear()

    def waiting(self):
        return {place: len(queue) for place, queue in self.queues.items() if queue}

    def settle(self):
        """Works until there is nothing to do, and returns when there next will be."""
        while True:
            again_at = self.processor.tick()
            self.flush()
            if not self.waiting():
                return again_at
            self.transact(self.waiting())

    def advance(self, duration_ms):
        end = self.now + duration_ms
        while (due_at := self.settle()) <= end and due_at != NEVER:
            self.now = due_at
        self.now = end
        self.settle()

    def rows(self):
        return [key for disk in self.disks for key in disk if key != POSITIONS]


class MemoryLane(MemoryKafka):
    def __init__(
        self, partitions=1, seed=0, checks_credits=False, start=START, policy=None, setup=None, controls=None, **timing
    ):
        super().__init__(partitions, seed, start)
        validators = (Validator("core"),) * checks_credits
        self.policy = replace(Policy(ISPB, frozenset({INDIRECT}), Timing(**timing), {}, validators), **policy or {})
        keys = {("core", "1"): KEY, ("core", "2"): KEY[::-1] + b"2", ("other", "1"): KEY + b"other"}
        trust, certificate = Trust([issued("SPI").certificate]), certificate_id(issued(ISPB).certificate)
        self.setup = replace(
            Setup(
                self.policy, keys, trust, None, lambda: certificate, {}, (NO_SUCH_ENTRY,), 50, controls or NO_CONTROLS
            ),
            **setup or {},
        )
        self.tables = build(App(self.processor), self.setup)
        self.spi_signer = Signer(*issued("SPI"))

    # What the lane has written.

    def read(self, name, **wanted):
        records = (contract(name).decode(record.value) for record in self.log[topics.BY_NAME[name]])
        return [record for record in records if wanted.items() <= record.items()]

    def row(self, table, key):
        """A row of the table of that attribute's name, from the key's own partition."""
        self.processor.state = self.processor.states[partition_of(key.encode(), self.lane.partitions)]
        return getattr(self.tables, table).find(key)

    def opened(self, topic):
        return [self.lane.open(topic, record) for record in self.log[topic]]

    def sent(self, name):
        """Each message of that type in the outboxes."""
        messages = [message for outbox in topics.ALL_OUTBOXES for message in self.opened(outbox)]
        return [message for message in messages if message.unsigned.definition.startswith(name)]

    def bodies(self, name):
        signer = Signer(*issued(ISPB))
        return [envelope.read(signer.sign(message.unsigned)).body() for message in self.sent(name)]

    def answers(self):
        return [(status.status, status.code) for body in self.bodies("pacs.002") for status in body.transactions]

    def parked(self):
        latest = {record.key: record for record in self.log[PARKED]}
        return [self.lane.open(PARKED, record) for record in latest.values() if record.value]

    def causes(self):
        return [parked.cause for parked in self.parked()]

    def outcomes(self, **wanted):
        return [(name, each.get("code")) for name in ("settled", "rejected") for each in self.read(name, **wanted)]

    def alerts(self):
        return [alert["kind"] for alert in self.read("alerts")]

    def history(self, operation_id):
        return [event["event"] for event in self.read("events", operation_id=operation_id)]

    # The core.

    def payment(self, **changes):
        return Payment(**people.payment(self.random, **changes))

    def submit(
        self, order_id, transfer, issued_at=None, client="core", key_id="1", lane=ISPB, sign_as=None, context=None
    ):
        value = orders.encode(orders.Order(lane, client, order_id, issued_at or self.now, transfer, context))
        signer = sign_as or client
        headers = orders.sign(value, signer, key_id, self.setup.client_keys.get((signer, key_id), b"wrong"))
        self.put_on_orders(value, headers)

    def put_on_orders(self, value, headers):
        partition = self.random.randrange(self.lane.partitions)
        record = Record(partition, len(self.log[topics.orders]), b"", value, headers)
        self.log[topics.orders].append(record)
        self.queues[topics.orders, partition].append(record)

    def order(self, order_id, transfer=None, **options):
        """Submits and handles an order. Returns its operation's id, if it has one."""
        self.submit(order_id, transfer or self.payment(), **options)
        self.settle()
        return next((event["operation_id"] for event in self.read("events", order_id=order_id)), None)

    # The operators.

    def give(self, action, actor="first", roles=ROLES, **attached):
        command_id = self.random.randbytes(10).hex()
        command = Command(command_id, action.name, to_builtins(action), actor, list(roles), self.now, **attached)
        self.last_command = self.lane.output(topics.commands, command_id, command)
        self.write(self.last_command)
        return command_id

    def command(self, *arguments, **attached):
        """What the lane says of it, or None if it has not said yet."""
        command_id = self.give(*arguments, **attached)
        self.settle()
        return self.views("command").get(command_id)

    def by_two(self, action, **attached):
        """The result of confirming it, or the refusal to let it be proposed."""
        result = self.command(action, **attached)
        return self.command(Confirm(result["proposal_id"]), "second") if result["state"] == "proposed" else result

    def views(self, kind):
        latest = {record.key.decode(): record for record in self.log[topics.views]}
        found = ((key.partition("/"), record) for key, record in latest.items() if record.value)
        return {name: self.lane.open(topics.views, record) for (each, _, name), record in found if each == kind}

    # The link.

    def report(self, message, result="posted", resource_id="resource", taker="link"):
        resource_id = resource_id if result == "posted" else None
        report = SendReported(result, message.message_id, message.role, taker, self.now, resource_id)
        self.publish(topics.inbox, message.message_id, LinkReport(report, message.operation_keys))
        self.settle()

    def deliver(self, data, key=None):
        resource_id = self.random.randbytes(16).hex()
        self.publish(topics.inbox, key or resource_id, Arrived(data, resource_id, self.now))

    # The SPI.

    def mint(self, prefix, ispb=people.OTHER_BANK):
        return ids.mint_operation_id(prefix, ispb, self.now, self.random.randbytes(11))

    def from_spi(self, kind, compose, recipient=ISPB):
        message_id = self.mint("M", ids.SPI_ISPB)
        body = compose(message_id, self.now)
        unsigned = envelope.write(kind, kind.versions[-1], body, ids.SPI_ISPB, recipient, message_id, self.now)
        data = self.spi_signer.sign(unsigned)
        self.deliver(data)
        self.settle()
        return data

    def incoming(self, **changes):
        ours = {"payer_ispb": people.OTHER_BANK, "receiver_ispb": ISPB, "accepted_at": self.now}
        return self.payment(**ours | {"end_to_end_id": self.mint("E")} | changes)

    def receive(self, transfer):
        if isinstance(transfer, Payment):
            return self.from_spi(pacs008.TYPE, lambda *head: pacs008.Payments(*head, transfer.priority, [transfer]))
        return self.from_spi(pacs004.TYPE, lambda *head: pacs004.Returns(*head, [transfer]))

    def status(self, operation_id, word, code=None, payment=None):
        settled = (self.now, "2027-01-04") if word in ("ACSC", "ACCC") else ()
        status = pacs002.Status(operation_id, payment or operation_id, word, [pacs002.Reason(code)], *settled)
        return self.from_spi(pacs002.TYPE, lambda *head: pacs002.Statuses(*head, [status]))

    def entry(self, end_to_end_id, amount_cents, side, status, **changes):
        """A camt.054, in answer to the latest query if there is one."""
        queries = self.sent("camt.060")
        fields = {
            "query_id": queries[-1].message_id if queries else self.mint("M", ISPB),
            "owner_ispb": ISPB,
            "domain": "PMNT",
            "family": "IRCT",
            "subfamily": "DMCT",
            "source": "PACS.008",
            "payer_ispb": people.OTHER_BANK,
        }
        if status == "BOOK":
            fields |= {"settled_at": self.now, "accounting_date": "2027-01-05"}
        line = camt054.Entry(
            end_to_end_id=end_to_end_id, amount_cents=amount_cents, side=side, status=status, **fields | changes
        )
        return self.from_spi(camt054.TYPE, lambda *head: camt054.Entries(*head, [line]))

    def refuse(self, reference, description="Assinatura não confere com digests ou certificado"):
        return self.from_spi(admi002.TYPE, lambda *head: admi002.Refusal(reference, "Erro", description=description))

    def no_such_entry(self, wording=NO_SUCH_ENTRY):
        return self.refuse(self.sent("camt.060")[-1].message_id, wording)

    # Whole stories.

    def paid(self, order_id="paid", **changes):
        end_to_end_id = self.order(order_id, self.payment(**changes))
        self.status(end_to_end_id, "ACSC")
        return end_to_end_id

    def credited(self, **changes):
        payment = self.incoming(**changes)
        self.receive(payment)
        self.status(payment.end_to_end_id, "ACCC")
        return payment.end_to_end_id
