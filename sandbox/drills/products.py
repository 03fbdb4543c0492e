"""Indirect participants, scheduled payments and Pix Automático, from end to end."""

from collections import Counter
from datetime import timedelta

from cabine.agents.contracts.actions import Cancel, FundParticipant, RegisterParticipant, SuspendParticipant
from cabine.pix import brasilia, documents, ids
from cabine.pix.time import HOUR, SECOND
from cabine.pix.transfers import Context, Return
from cabine.sandbox import people
from cabine.sandbox.bank.operators import Operators
from cabine.sandbox.drills.registry import count_causes, drill
from cabine.sandbox.drills.worker import kill_at
from cabine.sandbox.system import INDIRECT_ISPB, ISPB, SECOND_ISPB, Options
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams.clock import wall_clock

_FUNDS_CENTS = 100_00
_BOOK_TRANSFER_CENTS = 7


def _report_book_transfer(traffic: Traffic) -> None:
    """Reports a payment from the lane's own customer to the indirect participant's, and checks the SPI's receipt."""
    between = people.payment(
        traffic.random, receiver_ispb=INDIRECT_ISPB, payer_ispb=traffic.ispb, amount_cents=_BOOK_TRANSFER_CENTS
    )
    del between["payer_name"], between["description"]
    now = wall_clock()
    name = ids.mint_operation_id("E", traffic.ispb, now, traffic.random.randbytes(11))
    reported = traffic.instruct("BookTransfer", settled_at=now, end_to_end_id=name, **between)
    receipt = traffic.notice(instruction_id=reported, message="camt.025")
    traffic.expect(receipt["body"]["status"] == "ACPT", "the SPI to accept the report of a book transfer")


@drill(lambda small: Options(workers=2, settings={"partitions": 4}, rigged=True))
def indirect(traffic: Traffic, small: bool) -> Json:
    """An indirect participant pays, is paid and returns, all at once, and a worker dies. Its position is exact."""
    count = 150 if small else 1500
    with Operators(traffic) as operators:
        operators.do(RegisterParticipant(INDIRECT_ISPB, documents.with_check_digits(f"{INDIRECT_ISPB}0001")))
        traffic.wait(
            lambda: operators.views("participant").get(INDIRECT_ISPB, {}).get("standing") == "active",
            "the SPI to confirm the participant",
        )
        operators.do(FundParticipant(INDIRECT_ISPB, _FUNDS_CENTS))
        credits = [traffic.receive(receiver_ispb=INDIRECT_ISPB, amount_cents=100) for _ in range(20)]
        # Which way each operation moves the position, if it settles.
        signs = dict.fromkeys(credits, 1)
        traffic.wait(lambda: all(name in traffic.outcomes for name in credits), "its credits to settle")
        for number in range(count):
            fate: Json = {"receiver_account": "REJECTAC03"} if number % 5 == 0 else {}
            signs[traffic.pay(payer_ispb=INDIRECT_ISPB, amount_cents=150, **fate)] = -1
            if number % 7 == 0:
                signs[traffic.order(Return(40, credits[number % 20]))] = -1
                signs[traffic.receive(receiver_ispb=INDIRECT_ISPB, amount_cents=33)] = 1
        kill_at(traffic, traffic.sandbox.workers[0], "offsets_sent")
        traffic.sandbox.workers[0].start()
        outcomes = {name: traffic.outcome(name) for name in signs}
        _report_book_transfer(traffic)
        operators.do(SuspendParticipant(INDIRECT_ISPB))
        last = traffic.outcome(traffic.pay(payer_ispb=INDIRECT_ISPB, amount_cents=1))
        traffic.expect(last["cause"] == "suspended", "a suspended participant not to pay")
    moved = sum(signs[name] * each["amount_cents"] for name, each in outcomes.items() if each["state"] == "settled")
    lines = [each for each in traffic.read("positions") if each["participant"] == INDIRECT_ISPB]
    expected = _FUNDS_CENTS + moved + _BOOK_TRANSFER_CENTS
    balance = lines[-1]["balance_cents"]
    traffic.expect(balance == expected == sum(each["amount_cents"] for each in lines), f"{expected}, not {balance}")
    traffic.expect(min(each["balance_cents"] for each in lines) >= 0, "the position never to be overdrawn")
    traffic.expect(any(each["cause"] == "position" for each in outcomes.values()), "the position to run out")
    return {"position_cents": balance}


# The tighter of the channel's two buckets, so that the drill is the same at any hour.
_BY_DAY = {"icom": {"secondary": {"buckets": [{"capacity": 350, "refill_per_second": 35}]}}}


@drill(lambda small: Options(settings=_BY_DAY, rigged=True))
def scheduled(traffic: Traffic, small: bool) -> Json:
    """Scheduled payments wait through a worker's death, and go by the secondary channel. Cancelled ones never go."""
    send_at = wall_clock() + (10 if small else 20) * SECOND
    context = Context(send_at=send_at)
    names = [traffic.pay(due_at=send_at, context=context, priority="PAGAGD") for _ in range(60 if small else 1200)]
    with Operators(traffic) as operators:
        cancelled = list(operators.holds(len(names)).items())[:10]
        for name, key in cancelled:
            operators.do(Cancel(name), operation_key=key)
    kill_at(traffic, traffic.sandbox.workers[0], "offsets_sent")
    traffic.sandbox.workers[0].start()
    causes = count_causes(traffic, names, timeout_s=120)
    traffic.expect(causes == {"settled": len(names) - 10, "cancelled": 10}, f"ten to be cancelled, not {dict(causes)}")
    others = traffic.receive(priority="PAGAGD"), traffic.pay(priority="PAGFRD")
    traffic.expect({traffic.outcome(name)["state"] for name in others} == {"settled"}, "each priority to settle")
    posted = [each for each in traffic.read("events") if each["order_id"] in set(names) and each["event"] == "posted"]
    traffic.expect(all(each["sent_at"].timestamp() * 1000 >= send_at for each in posted), "none to leave early")
    largest = max(Counter(each["message_id"] for each in posted).values(), default=0)
    traffic.expect(largest > 10, f"more than ten in a message, not {largest}")
    return {"largest_message": largest}


