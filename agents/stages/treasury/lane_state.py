"""The lane's state: the brake, and the controls that operators have set. Only the treasury changes it."""

from hashlib import sha256

import msgspec

from cabine.agents import topology
from cabine.agents.base.stage import Result
from cabine.agents.base.task import Task
from cabine.agents.contracts import actions, keys, topics
from cabine.agents.contracts.actions import Action, Command
from cabine.pix.brake import LaneState
from cabine.streams.lane import Refused


def _one_key(task: Task, action: Action, command: Command) -> str:
    return keys.TREASURY


def _brake_version(task: Task, key: str, _: Action) -> str:
    return str(task.lane_state().brake_version)


def _controls_version(task: Task, key: str, _: Action) -> str:
    """Includes a hash, since until operators have set any, the controls change with the settings."""
    state = task.lane_state()
    return f"{state.controls_version} {sha256(msgspec.json.encode(task.controls(state))).hexdigest()[:16]}"


@topology.treasury.obeys(actions.Stop, key=_one_key)
def stop(task: Task, _: str, action: actions.Stop, command: Command) -> Result:
    state = task.lane_state()
    if state.stopped:
        # The first stop's author, reason and time stand. A resume that was proposed before this one does not.
        change(task, state, brake_version=state.brake_version + 1)
        return {"already_stopped_by": state.reason}
    set_brake(task, state, stopped=True, reason=f"{command.actor}: {action.reason}")
    return {}


@topology.treasury.obeys(actions.Resume, key=_one_key, version=_brake_version)
def resume(task: Task, _: str, action: actions.Resume, command: Command) -> Result:
    state = task.lane_state()
    if not state.stopped:
        raise Refused("not_allowed", "the lane is not stopped")
    if state.unconfirmed:
        raise Refused("not_allowed", f"`confirm-position` first, for {', '.join(state.unconfirmed)}")
    set_brake(task, state, stopped=False, reason=f"{command.proposer} and {command.actor}: {action.reason}")
    return {}


@topology.treasury.obeys(actions.SetControls, key=_one_key, version=_controls_version)
def set_controls(task: Task, key: str, action: actions.SetControls, _: Command) -> Result:
    if mistake := next(action.controls.mistakes(task.setup.policy.needs_cap), None):
        raise Refused("not_allowed", mistake)
    state = task.lane_state()
    change(
        task,
        state,
        controls=msgspec.json.encode(action.controls),
        controls_set_at=task.now,
        controls_version=state.controls_version + 1,
    )
    return {}


@topology.operations.on(LaneState)
def keep_copy(task: Task, key: str, state: LaneState) -> None:
    """Keeps each partition's copy of the state up to date."""
    if state.version > task.lane_state().version:
        task.tables.lane_state[key] = state


def set_brake(task: Task, state: LaneState, *, stopped: bool, reason: str) -> None:
    if stopped:
        task.alert("lane_stopped", f"Outgoing payments are stopped: {reason}.")
    braked_at = max(task.now, state.braked_at)
    change(task, state, stopped=stopped, braked_at=braked_at, reason=reason, brake_version=state.brake_version + 1)


def change(task: Task, state: LaneState, **changes: object) -> None:
    """Stores the next version of the state, and tells every partition, the link and the console."""
    state = msgspec.structs.replace(state, version=state.version + 1, **changes)
    task.tables.lane_state[keys.LANE_STATE] = state
    task.emit(topics.operations, keys.LANE_STATE, state)
    task.emit(topics.lane_state, "state", state)
    show(task, state)


def show(task: Task, state: LaneState) -> None:
    changed_at = state.braked_at if state.stopped else max(state.braked_at, state.controls_set_at)
    view = {
        "at": changed_at or task.now,
        "state": "stopped" if state.stopped else "running",
        "text": state.reason,
        "source": "operators" if state.controls else "settings",
        "controls": msgspec.to_builtins(task.controls(state)),
    }
    task.show("lane", "state", view | ({"restored_from": state.restored_from} if state.restored_from else {}))
