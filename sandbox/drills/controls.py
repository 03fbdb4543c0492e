"""Attempts on the lane's controls."""

import signal
from collections import Counter
from dataclasses import replace

from msgspec import structs

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import Approve, Cancel, Refuse, RemainingLimits, Resume
from cabine.pix import brasilia, documents
from cabine.pix.facts import Ordered, OrderReference
from cabine.pix.transfers import Context, Payment
from cabine.sandbox import people
from cabine.sandbox.bank.operators import Operators
from cabine.sandbox.drills.faults import lose_its_disk
from cabine.sandbox.drills.registry import all_settle, drill, flows_again
from cabine.sandbox.drills.worker import PATIENT, kill_at
from cabine.sandbox.simulator.switches import Switches
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams import commit
from cabine.streams.clock import wall_clock
from cabine.streams.processor import AnyTopic
from cabine.streams.seal import Seals
from cabine.streams.topic import CHANGELOG, Output

ACCOUNT: Json = {"payer_document": documents.with_check_digits("999999991"), "payer_account": "77"}
_LIMIT_CENTS = 500_00


def rule_for_racer(**fields: object) -> Json:
    """For the user `racer`. Its day began twelve hours ago, so that no run of a drill straddles two."""
    start = f"{(brasilia.local(wall_clock()).hour + 12) % 24:02d}:00"
    return {"controls": {"rules": [{"name": "race", "user": "racer", "start": start, "end": start} | fields]}}


def _causes(traffic: Traffic, names: list[str]) -> Counter[str]:
    return Counter(each.get("cause") or each["state"] for each in map(traffic.outcome, names))


@drill(
    lambda small: Options(
        workers=2, settings=PATIENT | {"partitions": 4} | rule_for_racer(daily_cents=_LIMIT_CENTS), rigged=True
    )
)
def limit_race(traffic: Traffic, small: bool) -> Json:
    """1,000 orders at once from one account, on two workers, one of them killed. The limit is spent to the centavo."""
    names = []
    for number in range(1000):
        spelling: Json = ACCOUNT | {
            "payer_account": "0" * (number % 5) + "77",
            "payer_branch": "0" * (number % 4) + "1",
        }
        names.append(traffic.pay(context=Context("racer"), amount_cents=100, **spelling))
    victim = traffic.sandbox.workers[0]
    kill_at(traffic, victim, "offsets_sent")
    victim.start()
    causes = _causes(traffic, names)
    traffic.expect(causes == {"settled": 500, "rule": 500}, f"500 to settle and 500 to be refused, not {dict(causes)}")
    with Operators(traffic) as operators:
        left = operators.do(RemainingLimits(payer_branch="1", **ACCOUNT)).get("remaining_cents", {}).get("rule race")
    traffic.expect(left == 0, f"nothing to be left, not {left}")
    return {"limit_cents": _LIMIT_CENTS, "spent_cents": causes["settled"] * 100}


@drill(lambda small: Options(antifraud={}))
def antifraud_down(traffic: Traffic, small: bool) -> None:
    """The antifraud service is slow, then down. Nothing leaves without its approval, and Pix still come in."""
    slow, fraud = traffic.pay(receiver_account="SLOW"), traffic.pay(receiver_account="FRAUD")
    traffic.expect(traffic.outcome(traffic.pay())["state"] == "settled", "a payment to settle")
    traffic.expect(slow not in traffic.outcomes, "it to overtake the slow one")
    traffic.expect(
        _causes(traffic, [slow, fraud]) == {"antifraud_unavailable": 1, "antifraud": 1}, "both to be refused"
    )
    traffic.sandbox.control("/core", {"antifraud_down": True})
    traffic.run(2 if small else 20)
    during = [traffic.pay() for _ in range(20)]
    traffic.expect(_causes(traffic, during) == {"antifraud_unavailable": 20}, "it to fail closed")
    traffic.expect(traffic.outcome(traffic.receive())["state"] == "settled", "a Pix to come in meanwhile")
    traffic.sandbox.control("/core", {"antifraud_down": False})
    traffic.wait(lambda: traffic.outcome(traffic.pay())["state"] == "settled", "the circuit to close again")
    traffic.drain()
    exchanges = [each for each in traffic.read("audit") if each["action"] == "antifraud"]
    approved = {each["subject"] for each in exchanges if each["result"] == "approved"}
    sent = {
        entry["id"]
        for entry in traffic.sandbox.control(f"/ledger/{traffic.ispb}")["entries"]
        if entry["direction"] == "outgoing"
    }
    traffic.expect(sent <= approved, "`audit` to have an approval for all that reached the SPI")
    traffic.expect(any("the circuit is open" in each["detail"] for each in exchanges), "the circuit to open")