@drill(lambda small: Options(lanes=(ISPB, SECOND_ISPB)))
def automatico(traffic: Traffic, small: bool) -> None:
    """Two lanes authorise a recurrence, pay one charge, schedule another five days ahead, and cancel what is left."""
    with Traffic(traffic.sandbox, traffic.sandbox.options.lanes[1], seed=2) as shop, traffic.alongside(shop):
        now = wall_clock()
        customer = people.payment(traffic.random, payer_ispb=traffic.ispb, receiver_ispb=shop.ispb)
        today = brasilia.day_of(now)

        def of(*names: str) -> Json:
            return {name: customer[name] for name in names}

        def exchange(sender: Traffic, body: str, message: str, **fields: object) -> Json:
            """Sends an instruction, and returns the notice that the other lane's core gets."""
            queued = traffic.notice(sender, instruction_id=sender.instruct(body, **fields), message=message)
            traffic.expect(queued["state"] == "queued", f"the {message} to be taken, but {queued['detail']}")
            return traffic.notice(shop if sender is traffic else traffic, id=queued["id"], message=message)

        parties = of("payer_ispb", "payer_document", "receiver_ispb", "receiver_document")
        recurrence = {"recurrence_id": f"RR{shop.ispb}{today:%Y%m%d}00000000001"}
        mandate = parties | recurrence | of("payer_account", "payer_branch")
        mandate |= {"frequency": "MNTH", "first_date": str(today), "receiver_name": "Academia", "contract": "42"}
        mandate |= {"recurrence_created_at": now}
        asked = exchange(shop, "MandateRequest", "pain.009", requested_at=now, expires_at=now + 600 * SECOND, **mandate)
        yes = mandate | {"accepted": True, "sender_ispb": traffic.ispb, "status": "CFDB", "updated_at": now}
        answer = exchange(traffic, "MandateAnswer", "pain.012", answers=asked["id"], **yes)
        traffic.expect(answer["instruction_id"], "the answer to be matched to its request")

        charges = []
        later_day = today + timedelta(days=5)
        for number, due_date in (("1", today), ("2", later_day)):
            named = {"transaction_id": number * 26}
            charge = parties | recurrence | named | of("amount_cents", "receiver_account", "receiver_branch")
            named["end_to_end_id"] = exchange(
                shop, "Charge", "pain.013", due_date=str(due_date), execute_at=now, **charge
            )["id"]
            # The SPI takes an id for 12 hours either side of its time, so only this one serves for the whole day.
            stamp = named["end_to_end_id"][9:21]
            traffic.expect(stamp == f"{due_date:%Y%m%d}1500", f"the id to carry 15:00 UTC of {due_date}, not {stamp}")
            accepted = named | of("receiver_ispb", "receiver_document")
            exchange(traffic, "ChargeAnswer", "pain.014", status="ACSP", decided_at=now, **accepted)
            charges.append(named)
        paid, dropped = charges
        context = Context(send_at=wall_clock() + SECOND)
        order_id = traffic.pay(
            due_at=None, context=context, priority="PAGAGD", initiation_form="AUTO", **customer | paid
        )
        outcome = traffic.outcome(order_id)
        credit = paid["end_to_end_id"]
        traffic.expect((outcome["state"], outcome["operation_id"]) == ("settled", credit), f"it to settle: {outcome}")
        traffic.wait(lambda: shop.outcomes.get(credit, {}).get("state") == "settled", "the shop to be credited")

        # The drill cannot wait for the later one, so it only sees that the payer's lane takes its order.
        context = Context(send_at=brasilia.midnight(later_day) + 6 * HOUR)
        order_id = traffic.pay(
            due_at=None, context=context, priority="PAGAGD", initiation_form="AUTO", **customer | dropped
        )
        with Operators(traffic) as operators:
            for name, key in operators.holds(1).items():
                operators.do(Cancel(name), operation_key=key)
        outcome = traffic.outcome(order_id)
        traffic.expect(outcome.get("cause") == "cancelled", f"it to wait for its day until cancelled: {outcome}")

        why = {"requester_document": customer["payer_document"], "reason": "SLBD", "sender_ispb": traffic.ispb}
        cancelling = dropped | why | {"recipient_ispb": shop.ispb, "instant_kind": "DHIP", "requested_at": now}
        asked = exchange(traffic, "ChargeCancellation", "camt.055", **cancelling)
        done = dropped | {"sender_ispb": shop.ispb, "recipient_ispb": traffic.ispb, "status": "ACCR", "decided_at": now}
        answer = exchange(shop, "CancellationAnswer", "camt.029", answers=asked["id"], **done)
        traffic.expect(answer["instruction_id"], "the cancellation's answer to be matched to it")
        exchange(traffic, "MandateCancellation", "pain.011", cancelled_at=now, **mandate | why | {"reason": "SLDB"})
        traffic.problems += shop.finish()["problems"]
