"""Operators' commands: lets each through once, keeps a proposal for its second operator, and has its stage obey it.

    commands ──> operations: admit ──> the stage that `obeys` its action ──> views, audit

They are admitted in the operations stage, which is served first, so that no backlog delays a `stop`.
"""

from functools import partial
from typing import Any

from msgspec import ValidationError, msgpack
from msgspec.structs import replace

from cabine.agents import topology
from cabine.agents.base.stage import Result, Stage
from cabine.agents.base.task import Task
from cabine.agents.contracts import actions, keys, topics
from cabine.agents.contracts.actions import ACTIONS, Command
from cabine.agents.contracts.audit import audited
from cabine.agents.contracts.records import CommandReceived, OrderQuestion, ProposalChecked
from cabine.pix import proposals
from cabine.pix.facts import Inadmissible
from cabine.pix.time import MINUTE, Instant
from cabine.streams.lane import Refused
from cabine.streams.processor import Declined
from cabine.streams.topic import Kind, Record
from cabine.tables import Tables
from cabine.tables.declaration import Trace
from cabine.tables.inbound_dedup import SeenCommand

# A command that is older than this, or a replay of one, is not obeyed.
_LIFETIME_MS = 10 * MINUTE

topology.general.expires(Tables.obeyed)


@topology.commands.on(Record)
def authenticate(task: Task, _: str, record: Record) -> None:
    """Checks a command's seal, and sends it to the partition that remembers its id."""
    command = task.processor.lane.open(topics.commands, record)
    if command.name == actions.FIND_ORDERS:
        for order_key, body_digest in command.arguments.items():
            task.emit(topics.intake, order_key, OrderQuestion(command.id, body_digest))
    else:
        task.emit(topics.operations, command.id, CommandReceived(command))


@topology.operations.on(CommandReceived)
@topology.general.on(CommandReceived)  # That topic may still hold some.
def admit(task: Task, key: str, record: CommandReceived) -> None:
    """Sends a new command to its stage. If it takes two operators, the stage only checks it this time."""
    command = record.command
    if key not in task.tables.commands:
        task.tables.commands[key] = SeenCommand(seen_at=task.now, is_checking=command.takes_two)
        _send_to_its_stage(task, command)


def obey(task: Task, key: str, command: Command) -> None:
    """Runs the handler of a command's action, once, and reports what came of it."""
    # A confirmation lends its id to the proposal, and the two may be obeyed on one partition.
    trace_key = f"{keys.first_part(key)}/{command.name}/{command.id}"
    if trace_key in task.tables.obeyed:
        return
    route = _stage_of(command).actions[command.name]
    action = command.action

    def end(state: str, result: Result) -> None:
        # A refusal leaves a trace too, or a replay could be obeyed once its cause had gone.
        task.tables.obeyed[trace_key] = Trace(expires_at=command.issued_at + _LIFETIME_MS + 1)
        if result is not None:
            conclude(task, command, state, result)

    try:
        if abs(task.now - command.issued_at) > _LIFETIME_MS:
            raise Refused("too_old", "the command came too late to be obeyed: give it again")
        version = route.version(task, key, action)
        if command.proposer:
            proposals.check_version(proposed_for=command.version, current=version)
        result = route.handler(task, key, action, command)
    except (Refused, Inadmissible) as error:
        raise Declined(instead=partial(end, "refused", {"reason": error.args[-1]})) from None
    if command.takes_two and command.proposer is None:
        checked = ProposalChecked(replace(command, version=version))
        raise Declined(instead=partial(task.emit, topics.operations, command.id, checked))
    end("done", result)


for _stage in topology.STAGES:
    if _stage.topic.kind is Kind.STAGE:
        _stage.on(Command)(obey)


def conclude(task: Task, command: Command, state: str, result: dict[str, Any]) -> None:
    """Tells the operator what came of a command, and writes that to `audit`."""
    subject = command.arguments.get("operation_id") or command.arguments.get("parked_id")
    detail = {"command_id": command.id, "arguments": command.arguments, "proposer": command.proposer} | result
    task.show("command", command.id, {"action": command.name, "by": command.actor, "state": state} | result)
    task.emit(*audited(task.ispb, task.now, command.actor, command.name, subject, state, detail))


def _stage_of(command: Command) -> Stage:
    [stage] = [stage for stage in topology.STAGES if command.name in stage.actions]
    return stage


def _send_to_its_stage(task: Task, command: Command) -> None:
    stage = _stage_of(command)
    try:
        action = command.action
    except ValidationError as error:
        conclude(task, command, "refused", {"reason": str(error)})
    else:
        task.emit(stage.topic, stage.actions[command.name].key(task, action, command), command)


# Proposals: commands that wait for a second operator. pix/proposals.py has the rules.


@topology.operations.on(ProposalChecked)
def open_proposal(task: Task, key: str, record: ProposalChecked) -> None:
    command = record.command
    row = task.tables.commands.find(key)
    if row is None or not proposals.after(row.state, "checked", row.seen_at, task.now):
        return
    task.tables.commands[key] = SeenCommand(row.seen_at, proposal=msgpack.encode(command))
    arguments = command.selected | command.arguments
    task.show("proposal", key, {"action": command.name, "by": command.actor, "arguments": arguments})
    task.alert("approval_needed", f"A proposal to {command.name} waits for a second operator.", key)
    shown = ("count", "amount_cents", "without_amount") if command.selection else ()
    conclude(task, command, "proposed", {"proposal_id": key} | {name: command.selected[name] for name in shown})


@topology.operations.obeys(actions.Confirm, key=lambda task, action, command: action.proposal_id)
def confirm(task: Task, key: str, _: actions.Confirm, command: Command) -> Result:
    """Sends the proposal to its stage again, in the second operator's name. That stage gives the result."""
    proposal = _close_proposal(task, key, "confirmed", command)
    confirmed = replace(proposal, id=command.id, actor=command.actor, proposer=proposal.actor, issued_at=task.now)
    _send_to_its_stage(task, confirmed)
    return None


@topology.operations.obeys(actions.Withdraw, key=lambda task, action, command: action.proposal_id)
def withdraw(task: Task, key: str, _: actions.Withdraw, command: Command) -> Result:
    return {"withdrawn": _close_proposal(task, key, "withdrawn", command).name}


@topology.general.on_due(Tables.commands)
def forget(task: Task, key: str, row: SeenCommand, as_of: Instant) -> None:
    del task.tables.commands[key]
    task.show("command", key, None)
    if row.proposal:
        task.show("proposal", key, None)


def _close_proposal(task: Task, key: str, event: proposals.Event, command: Command) -> Command:
    """Takes a proposal off the list, and returns it."""
    row = task.tables.commands.find(key)
    if row is None or row.proposal is None or not proposals.after(row.state, event, row.seen_at, task.now):
        raise Refused("not_allowed", "there is no such proposal: it has been decided, or has expired")
    proposal = msgpack.decode(row.proposal, type=Command)
    proposals.check_operator(
        event,
        role=ACTIONS[proposal.name].role,
        proposer=proposal.actor,
        operator=command.actor,
        operator_roles=command.roles,
    )
    task.tables.commands[key] = SeenCommand(row.seen_at)
    task.show("proposal", key, None)
    return proposal
