"""The treasury gate: counts all that leaves a lane against its caps, and against indirect participants' positions."""

from cabine.agents import topology
from cabine.agents.base.task import Task
from cabine.agents.contracts import keys, topics
from cabine.agents.contracts.records import BatchScreening, Booked, Draw, GiveBack
from cabine.agents.stages.treasury import lane_state, positions
from cabine.pix import brake
from cabine.pix.brake import STOPPED, Outflow
from cabine.pix.codes import Rejection
from cabine.pix.facts import Screened, Screening
from cabine.pix.screening import STALE
from cabine.pix.time import DAY, SECOND
from cabine.tables import Tables
from cabine.tables.treasury import TreasuryEntry

topology.treasury.expires(Tables.drawn)


@topology.treasury.on(Screening)
def screen(task: Task, key: str, order: Screening) -> None:
    if key in task.tables.drawn or task.now >= order.deadline_at:
        return
    rejection = _draw(task, order.transfer.payer_ispb, [Draw(order.operation_key, order.transfer.amount_cents)])
    task.emit(topics.operations, order.operation_key, Screened("treasury", rejection))


@topology.treasury.on(BatchScreening)
def screen_batch(task: Task, _: str, batch: BatchScreening) -> None:
    """Judges a batch whole. Its operations are still at the limits gate, so one verdict answers for both gates."""
    if keys.treasury_key(batch.draws[0].operation_key) in task.tables.drawn:
        return
    state = task.lane_state()
    largest_cents = max(draw.amount_cents for draw in batch.draws)
    rejection = (
        (STALE if task.now >= batch.deadline_at else None)
        or brake.fault(task.controls(state).brake, state.stopped, largest_cents, task.now)
        or _draw(task, batch.payer_ispb, batch.draws)
    )
    for draw in batch.draws:
        verdict = Screened("limits", rejection, batch.released_at, approved=draw.approved, drawn=not rejection)
        task.emit(topics.operations, draw.operation_key, verdict)


@topology.treasury.on(GiveBack)
def give_back(task: Task, key: str, _: GiveBack) -> None:
    """Undoes the draw of an order that has failed. One that has yet to come will find that it has been here."""
    entry = task.tables.drawn.find(key)
    if entry is None or entry.at is not None:
        task.tables.drawn[key] = TreasuryEntry(amount_cents=0, at=None, expires_at=task.now + DAY)
    if entry is None or entry.at is None:
        return
    outflow = task.tables.outflow[keys.TREASURY]
    outflow.give_back(entry.amount_cents, entry.at)
    task.tables.outflow[keys.TREASURY] = outflow
    if ispb := entry.participant:
        position = positions.position_of(task, ispb)
        position.count(-entry.amount_cents, entry.at, task.now)
        positions.book(task, ispb, position, entry.amount_cents, kind="reversal", reference=keys.last_part(key))


@topology.treasury.on(Booked)
def book_settled(task: Task, key: str, record: Booked) -> None:
    """Moves positions for what has settled, once. A payment that came through this gate was taken from its own then."""
    expires_at = record.at + task.timing.retention_ms
    if key not in task.tables.drawn and task.now < expires_at:
        for ispb, cents in record.changes:
            if ispb != task.ispb:
                position = positions.position_of(task, ispb)
                positions.book(task, ispb, position, cents, kind=record.kind, reference=record.reference)
    task.tables.drawn[key] = TreasuryEntry(amount_cents=0, at=None, expires_at=expires_at)


def _draw(task: Task, payer_ispb: str, draws: list[Draw]) -> Rejection | None:
    """Counts all of these orders against the caps and their participant's position, or none of them."""
    now = task.now
    state = task.lane_state()
    caps = task.controls(state).caps
    outflow = task.tables.outflow.find(keys.TREASURY) or Outflow()
    position = positions.position_of(task, payer_ispb) if payer_ispb != task.ispb else None
    amounts_cents = [draw.amount_cents for draw in draws]

    rejection = STOPPED if state.stopped else None
    if position and not rejection:
        rejection = position.fault(positions.participant_of(task, payer_ispb), sum(amounts_cents), now)
    if not rejection and (cap := outflow.exceeded_cap(caps, amounts_cents, now)):
        lane_state.set_brake(task, state, stopped=True, reason=f"an order would have passed the cap of {cap}")
        rejection = STOPPED
    if not rejection:
        outflow.add(caps, amounts_cents, now)
        task.tables.outflow[keys.TREASURY] = outflow

    expires_at = now + DAY + max((cap.window_seconds for cap in caps), default=0) * SECOND
    for draw in draws:
        entry = TreasuryEntry(draw.amount_cents, at=None if rejection else now, expires_at=expires_at)
        if position and not rejection:
            position.count(draw.amount_cents, now, now)
            operation_id = keys.last_part(draw.operation_key)
            positions.book(task, payer_ispb, position, -draw.amount_cents, kind="payment", reference=operation_id)
            entry.participant = payer_ispb
            # It must be remembered for as long as its operation is open.
            entry.expires_at = None
        task.tables.drawn[keys.treasury_key(draw.operation_key)] = entry
    return rejection
