"""Sends work that can wait by way of `bulk`, which is served only after the rest.

A stage reads its input oldest first. After an outage or in a burst, a payment that still has time would lose it behind
thousands that have none. Telling them apart costs a tenth of handling them, so these are set aside:

- an order that is already too old to send;
- what one payer sends beyond a few hundred a second, while the lane is behind with `orders`;
- a credit that the SPI has already timed out;
- a pacs.002 that has waited for seconds. It tells of what is over. A timer may overtake it, which costs a camt.060.
"""

from collections import Counter
from weakref import WeakKeyDictionary

from cabine.agents import topology
from cabine.agents.base.task import Task
from cabine.agents.contracts import topics
from cabine.agents.contracts.records import Arrived, AuthenticOrder
from cabine.pix.time import SECOND
from cabine.pix.transfers import Payment
from cabine.spi import envelope
from cabine.spi.messages import pacs002, pacs004, pacs008

_BEHIND_BY_MS = SECOND // 2
_ORDERS_A_SECOND = 300
_STATUS_IS_LATE_MS = 5 * SECOND

# For each worker: a second, and how many late orders each payer has had in it.
_counts: WeakKeyDictionary[Task, tuple[int, Counter[str]]] = WeakKeyDictionary()


def defers_order(task: Task, key: str, order: AuthenticOrder) -> bool:
    """Sends the order the long way, if it should go that way. Returns whether it did."""
    age_ms = task.now - order.order.issued_at
    if age_ms < _BEHIND_BY_MS:
        return False
    is_dead = age_ms >= task.timing.send_window_ms(order.transfer.priority)
    return (is_dead or _is_over_its_share(task, order)) and _defer(task, key, order)


def defers_message(task: Task, key: str, arrived: Arrived) -> bool:
    """The same for a message of the SPI's. It is not verified yet, so what it says may decide only its turn."""
    age_ms = task.now - (envelope.glimpse_created_at(arrived.data) or arrived.received_at)
    if age_ms < _STATUS_IS_LATE_MS:
        return False
    name = envelope.glimpse_name(arrived.data)
    is_dead = name in (pacs008.TYPE.name, pacs004.TYPE.name) and age_ms >= task.timing.spi_limit_ms
    return (is_dead or name == pacs002.TYPE.name) and _defer(task, key, arrived)


def _is_over_its_share(task: Task, order: AuthenticOrder) -> bool:
    if not isinstance(order.transfer, Payment):
        return False
    second, counts = _counts.get(task, (0, None))
    if counts is None or second != task.now // SECOND:
        _, counts = _counts[task] = task.now // SECOND, Counter()
    counts[order.transfer.payer_document] += 1
    return counts[order.transfer.payer_document] > _ORDERS_A_SECOND


def _defer(task: Task, key: str, record: AuthenticOrder | Arrived) -> bool:
    if task.is_format_1 or task.processor.is_retrying:
        return False
    task.processor.enqueue(topics.bulk, key, record)
    return True


@topology.bulk.on(AuthenticOrder)
def pass_on(task: Task, key: str, order: AuthenticOrder) -> None:
    task.emit(topics.intake, key, order)
