"""How operators end what the SPI's answers alone will not: orphans, unanswered operations, and breaks.

Each is obeyed on the operation's own partition, and goes through pix/funnel.py like any fact.
"""

from typing import Any

from cabine.agents import topology
from cabine.agents.base.stage import Result
from cabine.agents.base.task import Task
from cabine.agents.contracts import actions
from cabine.agents.contracts.actions import Action, Command
from cabine.agents.stages.operations import agent
from cabine.agents.stages.operations.early_evidence import unknown_operation
from cabine.pix import funnel
from cabine.pix.facts import Inadmissible
from cabine.pix.lifecycle import Status
from cabine.pix.step import OperationStep


def _operation_key(
    task: Task, action: actions.ReleaseOrphan | actions.Close | actions.ResolveBreak, command: Command
) -> str:
    return command.operation_key or action.operation_id


def breaks_so_far(task: Task, key: str, _: Action) -> str:
    """The version of an operation, for a proposal: a new break is news that both operators must have seen."""
    operation = task.tables.operations.find(key)
    return str(operation.break_count if operation else 0)


@topology.operations.obeys(actions.ReleaseOrphan, key=_operation_key, version=breaks_so_far)
def release_orphan(task: Task, key: str, action: actions.ReleaseOrphan, _: Command) -> Result:
    step = step_on(task, key)
    funnel.release_orphan(step, action.statement)
    return carry_out_and_report(task, key, step)


@topology.operations.obeys(actions.Close, key=_operation_key, version=breaks_so_far)
def close(task: Task, key: str, action: actions.Close, _: Command) -> Result:
    step = step_on(task, key)
    accounting_date = str(action.accounting_date) if action.accounting_date else None
    funnel.close(step, action.settled, action.statement, accounting_date)
    return carry_out_and_report(task, key, step)


@topology.operations.obeys(actions.ResolveBreak, key=_operation_key)
def resolve_break(task: Task, key: str, action: actions.ResolveBreak, command: Command) -> Result:
    breaks = task.tables.breaks.find(key)
    if breaks is None and not command.break_is_listed:
        raise Inadmissible("not_allowed", "the operation has no break")
    if breaks and breaks.found[-1].at > command.issued_at:
        raise Inadmissible("not_allowed", "it has had another break since: read that one first")
    del task.tables.breaks[key]
    task.show("break", action.operation_id, None)

    operation = task.tables.operations.find(key)
    if operation is None or operation.status is not Status.DISPUTED:
        return {}
    step = agent.begin_step(task, operation)
    funnel.resolve_dispute(step)
    return carry_out_and_report(task, key, step)


def step_on(task: Task, key: str) -> OperationStep:
    """Begins a step on an operation that must exist."""
    operation = task.tables.operations.find(key)
    if operation is None:
        raise unknown_operation(key)
    return agent.begin_step(task, operation)


def carry_out_and_report(task: Task, key: str, step: OperationStep) -> dict[str, Any]:
    """Carries out a step, and returns what to tell its operator."""
    agent.carry_out(task, key, step)
    return {
        "operation_id": step.operation.transfer.operation_id,
        "status": step.operation.status.value,
        "published": step.publishes_outcome,
    }
