"""What every stage is given, and what they all do alike."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from msgspec import Struct, json, structs

from cabine.agents.contracts import alerts, topics
from cabine.agents.contracts.actions import ACTIONS, Action, Command
from cabine.agents.contracts.audit import audited
from cabine.agents.contracts.records import Outgoing, ProposalChecked
from cabine.agents.stages.setup import Setup
from cabine.pix import ids, proposals, text
from cabine.pix.brake import LaneState
from cabine.pix.controls import Controls
from cabine.pix.facts import Inadmissible, Role
from cabine.pix.policy import Policy
from cabine.pix.time import MINUTE, Instant
from cabine.spi import bucket, envelope
from cabine.spi.messages.common import AnyType
from cabine.spi.xml import BadMessage
from cabine.streams.lane import EVERYWHERE, Refused
from cabine.streams.processor import AnyTopic, Declined, Processor
from cabine.tables import Tables
from cabine.tables.rows import SentMessage, Trace

R = TypeVar("R")
# What a command came to, or None if some later record will say.
Result: TypeAlias = dict[str, Any] | None

_RANKS = {"answer": 0, "transfer": 1}
LANE_STATE = EVERYWHERE + "state"
_UNTOUCHED = LaneState()
_decode_controls = lru_cache(maxsize=2)(json.Decoder(Controls).decode)
# A command that is older than this, or a replay of one, is not obeyed.
COMMAND_LIFETIME_MS = 10 * MINUTE


class _Route(NamedTuple):
    topic: AnyTopic
    key: Callable[[Command], str]
    handler: Callable[[str, Command], Result]
    version: Callable[[str, Command], str | None]


@dataclass
class Wiring:
    """Which handler takes each type of record on each stage's input, and which obeys each command."""

    handlers: dict[AnyTopic, dict[type, Callable[[str, Any], None]]] = field(default_factory=dict)
    routes: dict[str, _Route] = field(default_factory=dict)

    def dispatcher(self, topic: AnyTopic) -> Callable[[str, Any], None]:
        handlers = self.handlers[topic]

        def dispatch(key: str, record: Any) -> None:
            try:
                handlers[type(record)](key, record)
            except Inadmissible as error:
                raise Refused(*error.args) from None

        return dispatch


