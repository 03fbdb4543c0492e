"""Keeps restored orders, at intake, until they may go on. pix/restored.py says when that is."""

from msgspec import msgpack

from cabine.agents import topology
from cabine.agents.base.stage import Result
from cabine.agents.base.task import Task
from cabine.agents.contracts import actions, keys, topics
from cabine.agents.contracts.actions import Command
from cabine.agents.contracts.records import StatementChecked
from cabine.pix.codes import Rejection
from cabine.pix.restored import RestoredOrder
from cabine.pix.time import HOUR, SECOND, Instant
from cabine.pix.transfers import key_of
from cabine.streams.lane import Refused
from cabine.tables import Tables
from cabine.tables.inbound_dedup import OrderRow

_REMIND_EVERY_MS = HOUR
_LOOK_FOR_RESUME_EVERY_MS = 5 * SECOND


@topology.general.on(RestoredOrder, StatementChecked)
def pass_on(task: Task, key: str, record: object) -> None:
    """Operators may write to the general stage, and not to intake."""
    task.emit(topics.intake, key, record)


@topology.intake.on(RestoredOrder)
def restore(task: Task, key: str, restored: RestoredOrder) -> None:
    """An order id that the lane knows has had its outcome, has been sent again, or has been restored already."""
    if key not in task.tables.orders:
        task.tables.orders[key] = OrderRow(restored.body_digest, issued_at=task.now)
        _go_on_or_wait(task, key, restored)


@topology.intake.on(StatementChecked)
def note_checked(task: Task, key: str, checked: StatementChecked) -> None:
    restored = task.tables.restored.find(key)
    if restored and checked.is_orphan:
        # Its id is taken, so it cannot leave. It is parked, for operators to attach to the orphan.
        _send_on(task, key, restored, fault=None)
    elif restored:
        restored.is_checked = True
        _go_on_or_wait(task, key, restored)


def note_sent_again(task: Task, key: str) -> None:
    """The core has sent the same order again, so it still wants it paid."""
    if restored := task.tables.restored.find(key):
        restored.is_confirmed = True
        _go_on_or_wait(task, key, restored)


def note_imported(task: Task, key: str) -> None:
    """The order turns out to have had an outcome, or to have been paid."""
    if restored := task.tables.restored.find(key):
        _forget(task, key, restored)


@topology.intake.on_due(Tables.restored)
def look_again(task: Task, key: str, restored: RestoredOrder, as_of: Instant) -> None:
    waits_for = _go_on_or_wait(task, key, restored)
    if waits_for in ("statement", "core"):
        text = f"An order from the lost site still waits for the {waits_for}."
        task.alert("restored_order_waiting", text, restored.transfer.operation_id)


@topology.intake.obeys(
    actions.DropRestored, key=lambda task, action, _: keys.order_key(action.client_id, action.order_id)
)
def drop(task: Task, key: str, action: actions.DropRestored, _: Command) -> Result:
    restored = task.tables.restored.find(key)
    if restored is None:
        raise Refused("not_allowed", "no such restored order is waiting")
    if not restored.is_checked:
        raise Refused("not_allowed", "it may have been paid: run `cabine recover statement` first")
    _send_on(task, key, restored, Rejection(by="operators", cause="cancelled", detail=action.reason))
    return {}


def _go_on_or_wait(task: Task, key: str, restored: RestoredOrder) -> str | None:
    """Returns what the order waits for, if it still does."""
    waits_for = restored.waits_for(stopped=task.lane_state().stopped)
    if waits_for is None:
        _send_on(task, key, restored, fault=None)
        return None
    restored.look_at = task.now + (_LOOK_FOR_RESUME_EVERY_MS if waits_for == "resume" else _REMIND_EVERY_MS)
    task.tables.restored[key] = restored
    view = {
        "client_id": restored.order.client_id,
        "order_id": restored.order.order_id,
        "amount_cents": restored.transfer.amount_cents,
        "send_at": restored.context and restored.context.send_at,
        "waits_for": waits_for,
        # For `cabine recover statement`.
        "restored": msgpack.encode(restored),
    }
    task.show("restored", restored.transfer.operation_id, view)
    return waits_for


def _send_on(task: Task, key: str, restored: RestoredOrder, fault: Rejection | None) -> None:
    _forget(task, key, restored)
    task.emit(topics.operations, key_of(restored.transfer), restored.as_ordered(task.now, fault))


def _forget(task: Task, key: str, restored: RestoredOrder) -> None:
    del task.tables.restored[key]
    task.show("restored", restored.transfer.operation_id, None)
