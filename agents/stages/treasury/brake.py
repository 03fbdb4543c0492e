"""Treasury: the caps on all that leaves a lane, indirect participants' positions, and the brake."""

from hashlib import sha256

import msgspec

from cabine.agents.contracts import actions, topics
from cabine.agents.contracts.actions import Command
from cabine.agents.contracts.records import BatchScreening, Booked, Draw, GiveBack
from cabine.agents.stages.stage import Result
from cabine.agents.stages.treasury.positions import TREASURY, Bookkeeping
from cabine.pix import brake
from cabine.pix.brake import STOPPED, LaneState, Outflow
from cabine.pix.codes import Rejection
from cabine.pix.facts import Screened, Screening
from cabine.pix.screening import STALE
from cabine.pix.time import DAY, SECOND
from cabine.streams.lane import Refused
from cabine.tables.rows import TreasuryEntry


def _one_key(_: Command) -> str:
    return TREASURY


class Treasury(Bookkeeping):
    def register(self) -> None:
        self.takes(topics.treasury, Screening, self._screen)
        self.takes(topics.treasury, BatchScreening, self._screen_batch)
        self.takes(topics.treasury, GiveBack, self._give_back)
        self.takes(topics.treasury, Booked, self._booked)
        self.takes(topics.operations, LaneState, self._copy)
        self.obeys(actions.Stop, topics.treasury, self._stop, key=_one_key)
        self.obeys(actions.Resume, topics.treasury, self._resume, key=_one_key, version=self._brake_version)
        self.obeys(actions.SetControls, topics.treasury, self._set, key=_one_key, version=self._controls_version)
        self.tables.drawn.expire(topics.treasury)

    def _screen(self, key: str, order: Screening) -> None:
        if key in self.tables.drawn or self.now >= order.deadline_at:
            return
        rejection = self._draw(order.transfer.payer_ispb, [Draw(order.operation_key, order.transfer.amount_cents)])
        self.emit(topics.operations, order.operation_key, Screened("treasury", rejection))

    def _screen_batch(self, _: str, batch: BatchScreening) -> None:
        """Its members' operations are still at the limits gate, so one verdict answers for both gates."""
        if f"{TREASURY}/{batch.draws[0].operation_key}" in self.tables.drawn:
            return
        state, largest_cents = self.lane_state(), max(draw.amount_cents for draw in batch.draws)
        rejection = (
            (STALE if self.now >= batch.deadline_at else None)
            or brake.fault(self.controls(state).brake, state.stopped, largest_cents, self.now)
            or self._draw(batch.payer_ispb, batch.draws)
        )
        for draw in batch.draws:
            verdict = Screened("limits", rejection, batch.released_at, approved=draw.approved, drawn=not rejection)
            self.emit(topics.operations, draw.operation_key, verdict)

    def _draw(self, payer_ispb: str, draws: list[Draw]) -> Rejection | None:
        """Counts all of these orders against the caps and their participant's position, or none of them."""
        state = self.lane_state()
        caps = self.controls(state).caps
        outflow = self.tables.outflow.find(TREASURY) or Outflow()
        position = self.position(payer_ispb) if payer_ispb != self.ispb else None
        amounts_cents = [draw.amount_cents for draw in draws]

        rejection = STOPPED if state.stopped else None
        if position and not rejection:
            rejection = position.fault(self.participant(payer_ispb), sum(amounts_cents), self.now)
        if not rejection and (cap := outflow.passed(caps, amounts_cents, self.now)):
            self._brake(state, True, f"an order would have passed the cap of {cap}")
            rejection = STOPPED
        if not rejection:
            outflow.add(caps, amounts_cents, self.now)
            self.tables.outflow[TREASURY] = outflow

        expires_at = self.now + DAY + max((cap.window_seconds for cap in caps), default=0) * SECOND
        for draw in draws:
            drawn = TreasuryEntry(draw.amount_cents, None if rejection else self.now, expires_at)
            if position and not rejection:
                position.count(draw.amount_cents, self.now, self.now)
                self.book(payer_ispb, position, -draw.amount_cents, "payment", draw.operation_key.rpartition("/")[2])
                # It must be remembered for as long as its operation is open.
                drawn.participant, drawn.expires_at = payer_ispb, None
            self.tables.drawn[f"{TREASURY}/{draw.operation_key}"] = drawn
        return rejection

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
        self.tables.drawn[key] = TreasuryEntry(0, None, self.now + DAY)

    def _booked(self, key: str, record: Booked) -> None:
        """A payment that came through here was taken from its position then. Anything else is booked now, once."""
        expires_at = record.at + self.timing.retention_ms
        if key not in self.tables.drawn and self.now < expires_at:
            for ispb, cents in record.changes:
                if ispb != self.ispb:
                    self.book(ispb, self.position(ispb), cents, record.kind, record.reference)
        self.tables.drawn[key] = TreasuryEntry(0, None, expires_at)

    def _stop(self, _: str, command: Command) -> Result:
        state = self.lane_state()
        if state.stopped:
            # The first stop's author, reason and time stand. A resume that was proposed before this one does not.
            self.change(state, brake_version=state.brake_version + 1)
            return {"already_stopped_by": state.reason}
        self._brake(state, True, f"{command.actor}: {command.action.reason}")
        return {}

    def _resume(self, _: str, command: Command) -> Result:
        state = self.lane_state()
        if not state.stopped:
            raise Refused("not_allowed", "the lane is not stopped")
        self._brake(state, False, f"{command.proposer} and {command.actor}: {command.action.reason}")
        return {}

    def _brake(self, state: LaneState, stopped: bool, reason: str) -> None:
        if stopped:
            self.alert("lane_stopped", f"Outgoing payments are stopped: {reason}.")
        braked_at = max(self.now, state.braked_at)
        self.change(state, stopped=stopped, braked_at=braked_at, reason=reason, brake_version=state.brake_version + 1)

    def _brake_version(self, key: str, command: Command) -> str:
        return str(self.lane_state().brake_version)

    def _set(self, _: str, command: Command) -> Result:
        state, controls = self.lane_state(), command.action.controls
        if mistake := next(controls.mistakes(self.setup.policy.needs_cap), None):
            raise Refused("not_allowed", mistake)
        self.change(
            state,
            controls=msgspec.json.encode(controls),
            controls_set_at=self.now,
            controls_version=state.controls_version + 1,
        )
        return {}

    def _controls_version(self, key: str, command: Command) -> str:
        """Until operators have set any, the controls change with the settings, which nothing counts."""
        state = self.lane_state()
        return f"{state.controls_version} {sha256(msgspec.json.encode(self.controls(state))).hexdigest()[:16]}"

    def _copy(self, key: str, state: LaneState) -> None:
        if state.version > self.lane_state().version:
            self.tables.lane_state[key] = state
