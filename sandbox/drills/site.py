"""The loss of a whole site, and the way back that docs/recovery.md gives."""

import dataclasses
import json

from confluent_kafka import Producer
from msgspec.structs import replace

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import Approve, Cancel, ConfirmPosition, DropRestored, ReleaseOrphan, Resume, Stop
from cabine.config import lanes
from cabine.pix.transfers import Context, Payment, Return, Transfer
from cabine.sandbox import people
from cabine.sandbox.bank.operators import Operators
from cabine.sandbox.configuration import CLIENT_ID
from cabine.sandbox.drills import faults, procedures, standing
from cabine.sandbox.drills.evidence import hurried
from cabine.sandbox.drills.registry import drill, flows_again
from cabine.sandbox.flow import Flow
from cabine.sandbox.system import INDIRECT_ISPB, Options
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams import admin
from cabine.streams.clock import wall_clock
from cabine.streams.layout import LAYOUT
from cabine.streams.topic import CHANGELOG
from cabine.tools.order_files import order_file


def _options(small: bool) -> Options:
    options = hurried("10s")(small)
    options.brokers = 1
    options.settings |= standing.SETTINGS
    return options


@drill(_options)
def lose_site(traffic: Traffic, small: bool) -> Json:
    """Kafka, the worker and the link go for good, and the mirror is seconds behind. Nothing is paid twice."""
    sandbox = traffic.sandbox
    [worker] = sandbox.workers
    [link] = sandbox.links
    # The core's own record of the orders that the mirror misses.
    sent: dict[str, Transfer] = {}

    def order(transfer: Transfer) -> str:
        order_id = traffic.order(transfer)
        sent[order_id] = transfer
        return order_id

    old_credit = traffic.receive(amount_cents=500)
    traffic.order(Return(200, traffic.outcome(old_credit)["operation_id"]))
    before = standing.set_up(traffic)
    waiting = _Waiting(traffic)
    traffic.drain()
    mirror = faults.copies_of(traffic, topics.settled, topics.rejected)
    renamed = [replace(each, topic=f"first.{each.topic}") for each in faults.copies_of(traffic, LAYOUT, CHANGELOG)]

    # What follows is never mirrored. The core knows its own orders, whatever became of them.
    waiting.decide_two()
    lost_return_order = order(Return(100, old_credit))
    settled_return = traffic.outcome(lost_return_order)
    traffic.expect(settled_return["state"] == "settled", "a partial return to settle before the site is lost")
    lost_credit = traffic.receive(amount_cents=300)
    traffic.outcome(lost_credit)
    order(Return(100, lost_credit))
    traffic.arriving = Flow(20 if small else 75)
    for _ in range(40 if small else 750):
        order(Payment(**people.payment(traffic.random)))
        traffic.run(0.02 if small else 0.005)
    traffic.arriving = None
    with Operators(traffic) as operators:
        operators.do(Stop("just before the loss"))
    for child in (link, worker):
        child.stop()
    for _ in range(10):
        order(Payment(**people.payment(traffic.random)))
    traffic.__exit__()
    sandbox.kafka.__exit__()
    faults.lose_its_disk(traffic, worker)
    lost_at = wall_clock()

    sandbox.kafka.__enter__()
    lanes.create(sandbox.settings, traffic.ispb)
    admin.create(dataclasses.replace(traffic.lane, prefix=f"first.{traffic.lane.prefix}"), [LAYOUT, CHANGELOG], 1)
    # A mirror may repeat records.
    faults.produce_all(Producer(traffic.lane.cluster.producer()), [*mirror, *renamed, *renamed[-20:]])
    # From here the drill believes only the second site.
    traffic.outcomes.clear()
    traffic.connect()
    faults.come_back(traffic, worker)
    restored = procedures.cabine(traffic, "recover", "state")
    traffic.expect(restored == {"positions": 1, "accounts": 1, "orders": 4}, f"all that was set, not {restored}")
    rebuilt = procedures.cabine(traffic, "recover", "outcomes")
    traffic.expect(traffic.outcome(traffic.pay()).get("cause") == "stopped", "the lane to come back stopped")
    waiting.send_again("overdue")
    faults.come_back(traffic, link)
    traffic.until(lambda: wall_clock() > lost_at + sandbox.options.switches.limit_ms + 1000)

    file = sandbox.folder / "recent-orders.jsonl"
    file.write_text("\n".join(json.dumps(order_file.as_row(*each)) for each in sent.items()))
    gap = procedures.cabine(traffic, "recover", "statement", file)
    traffic.expect(gap.get("orders") and gap.get("credits"), "payments each way to be missing from the mirror")
    standing.expect_unchanged(traffic, before)
    waiting.expect_none_to_have_moved()
    _confirm_positions_and_resume(traffic)
    waiting.finish()
    # The worst that a core can do: every order again, as new, in another minute.
    for order_id, again in sent.items():
        traffic.client.submit(order_id, again, wall_clock() + 59_000)
    traffic.expect(traffic.outcome(lost_return_order) == settled_return, "the lost return to get its own outcome back")
    the_rest = traffic.order(Return(200, old_credit))
    traffic.expect(traffic.outcome(the_rest)["state"] == "settled", "the lost return to count once against its payment")
    one_too_many = traffic.order(Return(1, old_credit))
    _release_orphans(traffic, gap.get("credits", []))
    traffic.wait(lambda: traffic.outcomes.keys() >= sent.keys(), "an outcome for each order", 120)
    traffic.expect(traffic.outcome(one_too_many)["state"] == "rejected", "an old payment's returns to be remembered")
    past_lost_credit = traffic.order(Return(201, lost_credit))
    traffic.expect(traffic.outcome(past_lost_credit)["state"] == "rejected", "a lost credit's lost return to count")
    flows_again(traffic, "the recovery")

    # Only what settled is recovered, so a credit that timed out as the site fell gets no record.
    incoming = [entry for entry in traffic.ledger()["entries"] if entry["direction"] == "incoming"]
    timed_out = {entry["id"] for entry in incoming if entry["state"] == "rejected"}
    traffic.write_off(timed_out - traffic.outcomes.keys())
    return {
        "mirrored": rebuilt.get("operations"),
        "orders_found": gap.get("orders"),
        "credits_found": len(gap.get("credits", [])),
        "rejections_forgotten": len(traffic.written_off),
    }