class Stage:
    """A stage, or one concern of a stage. `register` says which records, commands and timers it takes."""

    def __init__(self, processor: Processor, tables: Tables, setup: Setup, wiring: Wiring) -> None:
        self.processor, self.tables, self.setup, self._wiring = processor, tables, setup, wiring
        self.ispb, self.timing, self.emit = setup.policy.ispb, setup.policy.timing, processor.emit
        self.register()

    def register(self) -> None:
        raise NotImplementedError

    def takes(self, topic: AnyTopic, kind: type[R], handler: Callable[[str, R], None]) -> None:
        self._wiring.handlers.setdefault(topic, {})[kind] = handler

    def obeys(
        self,
        action: type[Action],
        topic: AnyTopic,
        handler: Callable[[str, Command], Result],
        key: Callable[[Command], str] = lambda command: command.id,
        version: Callable[[str, Command], str | None] = lambda key, command: None,
    ) -> None:
        """Has `handler` obey an action, once, on the partition of its `key`.

        A handler that raises `Refused` or `Inadmissible` is undone, and its operator is told why. That of an action
        which takes two operators also runs when it is proposed, and is then always undone. `version` names the state
        of what such an action changes, which must be the same when it is confirmed.
        """
        self._wiring.routes[action.name] = _Route(topic, key, handler, version)
        self.takes(topic, Command, self._obey)

    @property
    def now(self) -> Instant:
        return self.processor.now

    @property
    def policy(self) -> Policy:
        """With the indirect participants that have been registered or removed since the settings were written."""
        return self.policy_under(self.lane_state())

    def policy_under(self, state: LaneState) -> Policy:
        policy = self.setup.policy
        if not state.indirects:
            return policy
        settled_for = dict.fromkeys(policy.indirect_ispbs, True) | state.indirects
        return replace(policy, indirect_ispbs=frozenset(ispb for ispb, active in settled_for.items() if active))

    def lane_state(self) -> LaneState:
        return self.tables.lane_state.find(LANE_STATE) or _UNTOUCHED

    def controls(self, state: LaneState) -> Controls:
        """Those that operators have set, or else the settings'. A lane that needs a cap is never without one."""
        if not state.controls:
            return self.setup.controls
        controls = _decode_controls(state.controls)
        if self.setup.policy.needs_cap and not controls.bounds_outflow:
            return controls.with_caps_of(self.setup.controls)
        return controls

    def alert(self, kind: str, text: str, subject: str | None = None) -> None:
        self.emit(*alerts.alert(self.ispb, self.now, kind, text, subject))

    def show(self, kind: str, name: str, view: dict[str, Any] | None) -> None:
        """Sets, or with None removes, something that the API and the console display."""
        self.emit(topics.views, f"{kind}/{name}", None if view is None else {"at": self.now} | view)

    def route(self, command: Command) -> None:
        route = self._wiring.routes[command.name]
        self.emit(route.topic, route.key(command), command)

    def conclude(self, command: Command, state: str, result: dict[str, Any]) -> None:
        subject = command.arguments.get("operation_id") or command.arguments.get("parked_id")
        detail = {"command_id": command.id, "arguments": command.arguments, "proposer": command.proposer} | result
        self.show("command", command.id, {"action": command.name, "by": command.actor, "state": state} | result)
        self.emit(*audited(self.ispb, self.now, command.actor, command.name, subject, state, detail))

    def mint_message_id(self) -> str:
        return ids.mint_message_id(self.ispb, self.now, self.processor.entropy(11))

    def check(self, kind: AnyType, body: Struct) -> None:
        """Holds a message made of someone's input to our own reader and to its XSD, by writing it and reading it."""
        try:
            unsigned = envelope.write(
                kind, self.setup.version(kind), body, self.ispb, ids.SPI_ISPB, "M" + "0" * 31, self.now
            )
            message = envelope.read(unsigned.to_bytes())
            if message.body() != body or text.has_foreign(unsigned.document):
                raise Refused("invalid", "it has a negative amount, or characters that the SPI does not take")
            if self.setup.catalog:
                self.setup.catalog.validate(message, signed=False)
        except (BadMessage, OverflowError) as error:
            raise Refused("invalid", str(error)) from None

    def post(
        self,
        kind: AnyType,
        body: Struct,
        message_id: str,
        role: Role,
        send_by: Instant,
        operation_keys: list[str],
        needs_taking: bool = False,
        scheduled: bool = False,
    ) -> None:
        """Commits a message to its outbox: the point of no return."""
        version, tokens = self.setup.version(kind), bucket.cost(kind.name, len(operation_keys))
        unsigned = envelope.write(kind, version, body, self.ispb, ids.SPI_ISPB, message_id, self.now)
        certificate_id = self.setup.certificate_id
        message = Outgoing(
            message_id, role, unsigned, certificate_id, send_by, tokens, operation_keys, needs_taking, self.now
        )
        outboxes = topics.OUTBOXES["secondary" if scheduled or kind.secondary else "primary"]
        self.emit(outboxes[_RANKS.get(role, 2)], message_id, message)
        self.emit(topics.inbox, message_id, SentMessage(message_id, role, operation_keys))

    def _obey(self, key: str, command: Command) -> None:
        # A confirmation lends its id to the proposal, and the two may be obeyed on one partition.
        trace_key = f"{key.partition('/')[0]}/{command.name}/{command.id}"
        if trace_key in self.tables.obeyed:
            return
        route = self._wiring.routes[command.name]

        def end(state: str, result: Result) -> None:
            """A refusal leaves a trace too, or a replay could be obeyed once its cause had gone."""
            self.tables.obeyed[trace_key] = Trace(command.issued_at + COMMAND_LIFETIME_MS + 1)
            if result is not None:
                self.conclude(command, state, result)

        try:
            if abs(self.now - command.issued_at) > COMMAND_LIFETIME_MS:
                raise Refused("too_old", "the command came too late to be obeyed: give it again")
            version = route.version(key, command)
            if command.proposer:
                proposals.check_version(proposed_for=command.version, current=version)
            result = route.handler(key, command)
        except (Refused, Inadmissible) as error:
            raise Declined(partial(end, "refused", {"reason": error.args[-1]})) from None
        if ACTIONS[command.name].takes_two and command.proposer is None:
            checked = ProposalChecked(structs.replace(command, version=version))
            raise Declined(partial(self.emit, topics.operations, command.id, checked))
        end("done", result)
