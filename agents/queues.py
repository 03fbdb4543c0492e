"""The queues that operators work: parked records, and reconciliation breaks."""

from msgspec.structs import replace

from agents import actions, topics
from agents.actions import Command
from agents.records import AuthenticOrder, Draft, Outgoing
from agents.stage import Result, Stage
from pix.codes import Rejection
from pix.facts import Ordered
from streams.lane import Refused
from streams.parking import PARKED, Parked
from streams.seal import BrokenSeal


def _parked(command: Command) -> Parked:
    assert command.parked is not None
    return command.parked


class Queues(Stage):
    def register(self) -> None:
        self.obeys(actions.Redrive, topics.general, self._redrive)
        self.obeys(actions.Dismiss, topics.general, self._dismiss)
        self.obeys(actions.ResolveBreak, topics.general, self._resolve_break)

    def _redrive(self, _: str, command: Command) -> Result:
        parked = _parked(command)
        try:
            self.processor.redrive(parked, topics.BY_NAME[parked.topic])
        except BrokenSeal as error:
            raise Refused("broken_seal", str(error)) from None
        return {}

    def _dismiss(self, _: str, command: Command) -> Result:
        parked = _parked(command)
        topic, key = topics.BY_NAME[parked.topic], parked.record.key.decode(errors="replace")
        try:
            if topic is topics.orders:
                topic, (key, record) = topics.intake, self.setup.authenticate(parked.record)
            else:
                record = self.processor.lane.open(topic, parked.record, parked.topic_name)
        except (Refused, BrokenSeal, ValueError):
            record = None  # Nobody that we know wrote it, so nobody is owed an outcome.

        if isinstance(record, Draft | Outgoing) or parked.cause == "matches_orphan":
            raise Refused("not_allowed", "it may have reached the SPI, so only the SPI can end it: redrive it")
        if isinstance(record, AuthenticOrder | Ordered):
            fault = Rejection("operators", "dismissed", None, command.action.reason)
            self.emit(topic, key, replace(record, fault=fault))
        self.emit(PARKED, parked.id, None)
        return {}

    def _resolve_break(self, _: str, command: Command) -> Result:
        self.show("break", command.action.operation_id, None)
        return {}
