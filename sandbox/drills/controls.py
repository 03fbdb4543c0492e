"""Attempts on the lane's controls."""

from cabine.agents.contracts.actions import Approve, Cancel, Refuse, RemainingLimits, Resume
from cabine.pix import brasilia, documents
from cabine.pix.transfers import Context
from cabine.sandbox.bank.operators import Operators
from cabine.sandbox.drills.faults import terminate
from cabine.sandbox.drills.registry import all_settle, count_causes, drill, flows_again
from cabine.sandbox.drills.worker import kill_at
from cabine.sandbox.simulator.switches import Switches
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams.clock import wall_clock
from cabine.tools import lane_admin

ACCOUNT: Json = {"payer_document": documents.with_check_digits("999999991"), "payer_account": "77"}
_LIMIT_CENTS = 500_00


def rule_for_racer(**fields: object) -> Json:
    """Settings with an alçada rule for the user `racer`. Its day began twelve hours ago, so no drill straddles two."""
    start = f"{(brasilia.local(wall_clock()).hour + 12) % 24:02d}:00"
    return {"controls": {"rules": [{"name": "race", "user": "racer", "start": start, "end": start} | fields]}}


def left_for_racer(operators: Operators) -> int | None:
    """The centavos that the racer's rule still allows ACCOUNT today."""
    result = operators.do(RemainingLimits(payer_branch="1", **ACCOUNT))
    remaining_cents: dict[str, int] = result.get("remaining_cents", {})
    return remaining_cents.get("rule race")


@drill(
    lambda small: Options(workers=2, settings={"partitions": 4} | rule_for_racer(daily_cents=_LIMIT_CENTS), rigged=True)
)
def limit_race(traffic: Traffic, small: bool) -> Json:
    """1,000 orders at once from one account, on two workers, one of them killed. The limit is spent to the centavo."""
    names = []
    for number in range(1000):
        spelling: Json = ACCOUNT | {
            "payer_account": "0" * (number % 5) + "77",
            "payer_branch": "0" * (number % 4) + "1",
        }
        names.append(traffic.pay(context=Context(user="racer"), amount_cents=100, **spelling))
    victim = traffic.sandbox.workers[0]
    kill_at(traffic, victim, "offsets_sent")
    victim.start()
    causes = count_causes(traffic, names)
    traffic.expect(causes == {"settled": 500, "rule": 500}, f"500 to settle and 500 to be refused, not {dict(causes)}")
    with Operators(traffic) as operators:
        left = left_for_racer(operators)
    traffic.expect(left == 0, f"nothing to be left, not {left}")
    return {"limit_cents": _LIMIT_CENTS, "spent_cents": causes["settled"] * 100}


@drill(lambda small: Options(antifraud={}))
def antifraud_down(traffic: Traffic, small: bool) -> None:
    """The antifraud service is slow, then down. Nothing leaves without its approval, and Pix still come in."""
    slow = traffic.pay(receiver_account="SLOW")
    fraud = traffic.pay(receiver_account="FRAUD")
    traffic.expect(traffic.outcome(traffic.pay())["state"] == "settled", "a payment to settle")
    traffic.expect(slow not in traffic.outcomes, "it to overtake the slow one")
    causes = count_causes(traffic, [slow, fraud])
    traffic.expect(causes == {"antifraud_unavailable": 1, "antifraud": 1}, "both to be refused")
    with traffic.outage():
        traffic.sandbox.control("/core", {"antifraud_down": True})
        traffic.run(2 if small else 20)
        during = [traffic.pay() for _ in range(20)]
        traffic.expect(count_causes(traffic, during) == {"antifraud_unavailable": 20}, "it to fail closed")
        traffic.expect(traffic.outcome(traffic.receive())["state"] == "settled", "a Pix to come in meanwhile")
        traffic.sandbox.control("/core", {"antifraud_down": False})
        traffic.wait(lambda: traffic.outcome(traffic.pay())["state"] == "settled", "the circuit to close again")
    traffic.drain()
    exchanges = [each for each in traffic.read("audit") if each["action"] == "antifraud"]
    approved = {each["subject"] for each in exchanges if each["result"] == "approved"}
    sent = {entry["id"] for entry in traffic.ledger()["entries"] if entry["direction"] == "outgoing"}
    traffic.expect(sent <= approved, "`audit` to have an approval for all that reached the SPI")
    traffic.expect(any("the circuit is open" in each["detail"] for each in exchanges), "the circuit to open")


