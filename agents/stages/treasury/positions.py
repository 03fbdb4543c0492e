"""What the treasury's concerns share: the lane's state, the indirect participants, and their positions."""

from hashlib import sha256
from typing import Any

import msgspec

from cabine.agents.contracts import topics
from cabine.agents.stages.stage import LANE_STATE, Stage
from cabine.pix.brake import LaneState
from cabine.pix.participants import Participant, Position
from cabine.pix.time import Instant

# The one routing key of the treasury stage.
TREASURY = "treasury"


def entry(lane: str, participant: str, at: Instant, kind: str, reference: str, cents: int, balance: int | None) -> Any:
    """A line of a participant's statement, to emit."""
    event_id = sha256(f"{participant} {kind} {reference} {cents}".encode()).hexdigest()[:32]
    record = {"event_id": event_id, "lane": lane, "participant": participant, "occurred_at": at, "kind": kind}
    return (
        topics.positions,
        participant,
        record | {"reference": reference, "amount_cents": cents, "balance_cents": balance},
    )


class Bookkeeping(Stage):
    def participant(self, ispb: str) -> Participant:
        """Those in the settings were registered before this lane was, so they start as active."""
        listed = ispb in self.setup.policy.indirect_ispbs
        return self.tables.participants.find(f"{TREASURY}/{ispb}") or Participant(
            "active" if listed else "unregistered"
        )

    def position(self, ispb: str) -> Position:
        return self.tables.positions.find(f"{TREASURY}/{ispb}") or Position()

    def book(self, ispb: str, position: Position, cents: int, kind: str, reference: str) -> None:
        position.balance_cents += cents
        self.tables.positions[f"{TREASURY}/{ispb}"] = position
        self.emit(*entry(self.ispb, ispb, self.now, kind, reference, cents, position.balance_cents))

    def change(self, state: LaneState, **changes: object) -> LaneState:
        state = msgspec.structs.replace(state, version=state.version + 1, **changes)
        self.tables.lane_state[LANE_STATE] = state
        self.emit(topics.operations, LANE_STATE, state)
        self.emit(topics.lane_state, "state", state)
        self.show_state(state)
        return state

    def show_state(self, state: LaneState) -> None:
        changed_at = state.braked_at if state.stopped else max(state.braked_at, state.controls_set_at)
        view = {"at": changed_at or self.now, "state": "stopped" if state.stopped else "running", "text": state.reason}
        source = {"source": "operators" if state.controls else "settings"}
        self.show("lane", "state", view | source | {"controls": msgspec.to_builtins(self.controls(state))})

    def show_participant(self, ispb: str, participant: Participant) -> None:
        self.show("participant", ispb, {"at": participant.changed_at or self.now} | msgspec.structs.asdict(participant))