class _Waiting:
    """Held and scheduled orders, each named for its fate. The core's export of recent orders has none of them."""

    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        held = Context(user="racer")
        # It falls due while the site is being recovered.
        contexts = dict.fromkeys(("released", "cancelled", "held"), held) | {
            "overdue": Context(send_at=wall_clock() + 20_000)
        }
        self._orders = {}
        for fate, context in contexts.items():
            payment = Payment(**people.payment(traffic.random, priority="PAGAGD" if context.send_at else "PAGPRI"))
            order_id = traffic.order(payment, context=context)
            traffic.set_aside(order_id)
            self._orders[fate] = order_id, payment, context
        with Operators(traffic) as operators:
            self._holds = operators.holds(len(contexts))
        by_order = {each["order_id"]: each["operation_id"] for each in traffic.read("events")}
        self._ids = {fate: by_order[order_id] for fate, (order_id, _, _) in self._orders.items()}

    def decide_two(self) -> None:
        with Operators(self._traffic) as operators:
            for action in (Approve(self._ids["released"]), Cancel(self._ids["cancelled"])):
                operators.do(action, operation_key=self._holds[action.operation_id])
        self._expect("released", "settled")

    def send_again(self, fate: str) -> None:
        order_id, payment, context = self._orders[fate]
        self._traffic.client.submit(order_id, payment, wall_clock(), context)

    def expect_none_to_have_moved(self) -> None:
        self._expect("released", "settled")
        self._traffic.until(lambda: wall_clock() > (self._orders["overdue"][2].send_at or 0) + 1000)
        with Operators(self._traffic) as operators:
            views = operators.views("restored")
        found = {fate: views[name]["waits_for"] for fate, name in self._ids.items() if name in views}
        expected = {"cancelled": "core", "held": "core", "overdue": "resume"}
        self._traffic.expect(found == expected, f"the restored orders to wait, not {found}")

    def finish(self) -> None:
        self.send_again("held")
        with Operators(self._traffic) as operators:
            operators.do(DropRestored(CLIENT_ID, self._orders["cancelled"][0], "the core has it as cancelled"))
            name = self._ids["held"]
            self._traffic.wait(lambda: name in operators.views("hold"), "the held order to be held again")
            operators.do(Approve(name), operation_key=self._holds[name])
        for fate, state in (("held", "settled"), ("overdue", "settled"), ("cancelled", "rejected")):
            self._expect(fate, state)

    def _expect(self, fate: str, state: str) -> None:
        outcome = self._traffic.outcome(self._orders[fate][0])
        found = outcome["state"], outcome["operation_id"]
        self._traffic.expect(
            found == (state, self._ids[fate]), f"the {fate} order to be {state}, under its id: {outcome}"
        )


def _confirm_positions_and_resume(traffic: Traffic) -> None:
    with Operators(traffic) as operators:
        traffic.expect(operators.do(Resume("too soon"))["state"] == "refused", "no resume before the positions")
        operators.do(ConfirmPosition(INDIRECT_ISPB))
        traffic.expect(operators.do(Resume("all is checked"))["state"] == "done", "the lane to resume")


def _release_orphans(traffic: Traffic, names: list[str]) -> None:
    def orphans() -> set[str]:
        traffic.run(0.3)
        return {each["operation_id"] for each in traffic.read("events") if each["status"] == "orphan"}

    traffic.wait(lambda: orphans() | traffic.outcomes.keys() >= set(names), "each missing credit to be an orphan")
    with Operators(traffic) as operators:
        for name in orphans():
            operators.do(ReleaseOrphan(name, "the statement has it, and the core does not"), operation_key=name)
