"""Passes an action to its lane as a command, and waits to hear what came of it."""

from msgspec import to_builtins

from cabine.agents.contracts import actions, topics
from cabine.agents.contracts.actions import Action, Command
from cabine.pix.transfers import operation_key
from cabine.service import operations
from cabine.service.access import Principal, Problem
from cabine.service.lane import Json, LaneService
from cabine.streams.clock import wall_clock
from cabine.streams.lane import Refused
from cabine.streams.parking import PARKED


async def issue(service: LaneService, who: Principal, action: Action, wait_s: float) -> Json:
    """Sends the command and gives its result, whose `state` is done, proposed, or pending if `wait_s` ran out."""
    try:
        _authorize(service, who, action)
    except Problem:
        await service.audit(who, action.name, subject=None, result="denied", detail={"arguments": to_builtins(action)})
        raise
    command = Command.of(action, actor=who.name, roles=who.roles[service.ispb], now=wall_clock())
    _attach_subject(service, who, action, command)
    try:
        await service.write([service.lane.output(topics.commands, command.id, command)])
    except Refused as error:
        raise Problem(413, "too_large", f"The lane refused: {error}.") from None

    result = await service.wait(f"command/{command.id}", lambda: service.view("command", command.id), wait_s)
    if result is None:
        result = {"state": "pending"} | ({"answer": "timed_out"} if isinstance(action, actions.Ask) else {})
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
        row = service.row("SELECT data FROM parked WHERE id = ?", parked_id)
        if row is None:
            raise service.absent("that parked record")
        command.parked = PARKED.decode(row["data"])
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
        is_known = service.count("operations WHERE operation_id = ?", action.operation_id) > 0
        if who.participant or (who.client_id and is_known):
            operations.find(service, who, action.operation_id)
    elif operation_id := command.arguments.get("operation_id"):
        operation = operations.find(service, who, operation_id)
        command.operation_key = operation_key(operation["end_to_end_id"], operation_id)
