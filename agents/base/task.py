"""What a handler works with."""

from dataclasses import replace
from typing import Any

from msgspec import json

from cabine.agents.base.packer import Packer
from cabine.agents.base.setup import Setup
from cabine.agents.contracts import alerts, keys, topics
from cabine.agents.contracts.records import Raised
from cabine.pix import ids
from cabine.pix.brake import LaneState
from cabine.pix.controls import Controls
from cabine.pix.policy import Policy
from cabine.pix.time import Instant
from cabine.streams.lane import partition_of
from cabine.streams.processor import Processor
from cabine.tables import Tables

_TRIES_FOR_A_NEAR_ID = 8


class Task:
    """The tables, the clock, the settings and the outputs, on the partition of the record at hand."""

    def __init__(self, processor: Processor, tables: Tables, setup: Setup) -> None:
        self.processor = processor
        self.tables = tables
        self.setup = setup
        self.ispb = setup.policy.ispb
        self.timing = setup.policy.timing
        self.seals = processor.lane.seals
        self.packer = Packer(processor, self.mint_message_id)
        # Until operators switch a lane from format 1, it stores nothing that the release before could not read.
        self.is_format_1 = processor.lane.format == 1
        # As `emit(topic, key, record)`.
        self.emit = processor.emit
        # The latest that have been decoded, each with the bytes that it came from.
        self._state = LaneState()
        self._state_row: bytes | None = None
        self._controls = setup.controls
        self._encoded_controls: bytes | None = None

    @property
    def now(self) -> Instant:
        return self.processor.now

    def lane_state(self) -> LaneState:
        """What operators have changed: the brake, the controls and the indirect participants. Do not change it."""
        # With a thousand rules it is large, and every fact needs it. So it is decoded only when it has changed.
        row = self.tables.lane_state.stored(keys.LANE_STATE)
        if row is not self._state_row:
            if row != self._state_row:
                self._state = self.tables.lane_state.find(keys.LANE_STATE) or LaneState()
            self._state_row = row
        return self._state

    def policy(self, state: LaneState | None = None) -> Policy:
        """The settings' policy, with the indirect participants that have been registered or removed since."""
        policy = self.setup.policy
        changes = (state or self.lane_state()).indirects
        if not changes:
            return policy
        settled_for = dict.fromkeys(policy.indirect_ispbs, True) | changes
        return replace(policy, indirect_ispbs=frozenset(ispb for ispb, active in settled_for.items() if active))

    def controls(self, state: LaneState | None = None) -> Controls:
        """Those that operators have set, or else the settings'. A lane that needs a cap is never without one."""
        encoded = (state or self.lane_state()).controls
        if not encoded:
            return self.setup.controls
        if encoded is not self._encoded_controls:
            controls = json.decode(encoded, type=Controls)
            lacks_cap = self.setup.policy.needs_cap and not controls.bounds_outflow
            self._controls = controls.with_caps_of(self.setup.controls) if lacks_cap else controls
            self._encoded_controls = encoded
        return self._controls

    def alert(self, kind: str, text: str, subject: str | None = None, cause: str = "") -> None:
        """Raises an alert. One of a kind that can flood is first counted with the others of its cause."""
        if kind in alerts.FLOODING and not self.is_format_1:
            self.emit(topics.operations, keys.flood_key(kind, cause), Raised(kind, text, subject))
        else:
            self.alert_now(kind, text, subject)

    def alert_now(self, kind: str, text: str, subject: str | None, count: int = 1) -> None:
        self.emit(*alerts.alert(self.ispb, self.now, kind, text, subject, count))

    def show(self, kind: str, name: str, view: dict[str, Any] | None) -> None:
        """Sets, or with None removes, something that the API and the console display."""
        self.emit(topics.views, f"{kind}/{name}", None if view is None else {"at": self.now} | view)

    def mint_message_id(self) -> str:
        """Prefers one whose partition this worker owns, since records about the message are kept under it."""
        processor = self.processor
        for _ in range(_TRIES_FOR_A_NEAR_ID):
            message_id = ids.mint_message_id(self.ispb, self.now, processor.entropy(11))
            if processor.is_near(partition_of(message_id.encode(), processor.lane.partitions)):
                break
        return message_id
