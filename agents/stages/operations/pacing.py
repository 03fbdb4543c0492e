"""Lets orders into the outboxes only as fast as ICOM's budget lets them out.

An order in an outbox can be ended only by the SPI, and waits behind all that came before it. So a burst waits here
instead, where it can be put in a fair order, and where what cannot leave in time is simply rejected.

Each partition spends its share of each channel's budget. While that has tokens and nothing waits, an order leaves at
once. Otherwise it gets a row in a table of turns, which the runtime's timers hand back in the order of their rank:
orders near their deadline before the others, and each of those by its round (pix/turns.py).
"""

from typing import TYPE_CHECKING, NamedTuple

from cabine.agents.base.task import Task
from cabine.pix import screening
from cabine.pix.facts import Role, Screening, Turn
from cabine.pix.step import OperationStep
from cabine.pix.time import SECOND, Instant
from cabine.pix.transfers import Transfer, key_of
from cabine.pix.turns import FairQueue
from cabine.spi import bucket
from cabine.spi.bucket import Rates, Schedule
from cabine.streams.processor import Pace
from cabine.streams.rows import NEVER
from cabine.tables.timers import Place, first_rank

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

    def __init__(self, task: Task, table: Table[Place], icom: Schedule, own: Schedule) -> None:
        self._task = task
        self._table = table
        self._icom = icom
        self._own = own
        self._urgent = self._restored_queue(is_urgent=True)
        self._patient = self._restored_queue(is_urgent=False)
        # The latest spell in which orders have had to wait, or been refused for want of room.
        self._busy_from = 0
        self._busy_until = 0
        if self._is_busy and (found := icom.at(task.now)):
            # Orders were waiting when the partition came here, so its last owner has spent what there was.
            found.tokens = 0

    def ask(self, step: OperationStep) -> Turn:
        """Lets an order leave now if it can. Otherwise gives it a place, if it can still leave in time."""
        operation = step.operation
        key = key_of(operation.transfer)
        if operation.gate == "budget":
            self.forget(key)
        if not self._is_busy and self._spare(step.now) >= 1:
            return "now"
        self._note_busy()
        # Its batch has found room as a whole.
        if not operation.in_batch and self._lacks_room_for(step):
            return "never"
        is_urgent = screening.is_urgent(operation.transfer, operation.deadline_at, step.now)
        queue = self._queue(is_urgent=is_urgent)
        self._task.processor.on_undo(lambda: queue.leave(key))
        number = queue.join(key, screening.payer_of(operation, step.payment))
        self._table[key] = Place(_is_scheduled(operation.transfer), is_urgent, round=number)
        return "later"

    def turns_away(self, step: OperationStep) -> bool:
        deadline_at = step.operation.deadline_at
        if step.now >= deadline_at:
            is_full = self._busy_from < deadline_at <= self._busy_until
        else:
            is_full = self._is_busy and self._lacks_room_for(step)
        if is_full:
            self._note_busy()
        return is_full

    def room(self, transfer: Transfer, payer_id: str, deadline_at: Instant) -> float:
        """How many orders like this one, at the most, could leave this partition by their deadline."""
        now = self._task.now
        queue = self._queue(is_urgent=screening.is_urgent(transfer, deadline_at, now))
        # The other half is for a turn that a busy worker gives late.
        by = deadline_at + self._task.timing.late_turn_ms // 2
        return self._spare(now, by) - queue.ahead_of(payer_id)

    def turns(self) -> int:
        """How many of the waiting orders may leave now."""
        return int(max(0, min(self._spare(self._task.now), _MOST_TURNS_AT_ONCE)))

    def call(self, key: str, place: Place) -> None:
        """Takes off the queue an order whose turn has come."""
        self._note_busy()
        self._queue(is_urgent=place.is_urgent).begin_round(place.round)
        self.forget(key)

    def forget(self, key: str) -> None:
        del self._table[key]
        self._urgent.leave(key)
        self._patient.leave(key)

    def spend(self, role: Role) -> None:
        """Counts an operation that has been given a place in a message. An answer never waits, but takes its part."""
        icom = self._icom.at(self._task.now)
        if role == "answer" and icom and icom.tokens > 0:
            icom.tokens -= _ANSWER_TOKENS
        elif role == "transfer":
            for found in filter(None, (icom, self._own.at(self._task.now))):
                found.tokens -= 1

    def _queue(self, *, is_urgent: bool) -> FairQueue:
        return self._urgent if is_urgent else self._patient

    def _restored_queue(self, *, is_urgent: bool) -> FairQueue:
        start = first_rank(is_urgent=is_urgent)
        rank = self._task.processor.state.first_due_from(self._table.name, start)
        is_of_this_queue = rank is not None and (not is_urgent or rank < first_rank(is_urgent=False))
        return FairQueue(((rank or 0) - start) // SECOND if is_of_this_queue else 0)

    @property
    def _is_busy(self) -> bool:
        """Whether any order waits. The disk knows of those from a former owner, and memory of the newest."""
        return bool(self._urgent or self._patient) or self._task.processor.state.next_due_at(self._table.name) < NEVER

    def _note_busy(self) -> None:
        now = self._task.now
        if now > self._busy_until:
            self._busy_from = now
        self._busy_until = now + _SPELL_LASTS_MS

    def _lacks_room_for(self, step: OperationStep) -> bool:
        operation = step.operation
        return self.room(operation.transfer, screening.payer_of(operation, step.payment), operation.deadline_at) <= 0

    def _spare(self, now: Instant, by: Instant | None = None) -> float:
        """The most orders that can leave now, or from now until `by`."""
        return min(self._icom.spare(now, by or now, _RESERVE), self._own.spare(now, by or now, reserve=0))


class _Pacers(NamedTuple):
    primary: Pacer
    secondary: Pacer


def pacer(task: Task, *, is_scheduled: bool) -> Pacer:
    """That of the partition at hand, for the secondary channel or the primary."""
    memory = task.processor.state.memory
    found: _Pacers | None = memory.get(_Pacers)
    if found is None:
        # Format 1 has no order that waits for its turn, so there the budget is without limit.
        rates = Rates() if task.is_format_1 else task.setup.rates
        share = 1 / task.processor.lane.partitions
        own = Schedule(rates.own, share)
        found = memory[_Pacers] = _Pacers(
            primary=Pacer(task, task.tables.turns, Schedule(rates.primary, share), own),
            secondary=Pacer(task, task.tables.scheduled_turns, Schedule(rates.secondary, share), own),
        )
    return found.secondary if is_scheduled else found.primary


def pacer_of(task: Task, transfer: Transfer) -> Pacer:
    return pacer(task, is_scheduled=_is_scheduled(transfer))


def has_room_for_batch(task: Task, orders: list[Screening], deadline_at: Instant) -> bool:
    """Whether they can all leave in time. They spread evenly over the partitions, so this one speaks for all."""
    first = orders[0]
    room = pacer_of(task, first.transfer).room(first.transfer, first.payer.document, deadline_at)
    return room * task.processor.lane.partitions >= len(orders)


def pace(task: Task, *, is_scheduled: bool) -> Pace:
    """Scheduled payments are in no hurry, and fill larger messages if they leave less often."""
    every_ms = SECOND if is_scheduled else _TURNS_EVERY_MS
    return Pace(every_ms, limit=lambda _: pacer(task, is_scheduled=is_scheduled).turns())


def _is_scheduled(transfer: Transfer) -> bool:
    return transfer.priority == "PAGAGD"
