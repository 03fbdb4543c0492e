"""The loss of a whole site, and the way back that docs/recovery.md gives."""

import json

from confluent_kafka import Producer

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import ReleaseOrphan
from cabine.config import lanes
from cabine.pix.transfers import Payment, Return, Transfer
from cabine.sandbox import people
from cabine.sandbox.bank.operators import Operators
from cabine.sandbox.drills import faults
from cabine.sandbox.drills.evidence import hurried
from cabine.sandbox.drills.registry import drill, flows_again
from cabine.sandbox.flow import Flow
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams.clock import wall_clock
from cabine.tools.order_files import order_file


def _options(small: bool) -> Options:
    options = hurried("10s")(small)
    options.brokers = 1
    return options


def _recover(traffic: Traffic, *arguments: object) -> Json:
    status, output = traffic.command("cabine", "recover", *arguments, "--config", traffic.sandbox.config, "--json")
    traffic.expect(status == 0, f"`cabine recover` to succeed: {output[-1000:]}")
    return dict(json.loads(output.splitlines()[-1])) if status == 0 else {}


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
    traffic.drain()
    mirror = faults.copies_of(traffic, topics.settled, topics.rejected)

    # What follows is never mirrored. The core knows its own orders, whatever became of them.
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
    faults.produce_all(Producer(traffic.lane.cluster.producer()), mirror)
    # From here the drill believes only the second site.
    traffic.outcomes.clear()
    traffic.connect()
    faults.come_back(traffic, worker)
    rebuilt = _recover(traffic, "outcomes")
    faults.come_back(traffic, link)
    traffic.until(lambda: wall_clock() > lost_at + sandbox.options.switches.limit_ms + 1000)

    file = sandbox.folder / "recent-orders.jsonl"
    file.write_text("\n".join(json.dumps(order_file.as_row(*each)) for each in sent.items()))
    gap = _recover(traffic, "statement", file)
    traffic.expect(gap.get("orders") and gap.get("credits"), "payments each way to be missing from the mirror")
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


def _release_orphans(traffic: Traffic, names: list[str]) -> None:
    def orphans() -> set[str]:
        traffic.run(0.3)
        return {each["operation_id"] for each in traffic.read("events") if each["status"] == "orphan"}

    traffic.wait(lambda: orphans() | traffic.outcomes.keys() >= set(names), "each missing credit to be an orphan")
    with Operators(traffic) as operators:
        for name in orphans():
            operators.do(ReleaseOrphan(name, "the statement has it, and the core does not"), operation_key=name)