@drill(lambda small: Options(workers=2, settings={"partitions": 4} | rule_for_racer(maximum_cents=0, approvals=2)))
def approval_race(traffic: Traffic, small: bool) -> Json:
    """Approvals, a refusal and a cancellation of each held order come at once. Each race is decided once."""
    names = [traffic.pay(context=Context("racer")) for _ in range(30 if small else 300)]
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
                (kind, actor)
                for kind, actor, each in given[outcome["operation_id"]]
                if operators.result(each)["state"] == "done"
            ]
            approvers = [actor for kind, actor in done if kind == "approve"]
            enders = {"refuse": "not_approved", "cancel": "cancelled"}
            deciders = [enders[kind] for kind, _ in done if kind in enders] + ["settled"] * (len(approvers) == 2)
            traffic.expect(deciders == [outcome["cause"] or outcome["state"]], f"one decision, not {done}")
            traffic.expect(len(approvers) == len(set(approvers) - {"racer"}) <= 2, f"different approvers, not {done}")
    causes = _causes(traffic, names)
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
    flood = [traffic.pay(amount_cents=100_00) for _ in range(2000 if small else 10_000)]
    _causes(traffic, flood)
    traffic.expect(traffic.outcome(traffic.receive())["state"] == "settled", "a Pix to come in meanwhile")
    traffic.expect(_causes(traffic, [traffic.pay(amount_cents=1)]) == {"stopped": 1}, "the lane to stay stopped")
    traffic.drain()
    entries = traffic.sandbox.control(f"/ledger/{traffic.ispb}")["entries"]
    left = sum(
        each["amount_cents"] for each in entries if (each["direction"], each["state"]) == ("outgoing", "settled")
    )
    traffic.expect(0 < left <= _CAP_CENTS, f"no more than the cap to leave, not {left}")
    traffic.expect([each["kind"] for each in traffic.read("alerts")].count("lane_stopped") == 1, "one alert")
    with Operators(traffic) as operators:
        traffic.expect(operators.do(Resume("the client is shut out"))["state"] == "done", "two operators to resume it")
    return {"cap_cents": _CAP_CENTS, "left_cents": left}


def _replay(traffic: Traffic, topic: AnyTopic) -> int:
    """Writes every record of a topic again, seals and all."""
    lane, producer = traffic.lane, traffic.client.producer
    copies = [record for _, record in lane.history(topic)]
    for record in copies:
        commit.produce(
            producer, Output(lane.name(topic), record.value, record.key, record.partition, list(record.headers))
        )
    producer.flush()
    return len(copies)


@drill(lambda small: Options(settings=PATIENT | {"partitions": 2}))
def forged_order(traffic: Traffic, small: bool) -> Json:
    """Someone with a Kafka password writes to `orders`, a stage, an outbox and the changelog, and replays them all."""
    traffic.run(1 if small else 10)
    traffic.drain()
    lane, now, [worker] = traffic.lane, wall_clock(), traffic.sandbox.workers
    forger = replace(lane, seals=Seals({lane.seals.active: b"a guess at the key" * 2}, lane.seals.active))
    name = f"E{traffic.ispb}{next(iter(traffic.incoming))[9:]}"
    theft = Payment(**people.payment(traffic.random, end_to_end_id=name, payer_ispb=traffic.ispb, accepted_at=now))
    forgeries = [
        structs.replace(traffic.client.signed("theft", theft, now), headers=[]),
        forger.output(topics.operations, name, Ordered(OrderReference("core", "theft", now), theft, name)),
        forger.output(topics.payments_outbox, name, [name]),  # type: ignore[misc]
        *(
            forger.output(CHANGELOG, f"order:core:{order}", None, number)
            for order in traffic.orders
            for number in (0, 1)
        ),
    ]
    for forgery in forgeries:
        commit.produce(traffic.client.producer, forgery)
    inputs = topics.orders, topics.intake, topics.limits, topics.operations, topics.inbox, *topics.ALL_OUTBOXES
    replayed = sum(_replay(traffic, topic) for topic in (*inputs, CHANGELOG))
    flows_again(traffic, "the forgeries")
    worker.stop()
    _replay(traffic, CHANGELOG)
    lose_its_disk(traffic, worker)
    worker.start()
    _replay(traffic, topics.orders)
    flows_again(traffic, "a restore from the forged changelog")
    all_settle(traffic)
    alerts = Counter(each["kind"] for each in traffic.read("alerts"))
    traffic.expect(alerts["parked"] >= 3 and alerts["changelog_tampered"] >= 2, f"alerts for each, not {dict(alerts)}")
    return {"forged": len(forgeries), "replayed": replayed}


@drill(lambda small: Options(settings=PATIENT))
def rotate_certificates(traffic: Traffic, small: bool) -> None:
    """Our signing certificate and BCB's are both replaced under load, by the steps in the docs."""
    sandbox, ispb = traffic.sandbox, traffic.ispb
    old, new = (
        {"certificate": f"{ispb}-{name}.pem", "key": {"file": f"{ispb}-{name}.key"}}
        for name in ("signing", "signing-next")
    )

    def step(signing: list[Json], theirs: list[str]) -> None:
        sandbox.reconfigure(
            ispb, {"signing": signing, "icom": {"spi_certificates": [f"{name}.pem" for name in theirs]}}
        )
        for child in (*sandbox.links, *sandbox.workers):
            child.wanted = False
            child.send(signal.SIGTERM)
            traffic.wait(lambda: not child.alive, f"{child.name} to stop")  # noqa: B023
            child.start()
        flows_again(traffic, "a restart")

    step([old, new], ["spi-signing", "spi-signing-next"])
    sandbox.control("/rotate", {})
    step([new, old], ["spi-signing", "spi-signing-next"])
    if not small:
        step([new], ["spi-signing-next"])
    all_settle(traffic)
    signers = {(each["direction"], each["xml"].partition(b"SerialNumber>")[2][:20]) for each in traffic.read("archive")}
    traffic.expect(len(signers) == 4, "two certificates to have signed each way")
    traffic.expect(not traffic.read("alerts"), "no alert")
