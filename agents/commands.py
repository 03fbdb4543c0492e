"""Commands: lets each through once, holds those that take two operators, and routes them to the stage that obeys."""

from msgspec import msgpack
from msgspec.structs import replace

from agents import actions, topics
from agents.actions import ACTIONS, Command
from agents.records import CommandReceived
from agents.stage import COMMAND_LIFETIME_MS, Result, Stage
from pix.time import Instant
from streams.lane import Refused
from streams.topic import Record
from tables.rows import SeenCommand


class Commands(Stage):
    def register(self) -> None:
        self.takes(topics.general, CommandReceived, self._admit)
        self.obeys(actions.Confirm, topics.general, self._confirm, key=lambda command: command.action.proposal_id)
        self.obeys(actions.Withdraw, topics.general, self._withdraw, key=lambda command: command.action.proposal_id)
        self.tables.commands.on_due(topics.general, self._forget)

    def receive(self, _: str, record: Record) -> None:
        """A command may be on any partition. It is admitted on the one that remembers its id."""
        command = self.processor.lane.open(topics.commands, record)
        self.emit(topics.general, command.id, CommandReceived(command))

    def _admit(self, key: str, record: CommandReceived) -> None:
        command = record.command
        if key in self.tables.commands:
            return
        # One that is too old goes straight to its stage, which refuses it.
        if ACTIONS[command.name].takes_two and abs(self.now - command.issued_at) <= COMMAND_LIFETIME_MS:
            self.tables.commands[key] = SeenCommand(self.now, msgpack.encode(command))
            self.show("proposal", key, {"action": command.name, "by": command.actor, "arguments": command.arguments})
            self.alert("approval_needed", f"A proposal to {command.name} waits for a second operator.", key)
            self.conclude(command, "proposed", {"proposal_id": key})
        else:
            self.tables.commands[key] = SeenCommand(self.now)
            self.route(command)

    def _take_proposal(self, key: str, command: Command) -> Command:
        row = self.tables.commands.find(key)
        if row is None or row.proposal is None:
            raise Refused("not_allowed", "there is no such proposal: it has been decided, or has expired")
        proposal = msgpack.decode(row.proposal, type=Command)
        if ACTIONS[proposal.name].role not in command.roles:
            raise Refused("not_allowed", f"this proposal takes the role `{ACTIONS[proposal.name].role}`")
        self.tables.commands[key] = SeenCommand(row.seen_at)
        self.show("proposal", key, None)
        return proposal

    def _confirm(self, key: str, command: Command) -> Result:
        proposal = self._take_proposal(key, command)
        if proposal.actor == command.actor:
            raise Refused("not_allowed", "whoever proposed it cannot confirm it")
        self.route(replace(proposal, id=command.id, actor=command.actor, proposer=proposal.actor, issued_at=self.now))
        return None

    def _withdraw(self, key: str, command: Command) -> Result:
        return {"withdrawn": self._take_proposal(key, command).name}

    def _forget(self, key: str, row: SeenCommand, as_of: Instant) -> None:
        del self.tables.commands[key]
        self.show("command", key, None)
        if row.proposal:
            self.show("proposal", key, None)
