"""One seeded history: the real stages and the simulator's clearing, with a faulty world between them.

    world.py      the lane, the agenda, and the faults
    core.py       the bank's orders, and what other banks send it
    operators.py  the people who change the controls and work the queues
    link.py       the way to the SPI and back
    model.py      what the limits and controls must do

This file is the worker, which aborts, replays and stalls; and the verdict, once the faults have stopped.
"""

from collections import Counter
from random import Random

from cabine.agents.contracts import topics
from cabine.pix.time import DAY, SECOND
from cabine.pix.transfers import Return
from cabine.sandbox import auditor
from cabine.schemas import contract
from cabine.streams.parking import PARKED
from cabine.streams.rows import NEVER
from cabine.streams.topic import Kind
from tests.harness import INDIRECT, ISPB
from tests.simulation.core import Core
from tests.simulation.link import Link
from tests.simulation.model import Model, local
from tests.simulation.operators import UNKNOWN, Operators
from tests.simulation.world import World

JOURNALLED = ("events", "settled", "rejected", "audit", "alerts", "positions")
STORY_FIELDS = {
    "events": ("order_id", "operation_id", "event", "status", "detail"),
    "rejected": ("order_id", "cause", "detail"),
    "audit": ("actor", "action", "result", "detail"),
    "alerts": ("kind", "subject", "text"),
    "positions": ("kind", "reference", "amount_cents", "balance_cents"),
}
# The cause under which each feature parks records.
PARKS_AS = {"missing key": "unauthenticated", "failing stage": "error", "other cabine": "matches_orphan"}
# A record of these may be a verdict, a give-back or a copy of the controls: while it is parked the lane is behind.
# This slack is the lane's choice, and not inherent: it obeys a redriven verdict without judging the order again.
GATE_STAGES = ("operations", "limits", "treasury")
# An account's row is kept for ever too, if its customer has chosen a limit.
KEPT_FOR_EVER = (b"state:", b"outflow:", b"participant:", b"position:")


