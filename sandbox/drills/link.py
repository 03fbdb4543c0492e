"""Faults of the link, and of ICOM."""

import signal

from cabine.pix.transfers import Return
from cabine.sandbox import rigged
from cabine.sandbox.drills.evidence import hurried
from cabine.sandbox.drills.registry import all_settle, drill, flows_again
from cabine.sandbox.simulator.switches import Switches
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Traffic


@drill()
def kill_link(traffic: Traffic, small: bool) -> None:
    """kill -9 of the link. Its streams keep their slots, and what they held is delivered again."""
    sandbox = traffic.sandbox
    [link] = sandbox.links
    for _ in range(1 if small else 3):
        traffic.wait(lambda: sandbox.counts()["streams"] <= 3, "the last dead link's streams to expire")
        before = sandbox.counts()["streams"]
        link.stop()
        link.start()
        flows_again(traffic, "the link's death")
        traffic.expect(sandbox.counts()["streams"] > before, "the dead link's streams to keep their slots")
    all_settle(traffic)


@drill(lambda small: Options(settings={"timing": {"query_backoff": "1s"}}))
def lost_201(traffic: Traffic, small: bool) -> None:
    """ICOM stores a POST and its answer is lost, so the same bytes go again. The SPI replays them, or refuses them."""
    sandbox = traffic.sandbox

    def lose(count: int) -> None:
        wanted = sandbox.counts().get("lost 201", 0) + count

        def are_lost() -> bool:
            traffic.run(0.5)
            return sandbox.counts().get("lost 201", 0) >= wanted

        traffic.wait(are_lost, f"{count} answers to be lost", 120)

    for reaction in ("replay", "refuse"):
        sandbox.switch(lose_every_nth_201=3, resent_message=reaction)
        lose(5 if small else 100)
    sandbox.switch(lose_every_nth_201=0)
    all_settle(traffic)


@drill(lambda small: Options(settings={"partitions": 2}, switches=Switches(deliver_twice=True)))
def redelivery(traffic: Traffic, small: bool) -> None:
    """Every incoming message comes twice, and twice more under a new MsgId."""
    traffic.run(3 if small else 30)
    all_settle(traffic)
    # Those repeats mostly come while the core is still being asked. These come after the outcome.
    for each in traffic.read("archive"):
        if each["direction"] == "incoming":
            traffic.sandbox.control(f"/raw/{traffic.ispb}", each["xml"])

    def answered_again() -> set[str]:
        return {each["operation_id"] for each in traffic.read("events") if each["event"] == "answer_repeated"}

    traffic.wait(lambda: answered_again() == set(traffic.incoming), "each repeat to get its first answer again")
    traffic.expect(not traffic.read("alerts"), "no alert")


@drill(lambda small: Options(switches=Switches(limit_ms=4000 if small else 40_000)))
def accept_then_timeout(traffic: Traffic, small: bool) -> None:
    """We answer ACSP, and the SPI then rejects with AB03. No customer is credited."""
    names = [traffic.receive(payer_account="TIMEOUT") for _ in range(10 if small else 200)]
    for name in names:
        outcome = traffic.outcome(name)
        traffic.expect((outcome["state"], outcome.get("code")) == ("rejected", "AB03"), f"{name} to end in AB03")
    accepted = {each["operation_id"] for each in traffic.read("events") if each["event"] == "credit_accepted"}
    traffic.expect(accepted.issuperset(names), "each to have been accepted first")


def _zombie_options(small: bool) -> Options:
    options = hurried()(small)
    options.rigged = True
    return options


@drill(_zombie_options)
def zombie_link(traffic: Traffic, small: bool) -> None:
    """A link freezes just before a POST, is replaced, and wakes long after. Nothing that was rejected settles."""
    sandbox = traffic.sandbox
    timing = sandbox.settings.lanes[traffic.ispb].timing.resolved()
    [zombie] = sandbox.links
    credit = traffic.outcome(traffic.receive())["operation_id"]
    traffic.drain()
    rigged.set_trap(sandbox.data_dir(zombie), ["ZOMBIE1", "ZOMBIE2", "ZOMBIE3"], signal.SIGSTOP)
    urgent = traffic.pay(description="ZOMBIE1")
    # The SPI would still settle a late copy of these.
    patient = [
        traffic.pay(description="ZOMBIE2", priority="PAGFRD"),
        traffic.order(Return(1, credit, description="ZOMBIE3")),
    ]
    with traffic.outage():
        traffic.wait(lambda: zombie.said(rigged.SPRUNG), "the link to freeze")
        traffic.run(max(timing.send_within_ms, timing.priority_send_within_ms) / 1000)
        sandbox.add_link(traffic.ispb)
    traffic.expect(traffic.outcome(urgent, 120).get("cause") == "not_found", "the priority payment to be rejected")

    def denials() -> int:
        traffic.run(0.2)
        return sum(each["order_id"] in patient for each in traffic.read("events") if each["event"] == "query_not_found")

    traffic.run(0 if small else 60)
    before = denials()
    traffic.wait(lambda: denials() >= before + 2, "the SPI to go on denying the other two", 120)
    traffic.expect(not traffic.outcomes.keys() & set(patient), "those two to stay open while their link may wake")
    zombie.send(signal.SIGCONT)
    states = [traffic.outcome(name)["state"] for name in patient]
    traffic.expect(states == ["settled"] * 2, f"the zombie's late POST to settle those two, not {states}")
    flows_again(traffic, "the zombie's return")
    late = {each["id"]: each["state"] for each in traffic.ledger()["entries"]}
    traffic.expect(late.get(traffic.outcome(urgent)["operation_id"]) == "rejected", "the SPI to refuse the third")
