"""Treasury: the caps on all that leaves a lane, indirect participants' positions, and the brake."""

import msgspec

from agents import actions, topics
from agents.actions import Command
from agents.positions import TREASURY, Bookkeeping
from agents.records import Booked, GiveBack, Start
from agents.stage import Result
from pix.brake import STOPPED, LaneState, Outflow
from pix.facts import Screened, Screening
from pix.time import DAY, SECOND
from streams.lane import Refused
from tables.rows import Drawn


class Treasury(Bookkeeping):
    def register(self) -> None:
        self.takes(topics.treasury, Screening, self._screen)
        self.takes(topics.treasury, GiveBack, self._give_back)
        self.takes(topics.treasury, Start, self._start)
        self.takes(topics.treasury, Booked, self._booked)
        self.takes(topics.operations, LaneState, self._copy)
        for action, handler in (
            (actions.Stop, self._stop),
            (actions.Resume, self._resume),
            (actions.SetControls, self._set),
        ):
            self.obeys(action, topics.treasury, handler, key=lambda _: TREASURY)
        self.tables.drawn.expire(topics.treasury)
        self.processor.greetings.append((topics.treasury, TREASURY, Start()))

    def _start(self, _: str, start: Start) -> None:
        self.show_state(self.lane_state())
        for ispb in self.setup.policy.indirect_ispbs:
            self.show_participant(ispb, self.participant(ispb))

    def _screen(self, key: str, order: Screening) -> None:
        if key in self.tables.drawn or self.now >= order.deadline_at:
            return
        state, amount_cents = self.lane_state(), order.transfer.amount_cents
        brake, outflow = self.controls(state).brake, self.tables.outflow.find(TREASURY) or Outflow()
        caps, payer = brake.caps if brake else [], order.transfer.payer_ispb
        position = self.position(payer) if payer != self.ispb else None
        rejection = position.fault(self.participant(payer), amount_cents, self.now) if position else None
        if not (rejection or state.stopped) and (cap := outflow.passed(caps, amount_cents, self.now)):
            state = self._brake(state, True, self.now, f"an order would have passed the cap of {cap}")
        rejection = STOPPED if state.stopped else rejection
        expires_at = self.now + DAY + max((cap.window_seconds for cap in caps), default=0) * SECOND
        drawn = Drawn(amount_cents, None if rejection else self.now, expires_at)
        if not rejection:
            outflow.add(caps, amount_cents, self.now)
            self.tables.outflow[TREASURY] = outflow
        if position and not rejection:
            position.count(amount_cents, self.now, self.now)
            self.book(payer, position, -amount_cents, "payment", order.transfer.operation_id)
            # It must be remembered for as long as its operation is open.
            drawn.participant, drawn.expires_at = payer, None
        self.tables.drawn[key] = drawn
        self.emit(topics.operations, order.operation_key, Screened("treasury", rejection))

    def _give_back(self, key: str, _: GiveBack) -> None:
        drawn = self.tables.drawn.find(key)
        if drawn is None or drawn.at is None:
            return
        outflow = self.tables.outflow[TREASURY]
        outflow.give_back(drawn.amount_cents, drawn.at)
        self.tables.outflow[TREASURY] = outflow
        if drawn.participant:
            position = self.position(drawn.participant)
            position.count(-drawn.amount_cents, drawn.at, self.now)
            self.book(drawn.participant, position, drawn.amount_cents, "reversal", key.rpartition("/")[2])
        self.tables.drawn[key] = Drawn(0, None, self.now + DAY)

    def _booked(self, key: str, record: Booked) -> None:
        """A payment that came through here was taken from its position then. Anything else is booked now, once."""
        expires_at = record.at + self.timing.retention_ms
        if key not in self.tables.drawn and self.now < expires_at:
            for ispb, cents in record.changes:
                if ispb != self.ispb:
                    self.book(ispb, self.position(ispb), cents, record.kind, record.reference)
        self.tables.drawn[key] = Drawn(0, None, expires_at)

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
        self.change(state, controls=msgspec.json.encode(command.action.controls), controls_set_at=command.issued_at)
        return {}

    def _brake(self, state: LaneState, stopped: bool, at: int, reason: str) -> LaneState:
        if stopped and not state.stopped:
            self.alert("lane_stopped", f"Outgoing payments are stopped: {reason}.")
        return self.change(state, stopped=stopped, braked_at=max(at, self.now, state.braked_at), reason=reason)

    def _copy(self, key: str, state: LaneState) -> None:
        if state.version > self.lane_state().version:
            self.tables.lane_state[key] = state
