"""The demo: payments both ways, some refused, one whose answer is lost, and a return."""

from collections.abc import Callable

from pix.transfers import Return
from sandbox.system import Options
from sandbox.traffic import Flow, Json, Traffic

STUCK_AFTER = "2s"
OPTIONS = Options(settings={"timing": {"stuck_after": STUCK_AFTER}})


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
    per_second = min(max(payments / 3, 10), 400)
    traffic.outgoing = Flow(per_second, payments - len(traffic.orders), _refuse_some("AC03"))
    traffic.arriving = Flow(per_second, payments - 1, _refuse_some("AC07"))
    traffic.drain()
    return {title: traffic.outcome(order_id, 0)["operation_id"] for title, order_id in shown.items()}