def _expect_one_decision(traffic: Traffic, outcome: Json, done: list[tuple[str, str]]) -> None:
    """Checks a held order's outcome against the action and actor of each command that took effect on it."""
    approvers = [actor for action, actor in done if action == "approve"]
    causes = {"refuse": "not_approved", "cancel": "cancelled"}
    decisions = [causes[action] for action, _ in done if action in causes]
    if len(approvers) == 2:
        decisions.append("settled")
    traffic.expect(decisions == [outcome["cause"] or outcome["state"]], f"one decision, not {done}")
    traffic.expect(len(approvers) == len(set(approvers) - {"racer"}) <= 2, f"different approvers, not {done}")


@drill(lambda small: Options(workers=2, settings={"partitions": 4} | rule_for_racer(maximum_cents=0, approvals=2)))
def approval_race(traffic: Traffic, small: bool) -> Json:
    """Approvals, a refusal and a cancellation of each held order come at once. Each race is decided once."""
    names = [traffic.pay(context=Context(user="racer")) for _ in range(30 if small else 300)]
    with Operators(traffic) as operators:
        given = {}
        for name, key in operators.holds(len(names)).items():
            approvals = [(Approve(name), actor) for actor in ("racer", "first", "first", "second", "third")]
            race = traffic.random.sample([*approvals, (Refuse(name, "no"), "fourth"), (Cancel(name), "fifth")], 7)
            given[name] = [
                (action.name, actor, operators.give(action, actor, operation_key=key)) for action, actor in race
            ]
        for outcome in map(traffic.outcome, names):
            done = [
                (action, actor)
                for action, actor, command_id in given[outcome["operation_id"]]
                if operators.result(command_id)["state"] == "done"
            ]
            _expect_one_decision(traffic, outcome, done)
    causes = count_causes(traffic, names)
    traffic.expect(len(causes) == 3, f"each side to win some race, not {dict(causes)}")
    return {"decided": dict(causes)}


_CAP_CENTS = 100_000_00
_CAPPED = {"controls": {"brake": {"caps": [{"window_seconds": 3600, "amount_cents": _CAP_CENTS}]}}}
_HURRIED = {"timing": {"spi_limit": "8s", "priority_send_within": "6s"}}


@drill(
    lambda small: Options(workers=2, settings=_CAPPED | _HURRIED | {"partitions": 4}, switches=Switches(limit_ms=8000))
)
def drain_attempt(traffic: Traffic, small: bool) -> Json:
    """A valid client sends a flood of small payments. No more than the cap leaves, and the lane stops."""
    count, amount_cents = (600, 500_00) if small else (10_000, 100_00)
    flood = [traffic.pay(amount_cents=amount_cents) for _ in range(count)]
    # What is in the outbox when the lane stops is never posted.
    with traffic.outage():
        count_causes(traffic, flood)
    traffic.expect(traffic.outcome(traffic.receive())["state"] == "settled", "a Pix to come in meanwhile")
    traffic.expect(count_causes(traffic, [traffic.pay(amount_cents=1)]) == {"stopped": 1}, "the lane to stay stopped")
    traffic.drain()
    outgoing = [entry for entry in traffic.ledger()["entries"] if entry["direction"] == "outgoing"]
    left = sum(entry["amount_cents"] for entry in outgoing if entry["state"] == "settled")
    traffic.expect(0 < left <= _CAP_CENTS, f"no more than the cap to leave, not {left}")
    traffic.expect([each["kind"] for each in traffic.read("alerts")].count("lane_stopped") == 1, "one alert")
    with Operators(traffic) as operators:
        traffic.expect(operators.do(Resume("the client is shut out"))["state"] == "done", "two operators to resume it")
    return {"cap_cents": _CAP_CENTS, "left_cents": left}


@drill()
def rotate_certificates(traffic: Traffic, small: bool) -> None:
    """Our signing certificate and BCB's are both replaced under load, by the steps in the docs."""
    sandbox = traffic.sandbox
    old = lane_admin.key_pair(traffic.ispb, "signing")
    new = lane_admin.key_pair(traffic.ispb, "signing-next")
    their_old = "spi-signing.pem"
    their_new = "spi-signing-next.pem"

    def restart_with(ours: list[Json], theirs: list[str]) -> None:
        sandbox.reconfigure(traffic.ispb, {"signing": ours, "icom": {"spi_certificates": theirs}})
        for child in (*sandbox.links, *sandbox.workers):
            terminate(traffic, child)
            child.start()
        flows_again(traffic, "a restart")

    restart_with(ours=[old, new], theirs=[their_old, their_new])
    sandbox.control("/rotate", {})
    restart_with(ours=[new, old], theirs=[their_old, their_new])
    if not small:
        restart_with(ours=[new], theirs=[their_new])
    all_settle(traffic)
    signers = {(each["direction"], each["xml"].partition(b"SerialNumber>")[2][:20]) for each in traffic.read("archive")}
    traffic.expect(len(signers) == 4, "two certificates to have signed each way")
    traffic.expect(not traffic.read("alerts"), "no alert")
