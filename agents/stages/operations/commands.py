"""Commands: lets each through once, keeps proposals for their second operator, and routes each to the stage that obeys.

They are admitted in the operations stage, which is served first, so that no backlog delays a `stop`.
"""

from msgspec import msgpack
from msgspec.structs import replace

from cabine.agents.contracts import actions, topics
from cabine.agents.contracts.actions import ACTIONS, Command
from cabine.agents.contracts.records import CommandReceived, ProposalChecked
from cabine.agents.stages.stage import Result, Stage
from cabine.pix import proposals
from cabine.pix.time import Instant
from cabine.streams.lane import Refused
from cabine.streams.topic import Record
from cabine.tables.rows import SeenCommand


class Commands(Stage):
    def register(self) -> None:
        self.takes(topics.operations, CommandReceived, self._admit)
        # The general topic may still hold some.
        self.takes(topics.general, CommandReceived, self._admit)
        self.takes(topics.operations, ProposalChecked, self._open)
        for action, handler in ((actions.Confirm, self._confirm), (actions.Withdraw, self._withdraw)):
            self.obeys(action, topics.operations, handler, key=lambda command: command.action.proposal_id)
        self.tables.commands.on_due(topics.general, self._forget)
        self.tables.obeyed.expire(topics.general)

    def receive(self, _: str, record: Record) -> None:
        """A command may be on any partition. It is admitted on the one that remembers its id."""
        command = self.processor.lane.open(topics.commands, record)
        self.emit(topics.operations, command.id, CommandReceived(command))

    def _admit(self, key: str, record: CommandReceived) -> None:
        """An action that takes two goes to its stage as well, which only checks it."""
        if key not in self.tables.commands:
            self.tables.commands[key] = SeenCommand(self.now, is_checking=ACTIONS[record.command.name].takes_two)
            self.route(record.command)

    def _open(self, key: str, record: ProposalChecked) -> None:
        row, command = self.tables.commands.find(key), record.command
        if row is None or not proposals.after(row.state, "checked", row.seen_at, self.now):
            return
        self.tables.commands[key] = SeenCommand(row.seen_at, msgpack.encode(command))
        self.show("proposal", key, {"action": command.name, "by": command.actor, "arguments": command.arguments})
        self.alert("approval_needed", f"A proposal to {command.name} waits for a second operator.", key)
        self.conclude(command, "proposed", {"proposal_id": key})

    def _confirm(self, key: str, command: Command) -> Result:
        proposal = self._close(key, "confirmed", command)
        self.route(replace(proposal, id=command.id, actor=command.actor, proposer=proposal.actor, issued_at=self.now))
        return None

    def _withdraw(self, key: str, command: Command) -> Result:
        return {"withdrawn": self._close(key, "withdrawn", command).name}

    def _close(self, key: str, event: proposals.Event, command: Command) -> Command:
        """Takes a proposal off the list, and returns it."""
        row = self.tables.commands.find(key)
        if row is None or row.proposal is None or not proposals.after(row.state, event, row.seen_at, self.now):
            raise Refused("not_allowed", "there is no such proposal: it has been decided, or has expired")
        proposal = msgpack.decode(row.proposal, type=Command)
        proposals.check_operator(
            event,
            role=ACTIONS[proposal.name].role,
            proposer=proposal.actor,
            operator=command.actor,
            operator_roles=command.roles,
        )
        self.tables.commands[key] = SeenCommand(row.seen_at)
        self.show("proposal", key, None)
        return proposal

    def _forget(self, key: str, row: SeenCommand, as_of: Instant) -> None:
        del self.tables.commands[key]
        self.show("command", key, None)
        if row.proposal:
            self.show("proposal", key, None)
