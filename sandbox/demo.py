"""The demo: payments both ways, some refused, one whose answer is lost, one held, and a return."""

from collections.abc import Callable

from cabine.agents.contracts.actions import Approve, FundParticipant
from cabine.pix.transfers import Return
from cabine.sandbox.bank.operators import Operators
from cabine.sandbox.flow import Flow
from cabine.sandbox.system import INDIRECT_ISPB, ISPB, SECOND_ISPB, Options
from cabine.sandbox.traffic import Json, Traffic

STUCK_AFTER = "2s"
_RULE = {"name": "large payments", "maximum_cents": 10_000_00, "approvals": 1}
OPTIONS = Options(
    lanes=(ISPB, SECOND_ISPB),
    settings={"timing": {"stuck_after": STUCK_AFTER}, "controls": {"rules": [_RULE]}},
    own_settings=({}, {"indirect_participants": [INDIRECT_ISPB]}),
    antifraud={},
)


def _refuse_some(code: str) -> Callable[[int], Json]:
    return lambda number: {"receiver_account": "REJECT" + code} if number % 20 == 7 else {}


def run(traffic: Traffic, payments: int) -> dict[str, str]:
    """Makes that many orders and that many incoming payments. Returns the operations worth showing, by title."""
    credit = traffic.receive()
    shown = {"A payment": traffic.pay()}
    if payments > 1:
        title = f"A payment whose answer was lost, asked about after {STUCK_AFTER} (by default, 50 minutes)"
        shown[title] = traffic.pay(receiver_account="LOSTANSWER")
    if payments > 2:
        traffic.order(Return(traffic.outcome(credit).get("amount_cents", 1), credit))
    if payments > 3:
        title = "A payment over its rule's maximum, held until an operator approved it"
        shown[title] = traffic.pay(amount_cents=50_000_00)
        with Operators(traffic) as operators:
            for name, key in operators.holds(1).items():
                operators.do(Approve(name), operation_key=key)
    per_second = min(max(payments / 3, 10), 400)
    traffic.outgoing = Flow(per_second, limit=payments - len(traffic.orders), changes=_refuse_some("AC03"))
    traffic.arriving = Flow(per_second, limit=payments - 1, changes=_refuse_some("AC07"))
    traffic.drain()
    return {title: traffic.outcome(order_id, timeout_s=0)["operation_id"] for title, order_id in shown.items()}


def run_second_lane(traffic: Traffic) -> dict[str, str]:
    """Funds the lane's indirect participant, which then pays and is paid. Returns what to show, as `run` does."""
    with Operators(traffic) as operators:
        operators.do(FundParticipant(INDIRECT_ISPB, 1000_00))
    order_id = traffic.pay(payer_ispb=INDIRECT_ISPB)
    traffic.receive(receiver_ispb=INDIRECT_ISPB)
    traffic.drain()
    title = f"A payment of {INDIRECT_ISPB}, an indirect participant of lane {traffic.ispb}"
    return {title: traffic.outcome(order_id)["operation_id"]}