class History:
    def __init__(self, seed):
        self.world = World(seed)
        self.lane = self.world.lane
        self._rebalances = Random(seed)
        self.link = Link(self.world)
        self.core = Core(self.world, self.link.spi)
        self.operators = Operators(self.world, self.core)
        self.model = Model(self.world.first_controls, INDIRECT, self.lane.lane.partitions)

    def run(self):
        """Returns what went wrong."""
        world, lane, spi = self.world, self.lane, self.link.spi
        horizon = lane.now + 5 * DAY
        while lane.now < horizon:
            spi.advance(lane.now)
            world.do_what_is_due()
            tick_at = lane.processor.tick()
            lane.flush()
            if busy := bool(lane.waiting()):
                self._work()
            self.link.collect_mail()
            if busy and not world.fault(0.1):
                continue
            # Time passes, even over waiting records if the worker has stalled.
            until = lane.now + 50 * SECOND if busy else horizon
            lane.now = max(lane.now, min(tick_at, spi.next_due_at or NEVER, world.next_due_at, until))
        problems = [*self._audit(), *self._judge(), *self._queue_problems()]
        return problems or list(self._retention_problems())

    def story(self):
        """What was set up, done and published, for whoever must understand a failure."""
        world = self.world
        lines = list(world.trace)
        for kind, record in world.journal:
            if kind == "transaction":
                at = record
            elif kind in STORY_FIELDS:
                lines.append((at, f"{kind}: " + " ".join(str(record[name]) for name in STORY_FIELDS[kind])))
        lines.sort(key=lambda line: line[0])
        setting = [sorted(world.features), world.first_controls, self.link.switches, *self._journalled("order")]
        return "\n".join([*map(str, setting), *(f"{local(at):%d %H:%M:%S} {text}" for at, text in lines)])

    # The worker.

    def _work(self):
        """One transaction, over any part of what is waiting. It may abort, and its input may come again later."""
        world, lane, random = self.world, self.lane, self.world.random
        waiting = lane.waiting()
        places = random.sample(list(waiting), random.randint(1, len(waiting)))
        counts = {place: random.randint(1, waiting[place]) for place in places}
        for topic, partition in counts:
            if topic.kind is Kind.STAGE and world.fault(0.2):
                world.later(world.delay(), self.replay, topic, lane.queues[topic, partition][0])
        # Rebalances change which partitions a record reaches in memory, and so let it overtake one in a queue.
        partitions = range(lane.lane.partitions)
        lane.processor.neighbours = self._rebalances.sample(partitions, self._rebalances.randint(0, len(partitions)))
        world.journal.append(("transaction", lane.now))
        lane.transact(counts, abort=world.fault(0.3))
        while lane.unseen:
            self._show(*lane.unseen.popleft())
        parked = self.operators.parked.values()
        if not lane.waiting() and not any(each.cause == "error" and each.topic in GATE_STAGES for each in parked):
            world.journal.append(("caught_up", None))

    def replay(self, topic, record):
        self.lane.queues[topic, record.partition].append(record)

    def _show(self, topic, record):
        """Gives a record that the lane has committed to whoever reads its topic."""
        world, key, open_record = self.world, record.key.decode(), self.lane.lane.open
        if topic.name in JOURNALLED:
            value = contract(topic.name).decode(record.value)
            world.journal.append((topic.name, value))
            if topic is topics.alerts and value["kind"] == "lane_stopped":
                self.operators.see_stop()
            elif topic is topics.alerts and value["kind"] == "orphan":
                self.core.see_orphan(value["subject"])
        elif topic is PARKED:
            parked = record.value and open_record(topic, record)
            if parked:
                world.journal.append(("parked", {"id": key, "cause": parked.cause, "text": parked.text}))
            self.operators.see_parked(key, parked)
        elif topic is topics.views and record.value:
            kind, _, name = key.partition("/")
            if kind == "hold":
                self.operators.see_hold(name, open_record(topic, record))
            elif kind == "proposal":
                self.operators.see_proposal(name, open_record(topic, record))
        elif topic is topics.credit_checks:
            world.later(world.delay(), self.core.check_credit, key)
        elif topic is topics.fraud_checks:
            world.later(world.delay(), self.core.screen, key)
        elif topic is topics.lane_state:
            self.link.lane_state = open_record(topic, record)
        elif topic in topics.ALL_OUTBOXES:
            self.link.see_message(topic, open_record(topic, record))

    # The verdict.

    def _journalled(self, wanted):
        return [record for kind, record in self.world.journal if kind == wanted]

    def _audit(self):
        """One outcome for each operation, and the same as the SPI's."""
        ledger = self.link.spi.ledger
        statement = ledger.statement(ISPB)
        # A payment whose every delivery was dropped timed out at the SPI without our ever hearing of it.
        statement["entries"] = [
            entry
            for entry in statement["entries"]
            if entry["direction"] == "outgoing" or entry["id"] in self.link.delivered
        ]
        settled = [contract("settled").decode_rich(record.value) for record in self.lane.log[topics.settled]]
        rejected, events = self._journalled("rejected"), self._journalled("events")
        yield from auditor.audit(self.core.orders, statement, settled, rejected, events).problems

        paid = {name: entry.transfer for name, entry in ledger.entries.items() if entry.state == "settled"}
        returned = Counter()
        for transfer in paid.values():
            if isinstance(transfer, Return):
                returned[transfer.end_to_end_id] += transfer.amount_cents
        for name, cents in returned.items():
            if name not in paid or cents > paid[name].amount_cents:
                yield f"{cents} centavos were returned of {name}, which is more than it paid"

    def _judge(self):
        for kind, record in self.world.journal:
            self.model.read(kind, record)
        paid = [entry.transfer for entry in self.link.spi.ledger.entries.values() if entry.state == "settled"]
        received_cents = sum(each.amount_cents for each in paid if each.receiver_ispb == INDIRECT)
        sent_cents = sum(each.amount_cents for each in paid if each.payer_ispb == INDIRECT)
        return self.model.finish(received_cents - sent_cents)

    def _queue_problems(self):
        for alert in self._journalled("alerts"):
            if alert["kind"] in ("reconciliation_break", "orphan") and alert["subject"] not in self.core.paid_elsewhere:
                yield f"an alert: {alert['kind']}: {alert['text']}"
        expected = UNKNOWN | {cause for feature, cause in PARKS_AS.items() if feature in self.world.features}
        for parked in self._journalled("parked"):
            is_real_error = parked["cause"] == "error" and not parked["text"].startswith("RuntimeError in failing")
            if parked["cause"] not in expected or is_real_error:
                yield f"parked as {parked['cause']}: {parked['text']}"
        for parked in self.lane.parked():
            yield f"operators cannot empty the parked list: {parked.cause}: {parked.text}"
        for kind in ("hold", "proposal", "break"):
            for name in self.lane.views(kind):
                yield f"{name} stays on the {kind} list"

    def _retention_problems(self):
        self.lane.advance(101 * DAY)
        rows = [key for key in self.lane.rows() if not key.startswith(KEPT_FOR_EVER)]
        if self.model.reached["set-customer-limit done"]:
            rows.remove(next(key for key in rows if key.startswith(b"account:")))
        for key in rows:
            yield f"the row {key} outlives its retention"
