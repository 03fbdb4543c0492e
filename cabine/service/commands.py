"""Passes an action to its lane as a command, and waits to hear what came of it."""

from msgspec import convert, to_builtins

from cabine.agents.contracts import actions, topics
from cabine.agents.contracts.actions import Action, Command
from cabine.pix.transfers import operation_key
from cabine.service import operations, parked
from cabine.service.access import Principal, Problem
from cabine.service.lane import Json, LaneService
from cabine.streams.clock import wall_clock
from cabine.streams.lane import Refused

_AGREEMENT_WITHIN_S = 30


async def issue(service: LaneService, who: Principal, action: Action, wait_s: float) -> Json:
    """Sends the command and gives its result, whose `state` is done, proposed, or pending if `wait_s` ran out."""
    try:
        _authorize(service, who, action)
    except Problem:
        await service.audit(who, action.name, subject=None, result="denied", detail={"arguments": to_builtins(action)})
        raise
    command = Command.of(action, actor=who.name, roles=who.roles[service.ispb], now=wall_clock())
    if isinstance(action, actions.OnParked):
        if bool(action.parked_id) == bool(action.cause or action.since or action.until):
            raise Problem(409, "refused", "Give either `parked_id`, or some of `cause`, `since` and `until`.")
        if action.parked_id is None:
            return await _for_many(service, who, action, command, wait_s)
    proposal = service.view("proposal", action.proposal_id) if isinstance(action, actions.Confirm) else None
    if proposal and proposal["action"] == actions.Dismiss.name:
        return await _confirm_dismissal(service, who, proposal, command, wait_s)
    _attach_subject(service, who, action, command)
    result = await _send(service, command, wait_s)
    if result["state"] == "agreed":
        raise Problem(503, "behind", "The projection was behind, so nothing was dismissed. Propose it again.")
    return result


async def _for_many(
    service: LaneService, who: Principal, action: actions.OnParked, command: Command, wait_s: float
) -> Json:
    """Redrives all the parked records of a cause or period, or proposes to dismiss them."""
    matches = parked.matching(service, action, before=command.issued_at)
    parked_ids, _, left_out = matches
    if not parked_ids:
        raise Problem(404, "not_found", "No parked record has that cause and period.")
    if isinstance(action, actions.Dismiss):
        command.selection = await parked.selection(service, matches)
        return await _send(service, command, wait_s) | {"left_out": left_out}
    detail = {"command_id": command.id, "arguments": command.arguments, "count": len(parked_ids)}
    await service.audit(who, action.name, subject=None, result="requested", detail=detail)
    result = await parked.command_each(service, who, action, parked_ids, proposer=None, wait_s=wait_s)
    if left_out and result["state"] == "done":
        result["state"] = "partly_done"
    return {"command_id": command.id} | result | {"left_out": left_out}


async def _confirm_dismissal(
    service: LaneService, who: Principal, proposal: Json, command: Command, wait_s: float
) -> Json:
    """Dismisses what is left of a proposal's records, once the lane has accepted its second operator."""
    shown = proposal["arguments"]
    action = convert({name: shown[name] for name in actions.Dismiss.__struct_fields__}, actions.Dismiss)
    matches = parked.matching(service, action, before=shown["parked_before"])
    parked_ids = matches.parked_ids
    left = await parked.selection(service, matches)
    if not 0 < left.count <= shown["count"] or left.amount_cents > shown["amount_cents"]:
        raise Problem(409, "refused", "The records have been redriven or have changed. Withdraw it, and propose anew.")
    if (await _send(service, command, _AGREEMENT_WITHIN_S))["state"] != "agreed":
        raise Problem(503, "unanswered", "The lane did not answer, so nothing was dismissed. Propose it again.")
    result = await parked.command_each(service, who, action, parked_ids, proposer=proposal["by"], wait_s=wait_s)
    return {"command_id": command.id, "action": action.name} | result


async def _send(service: LaneService, command: Command, wait_s: float) -> Json:
    try:
        await service.write([service.lane.output(topics.commands, command.id, command)])
    except Refused as error:
        raise Problem(413, "too_large", f"The lane refused: {error}.") from None
    result = await service.command_result(command.id, wait_s)
    if result is None:
        result = {"state": "pending"} | ({"answer": "timed_out"} if command.name == actions.Ask.name else {})
    if result["state"] == "refused":
        raise Problem(409, "refused", f"The lane refused: {result['reason']}.")
    return {"command_id": command.id} | {name: value for name, value in result.items() if name not in ("at", "by")}


def _authorize(service: LaneService, who: Principal, action: Action) -> None:
    roles = [action.role, "client"] if action.for_clients else [action.role]
    who.require(service.ispb, *roles)
    payer_ispb = getattr(action, "payer_ispb", who.participant)
    if who.participant and payer_ispb != who.participant:
        raise Problem(403, "forbidden", f"This key acts only for {who.participant}.", field="payer_ispb")


def _attach_subject(service: LaneService, who: Principal, action: Action, command: Command) -> None:
    """Adds to the command what the lane needs to find its subject. Refuses a subject that the caller cannot see."""
    if parked_id := command.arguments.get("parked_id"):
        command.parked = parked.find(service, parked_id)
        if command.parked is None:
            raise service.absent("that parked record")
    elif isinstance(action, actions.OnHold):
        operations.find(service, who, action.operation_id)
        hold = service.view("hold", action.operation_id)
        # With no hold to find, the lane still answers, and says that the order is not waiting.
        command.operation_key = hold["key"] if hold else action.operation_id
    elif isinstance(action, actions.ResolveBreak) and (listed := service.view("break", action.operation_id)):
        # A break outlasts its operation, so the operation is not looked up.
        command.operation_key = listed.get("key")
        command.break_is_listed = "key" not in listed
    elif isinstance(action, actions.Ask):
        # Anything may be asked about, known here or not, except by a core about another core's operation.
        may_be_known = operations.history_of(service, action.operation_id) is not None or service.behind
        if who.participant or (who.client_id and may_be_known):
            operations.find(service, who, action.operation_id)
    elif operation_id := command.arguments.get("operation_id"):
        operation = operations.find(service, who, operation_id).latest()
        command.operation_key = operation_key(operation["end_to_end_id"], operation_id)
