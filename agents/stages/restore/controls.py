"""Restores what operators and customers had set. The lane comes back stopped: the mirror may have missed a stop."""

from cabine.agents import topology
from cabine.agents.base.stage import Result
from cabine.agents.base.task import Task
from cabine.agents.contracts import actions, keys, topics
from cabine.agents.contracts.actions import Command
from cabine.agents.contracts.records import RestoredLimits, RestoredTreasury
from cabine.agents.stages.treasury import lane_state, positions
from cabine.pix.limits import Account
from cabine.streams.lane import Refused


@topology.general.on(RestoredTreasury, RestoredLimits)
def pass_on(task: Task, key: str, record: object) -> None:
    """Operators may write to the general stage, and not to those two."""
    task.emit(topics.limits if isinstance(record, RestoredLimits) else topics.treasury, key, record)


@topology.limits.on(RestoredLimits)
def restore_limits(task: Task, key: str, record: RestoredLimits) -> None:
    """A limit that has been set at this site is the newer."""
    account = task.tables.accounts.find(key) or Account()
    account.choices = record.choices | account.choices
    task.tables.accounts[key] = account


@topology.treasury.on(RestoredTreasury)
def restore_treasury(task: Task, _: str, record: RestoredTreasury) -> None:
    """Does so once. Running the command again neither doubles a position nor undoes what operators have done since."""
    state = task.lane_state()
    if state.restored_from:
        return
    lost = record.state
    if record.outflow and keys.TREASURY not in task.tables.outflow:
        task.tables.outflow[keys.TREASURY] = record.outflow
    for ispb, participant in record.participants.items():
        positions.store_participant(task, ispb, participant)
    for ispb, position in record.positions.items():
        balance_cents = position.balance_cents
        position.balance_cents = positions.position_of(task, ispb).balance_cents
        positions.book(task, ispb, position, balance_cents, kind="restored", reference=record.mirror_id)

    # A participant with no position in the mirror may have been funded in the seconds that it missed.
    with_positions = {*record.positions, *task.policy(lost).indirect_ispbs}
    lane_state.change(
        task,
        state,
        controls=lost.controls,
        controls_set_at=lost.controls_set_at,
        controls_version=state.controls_version + 1,
        indirects=lost.indirects,
        restored_from=record.mirror_id,
        unconfirmed=sorted(with_positions),
    )
    reason = "restored from a mirror" + (f", where it was stopped by {lost.reason}" if lost.stopped else "")
    lane_state.set_brake(task, task.lane_state(), stopped=True, reason=reason)


@topology.treasury.obeys(actions.ConfirmPosition, key=positions.command_key)
def confirm_position(task: Task, _: str, action: actions.ConfirmPosition, command: Command) -> Result:
    state = task.lane_state()
    if action.ispb not in state.unconfirmed:
        raise Refused("not_allowed", "that position is not waiting to be confirmed")
    lane_state.change(task, state, unconfirmed=[ispb for ispb in state.unconfirmed if ispb != action.ispb])
    return {"balance_cents": positions.position_of(task, action.ispb).balance_cents}
