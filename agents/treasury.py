"""Treasury: the caps on all that leaves a lane, and the lane's state: whether it is stopped, and its controls."""

import msgspec

from agents import actions, topics
from agents.actions import Command
from agents.records import GiveBack, Start
from agents.stage import LANE_STATE, Result, Stage
from pix.brake import STOPPED, LaneState, Outflow
from pix.facts import Screened, Screening
from pix.time import DAY, SECOND
from streams.lane import Refused
from tables.rows import Drawn

# The one routing key of this stage.
TREASURY = "treasury"


class Treasury(Stage):
    def register(self) -> None:
        self.takes(topics.treasury, Screening, self._screen)
        self.takes(topics.treasury, GiveBack, self._give_back)
        self.takes(topics.treasury, Start, lambda _, start: self._show(self.lane_state()))
        self.takes(topics.operations, LaneState, self._copy)
        for action, handler in (
            (actions.Stop, self._stop),
            (actions.Resume, self._resume),
            (actions.SetControls, self._set),
        ):
            self.obeys(action, topics.treasury, handler, key=lambda _: TREASURY)
        self.tables.drawn.expire(topics.treasury)
        self.processor.greetings.append((topics.treasury, TREASURY, Start()))

    def _screen(self, key: str, order: Screening) -> None:
        if key in self.tables.drawn or self.now >= order.deadline_at:
            return
        state, amount_cents = self.lane_state(), order.transfer.amount_cents
        brake, outflow = self.controls(state).brake, self.tables.outflow.find(TREASURY) or Outflow()
        caps = brake.caps if brake else []
        if not state.stopped and (cap := outflow.passed(caps, amount_cents, self.now)):
            state = self._brake(state, True, self.now, f"an order would have passed the cap of {cap}")
        if not state.stopped:
            outflow.add(caps, amount_cents, self.now)
            self.tables.outflow[TREASURY] = outflow
        expires_at = self.now + DAY + max((cap.window_seconds for cap in caps), default=0) * SECOND
        self.tables.drawn[key] = Drawn(amount_cents, None if state.stopped else self.now, expires_at)
        self.emit(topics.operations, order.operation_key, Screened("treasury", STOPPED if state.stopped else None))

    def _give_back(self, key: str, _: GiveBack) -> None:
        drawn = self.tables.drawn.find(key)
        if drawn is not None and drawn.at is not None:
            outflow = self.tables.outflow[TREASURY]
            outflow.give_back(drawn.amount_cents, drawn.at)
            self.tables.outflow[TREASURY], self.tables.drawn[key] = outflow, Drawn(0, None, drawn.expires_at)

    def _stop(self, _: str, command: Command) -> Result:
        self._brake(self.lane_state(), True, command.issued_at, f"{command.actor}: {command.action.reason}")
        return {}

    def _resume(self, _: str, command: Command) -> Result:
        state = self.lane_state()
        if not state.stopped or command.issued_at <= state.braked_at:
            raise Refused("not_allowed", "the lane is not stopped, or was stopped again after this was confirmed")
        self._brake(state, False, self.now, f"{command.proposer} and {command.actor}: {command.action.reason}")
        return {}

    def _set(self, _: str, command: Command) -> Result:
        state = self.lane_state()
        if command.issued_at <= state.controls_set_at:
            raise Refused("not_allowed", "later controls have been set")
        self._change(state, controls=msgspec.json.encode(command.action.controls), controls_set_at=command.issued_at)
        return {}

    def _brake(self, state: LaneState, stopped: bool, at: int, reason: str) -> LaneState:
        if stopped and not state.stopped:
            self.alert("lane_stopped", f"Outgoing payments are stopped: {reason}.")
        return self._change(state, stopped=stopped, braked_at=max(at, self.now, state.braked_at), reason=reason)

    def _change(self, state: LaneState, **changes: object) -> LaneState:
        self.tables.lane_state[LANE_STATE] = state = msgspec.structs.replace(
            state, version=state.version + 1, **changes
        )
        self.emit(topics.operations, LANE_STATE, state)
        self.emit(topics.lane_state, "state", state)
        self._show(state)
        return state

    def _copy(self, key: str, state: LaneState) -> None:
        if state.version > self.lane_state().version:
            self.tables.lane_state[key] = state

    def _show(self, state: LaneState) -> None:
        view = {"state": "stopped" if state.stopped else "running", "text": state.reason}
        source = {"source": "operators" if state.controls else "settings"}
        self.show("lane", "state", view | source | {"controls": msgspec.to_builtins(self.controls(state))})
