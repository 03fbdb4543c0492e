"""Keeps one payer's burst from delaying the reading of everyone else's orders.

Taking an order in costs ten times as much as checking its signature. So while the lane is behind with `orders`, what
a payer sends beyond a few hundred a second goes to intake by way of `bulk`, which is served only after the rest.
"""

from collections import Counter
from weakref import WeakKeyDictionary

from cabine.agents import topology
from cabine.agents.base.task import Task
from cabine.agents.contracts import topics
from cabine.agents.contracts.records import AuthenticOrder
from cabine.pix.time import SECOND
from cabine.pix.transfers import Payment

_BEHIND_BY_MS = SECOND // 2
_ORDERS_A_SECOND = 300

# For each worker: a second, and how many late orders each payer has had in it.
_counts: WeakKeyDictionary[Task, tuple[int, Counter[str]]] = WeakKeyDictionary()


def set_aside(task: Task, key: str, order: AuthenticOrder) -> bool:
    """Sends the order the long way, if it should go that way. Returns whether it did."""
    if task.is_format_1 or task.now - order.order.issued_at < _BEHIND_BY_MS or not isinstance(order.transfer, Payment):
        return False
    second, counts = _counts.get(task, (0, None))
    if counts is None or second != task.now // SECOND:
        _, counts = _counts[task] = task.now // SECOND, Counter()
    counts[order.transfer.payer_document] += 1
    if counts[order.transfer.payer_document] <= _ORDERS_A_SECOND:
        return False
    task.processor.enqueue(topics.bulk, key, order)
    return True


@topology.bulk.on(AuthenticOrder)
def pass_on(task: Task, key: str, order: AuthenticOrder) -> None:
    task.emit(topics.intake, key, order)
