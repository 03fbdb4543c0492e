"""The upgrade from the last release, by the steps in docs/upgrading.md."""

from cabine.agents.contracts.actions import Approve, Ask
from cabine.pix.time import SECOND
from cabine.pix.transfers import Context
from cabine.sandbox.bank.operators import Operators
from cabine.sandbox.drills import procedures, standing
from cabine.sandbox.drills.registry import all_settle, drill, flows_again
from cabine.sandbox.servers.children import Child
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams.clock import wall_clock
from cabine.streams.parking import PARKED

# That release has no default for these.
_COLUMNS = {"id_column": "idFimAFim", "amount_column": "valor", "side_column": "creditoOuDebito"}
_STATEMENT = _COLUMNS | {"credit": "CRDT", "debit": "DBIT"}


def _options(small: bool) -> Options:
    settings = standing.SETTINGS | {"partitions": 2, "seal": {"roles": None}, "conta_pi": {"statement": _STATEMENT}}
    return Options(workers=2, links=1 if small else 2, separate_edges=True, api=True, released=True, settings=settings)


@drill(_options)
def upgrade(traffic: Traffic, small: bool) -> Json:
    """The last release becomes this one a process at a time, goes back, and is switched. Nothing is rejected."""
    sandbox = traffic.sandbox
    before = standing.set_up(traffic)
    held = [traffic.pay(context=Context(user="racer")) for _ in range(5)]
    unanswered = [traffic.pay(receiver_account="LOSTANSWER") for _ in range(5)]
    # Some fall due at each stage of the upgrade.
    dates = [wall_clock() + number * (10 if small else 20) * SECOND for number in range(1, 9)]
    scheduled = [traffic.pay(context=Context(send_at=at), priority="PAGAGD") for at in dates]
    traffic.set_aside(*held, *unanswered, *scheduled)

    procedures.cabine(traffic, "topics")
    # As the chart would, in no helpful order.
    for child in (*sandbox.links, sandbox.workers[0], sandbox.api, *sandbox.edges, *sandbox.workers[1:]):
        _replace(traffic, child, released=False)
    going_back = [sandbox.workers[0], sandbox.api] if small else procedures.running(traffic)
    for child in going_back:
        _replace(traffic, child, released=True)
    status, output = traffic.command("cabine", "lanes", "switch-format", traffic.ispb)
    traffic.expect(status == 2 and "upgrade these first" in output, f"no switch while the old release runs: {output}")
    standing.expect_unchanged(traffic, before)
    traffic.expect(sandbox.api.starts == 3, f"the old API to read all that the new wrote: {sandbox.api.last_words()}")
    _replace(traffic, going_back[0], released=False)
    for child in going_back[1:]:
        if child is not sandbox.api:
            _replace(traffic, child, released=False)

    # The switch cannot see an API, so one of the old release must stop by itself.
    sandbox.api.wanted = False
    procedures.cabine(traffic, "lanes", "switch-format", traffic.ispb)
    _expect_to_stop(traffic, sandbox.api)
    flows_again(traffic, "the switch")
    sandbox.run_release(sandbox.api, released=False)
    late = sandbox.add_worker(traffic.ispb)
    late.wanted = False
    _expect_to_stop(traffic, late)
    if small:
        traffic.drain()
    else:
        sandbox.api.start()
    procedures.rotate_seal_key(traffic)
    findings = procedures.cabine(traffic, "doctor").get("findings", ())
    traffic.expect({each["state"] for each in findings} == {"ok"}, f"`doctor` to find nothing, not {findings}")

    standing.expect_unchanged(traffic, before)
    _finish_what_waited(traffic, held, unanswered)
    traffic.wait(lambda: traffic.outcomes.keys() >= {*held, *unanswered, *scheduled}, "an outcome for each", 180)
    all_settle(traffic)
    parked = [traffic.lane.open(PARKED, record) for _, record in traffic.lane.history(PARKED) if record.value]
    traffic.expect(not parked, f"nothing to be parked, not {[(each.topic, each.cause, each.text) for each in parked]}")
    return {"commands": traffic.commands}


def _replace(traffic: Traffic, child: Child, *, released: bool) -> None:
    traffic.sandbox.run_release(child, released=released)
    procedures.restart(traffic, [child])
    flows_again(traffic, f"replacing {child.name}")


def _expect_to_stop(traffic: Traffic, child: Child) -> None:
    traffic.wait(lambda: not child.alive, f"the old {child.name} to stop")
    traffic.expect(child.said("holds data of format 2"), f"the old {child.name} to say why: {child.last_words()}")


def _finish_what_waited(traffic: Traffic, held: list[str], unanswered: list[str]) -> None:
    operation_ids = {each["order_id"]: each["operation_id"] for each in traffic.read("events")}
    with Operators(traffic) as operators:
        holds = operators.holds(len(held))
        for name in (operation_ids[order_id] for order_id in held):
            operators.do(Approve(name), operation_key=holds[name])
        for order_id in unanswered:
            operators.do(Ask(operation_ids[order_id]))
