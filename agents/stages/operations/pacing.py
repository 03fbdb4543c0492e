"""Lets orders into the outboxes only as fast as ICOM's budget lets them out.

An order in an outbox can be ended only by the SPI, and waits behind all that came before it. So a burst waits here
instead, where it can be put in a fair order, and where what cannot leave in time is simply rejected.

Each partition spends its share of each channel's budget. While that has tokens and nothing waits, an order leaves at
once. Otherwise it gets a row in a table of turns, which the runtime's timers hand back in the order of their rank:
orders near their deadline before the others, and each of those by its round (pix/turns.py).
"""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from cabine.agents.base.task import Task
from cabine.pix import screening
from cabine.pix.facts import Turn
from cabine.pix.operation import Operation
from cabine.pix.step import OperationStep
from cabine.pix.time import SECOND, Instant
from cabine.pix.transfers import key_of
from cabine.pix.turns import FairQueue
from cabine.spi import bucket
from cabine.spi.bucket import Schedule
from cabine.streams.processor import Pace
from cabine.streams.state import NEVER, State
from cabine.tables.timers import Place

if TYPE_CHECKING:
    from cabine.streams.table import Table

# The link keeps a tenth of ICOM's bucket for answers. With another tenth unspent here, a delay on the way to the link
# is made up at once, and does not stay as a queue in the outbox.
_RESERVE = 0.2
_ANSWER_TOKENS = bucket.cost("pacs.002", 1)
_TURNS_EVERY_MS = 50
_MOST_TURNS_AT_ONCE = 1000
# Orders that wait less than this apart are in one spell.
_SPELL_LASTS_MS = 3 * SECOND


class Pacer:
    """One partition's share of one channel's budget, and the orders that wait for it."""

    def __init__(self, task: Task, table: "Table[Place]", icom: Schedule, own: Schedule) -> None:
        self._task = task
        self._table = table
        self._icom = icom
        self._own = own
        # By whether their orders are urgent.
        self._queues = {True: FairQueue(), False: FairQueue()}
        # The latest spell in which orders have had to wait, or been refused for want of room.
        self._busy_from = 0
        self._busy_until = 0
        if task.processor.state.next_due_at(table.name) < NEVER and (found := icom.at(task.now)):
            # Orders were waiting when the partition came here, so its last owner has spent what there was.
            found.tokens = 0

    def ask(self, step: OperationStep) -> Turn:
        """Spends a token on an order that may leave now. Gives any other a place, if it can still leave in time."""
        operation = step.operation
        key = key_of(operation.transfer)
        if operation.gate == "budget":
            self.forget(key)
        if not self._is_busy and self._spare(step.now) >= 1:
            self.spend_on_order()
            return "now"
        self._note_busy()
        if self._has_no_room_for(step):
            return "never"
        is_urgent = screening.is_urgent(operation, step.now)
        queue = self._queues[is_urgent]
        self._task.processor.on_undo(lambda: queue.leave(key))
        self._table[key] = Place(is_urgent, queue.join(key, screening.payer_of(operation, step.payment)))
        return "later"

    def is_full_for(self, step: OperationStep) -> bool:
        deadline_at = step.operation.deadline_at
        if step.now >= deadline_at:
            is_full = self._busy_from < deadline_at <= self._busy_until
        else:
            is_full = self._is_busy and self._has_no_room_for(step)
        if is_full:
            self._note_busy()
        return is_full

    def turns(self) -> int:
        """How many of the waiting orders may leave now."""
        return int(max(0, min(self._spare(self._task.now), _MOST_TURNS_AT_ONCE)))

    def call(self, key: str, place: Place) -> None:
        """Takes off the queue an order whose turn has come."""
        self._note_busy()
        self._queues[place.is_urgent].begin_round(place.round)
        self.forget(key)

    def forget(self, key: str) -> None:
        del self._table[key]
        for queue in self._queues.values():
            queue.leave(key)

    def spend_on_order(self) -> None:
        for schedule in (self._icom, self._own):
            if found := schedule.at(self._task.now):
                found.tokens -= 1

    def spend_on_answer(self) -> None:
        """An answer never waits, but what it takes is gone for payments."""
        if found := self._icom.at(self._task.now):
            found.tokens = max(0, found.tokens - _ANSWER_TOKENS)

    @property
    def _is_busy(self) -> bool:
        return any(self._queues.values())

    def _note_busy(self) -> None:
        now = self._task.now
        if now > self._busy_until:
            self._busy_from = now
        self._busy_until = now + _SPELL_LASTS_MS

    def _has_no_room_for(self, step: OperationStep) -> bool:
        operation = step.operation
        queue = self._queues[screening.is_urgent(operation, step.now)]
        ahead = queue.ahead_of(screening.payer_of(operation, step.payment))
        return ahead >= self._spare(step.now, by=operation.deadline_at)

    def _spare(self, now: Instant, by: Instant | None = None) -> float:
        """The most orders that can leave now, or from now until `by`."""
        return min(self._icom.spare(now, by or now, _RESERVE), self._own.spare(now, by or now, reserve=0))


# A partition's state is made anew whenever a worker takes it, and its pacers go with the old one.
_pacers: WeakKeyDictionary[State, dict[bool, Pacer]] = WeakKeyDictionary()


def _pacer(task: Task, *, is_scheduled: bool) -> Pacer:
    """That of the partition at hand, for the secondary channel or the primary."""
    state = task.processor.state
    if state not in _pacers:
        rates = task.setup.rates
        share = 1 / task.processor.lane.partitions
        own = Schedule(rates.own, share)
        _pacers[state] = {
            False: Pacer(task, task.tables.turns, Schedule(rates.primary, share), own),
            True: Pacer(task, task.tables.scheduled_turns, Schedule(rates.secondary, share), own),
        }
    return _pacers[state][is_scheduled]


def pace(task: Task, *, is_scheduled: bool) -> Pace:
    """Scheduled payments are in no hurry, and fill larger messages if they leave less often."""
    every_ms = SECOND if is_scheduled else _TURNS_EVERY_MS
    return Pace(every_ms, limit=lambda _: _pacer(task, is_scheduled=is_scheduled).turns())


def pacer_of(task: Task, operation: Operation) -> Pacer:
    return _pacer(task, is_scheduled=operation.transfer.priority == "PAGAGD")
