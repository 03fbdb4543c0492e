"""What operators can do with a parked record: try it again, give it up, or attach it to an operation."""

from typing import Any, NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

from cabine.agents import topology
from cabine.agents.base.stage import Result
from cabine.agents.base.task import Task
from cabine.agents.contracts import actions, topics, writers
from cabine.agents.contracts.actions import Action, Command
from cabine.agents.contracts.records import AuthenticOrder, BatchScreening, Booked, Draft, GiveBack, Outgoing, Spent
from cabine.agents.stages.commands import conclude
from cabine.agents.stages.operations import agent, gates, resolutions
from cabine.pix import disputes, funnel
from cabine.pix.brake import LaneState
from cabine.pix.codes import Rejection
from cabine.pix.facts import Evidence, Ordered, Received, Screened
from cabine.pix.lifecycle import Status
from cabine.streams.lane import Refused
from cabine.streams.parking import PARKED, Parked
from cabine.streams.processor import AnyTopic
from cabine.streams.seal import BrokenSeal, UnknownKey
from cabine.streams.topic import Due, Kind


class _Opened(NamedTuple):
    """A parked record as its stage takes it. `record` is None if nobody that we know wrote it."""

    topic: AnyTopic
    key: str
    record: Any
    # Set if it is under a key that this worker lacks, and so may well be the lane's own.
    unknown_key: UnknownKey | None = None


def _parked(command: Command) -> Parked:
    if command.parked is None:
        raise Refused("not_allowed", "the command carries no parked record")
    return command.parked


def _open(task: Task, parked: Parked) -> _Opened:
    topic = topics.BY_NAME[parked.topic]
    try:
        if topic is topics.orders:
            return _Opened(topics.intake, *task.setup.authenticate(parked.record))
        record = task.processor.lane.open(topic, parked.record, parked.topic_name)
        return _Opened(topic, parked.record.key.decode(), record)
    except UnknownKey as error:
        return _Opened(topic, key="", record=None, unknown_key=error)
    except Refused, BrokenSeal, ValueError:
        return _Opened(topic, key="", record=None)


def _key_of_parked(task: Task, _: Action, command: Command) -> str:
    """A parked order is dealt with on the partition of its operation."""
    opened = _open(task, command.parked) if command.parked else None
    return opened.key if opened and isinstance(opened.record, Ordered) else command.id


@topology.general.obeys(actions.Redrive)
def redrive(task: Task, key: str, action: actions.Redrive, command: Command) -> Result:
    """Sends the record to its stage again. `conclude_redrive` gives the result."""
    parked = _parked(command)
    token = msgpack.encode(replace(command, parked=None))
    topic = topics.BY_NAME[parked.topic]
    if topic.kind not in (Kind.STAGE, Kind.OUTSIDE) and topic not in writers.EDGE_INPUTS:
        raise Refused("not_allowed", "nothing of the lane reads that topic, so nothing can have been parked from it")
    try:
        task.processor.redrive(parked, topic, token)
    except (BrokenSeal, UnknownKey) as error:
        raise Refused("broken_seal", str(error)) from None
    return None


def conclude_redrive(task: Task, token: bytes, parked_again: Parked | None) -> None:
    command = msgpack.decode(token, type=Command)
    if parked_again is None:
        conclude(task, command, "done", {})
    else:
        reason = f"it was parked again, as {parked_again.cause}: {parked_again.text}"
        conclude(task, command, "refused", {"reason": reason, "parked_id": parked_again.id})


@topology.operations.obeys(actions.Dismiss, key=_key_of_parked)
def dismiss(task: Task, _: str, action: actions.Dismiss, command: Command) -> Result:
    """Gives up a record, and rejects any order that waits on it. Refuses where money could be left wrong."""
    if command.selection:
        # The API, which has the records, now sends a command for each.
        conclude(task, command, "agreed", {"count": command.selection.count})
        return None
    parked = _parked(command)
    topic, key, record, unknown_key = _open(task, parked)
    if unknown_key and not command.proposer:
        raise Refused("not_allowed", f"it may be an order, so only two operators can, by its cause. {unknown_key}")
    rejection = Rejection("operators", "dismissed", None, action.reason)
    match record:
        case Draft() | Outgoing():
            raise Refused("not_allowed", "it may have reached the SPI, so only the SPI can end it: redrive it")
        case Due():
            raise Refused("not_allowed", "it is a timer, without which something would wait for ever: redrive it")
        case GiveBack() | Booked() | Spent() | LaneState():
            raise Refused("not_allowed", "a limit, a position or the controls would stay wrong: redrive it")
        case Screened(drawn=True):
            raise Refused("not_allowed", "the rest of its batch has left: redrive it")
        case Received() | Evidence() if parked.cause == "error":
            raise Refused("not_allowed", "a Pix could be left with no outcome: redrive it")
        case Ordered():
            _dismiss_order(task, key, record, rejection)
        case AuthenticOrder():
            task.emit(topic, key, replace(record, fault=rejection))
        # An order that has waited has no deadline until its verdict comes.
        case Screened():
            task.emit(topic, key, replace(record, rejection=rejection))
        case BatchScreening():
            for draw in record.draws:
                task.emit(topics.operations, draw.operation_key, Screened("limits", rejection))
    task.emit(PARKED, parked.id, None)
    return {}


def _dismiss_order(task: Task, key: str, order: Ordered, rejection: Rejection) -> None:
    if key in task.tables.operations:
        step = resolutions.step_on(task, key)
        disputes.dismiss(step, order, rejection)
        agent.carry_out(task, key, step)
    # An older one may have had an outcome, under an operation that is now forgotten.
    elif task.now - order.order.issued_at < task.timing.retention_ms:
        task.emit(topics.operations, key, replace(order, fault=rejection))


@topology.operations.obeys(actions.AttachOrder, key=_key_of_parked, version=resolutions.breaks_so_far)
def attach_order(task: Task, key: str, action: actions.AttachOrder, command: Command) -> Result:
    parked = _parked(command)
    order = _open(task, parked).record
    if not isinstance(order, Ordered):
        raise Refused("not_allowed", "the record is not an order whose id is in use")
    step = resolutions.step_on(task, key)
    funnel.attach_order(step, order, action.statement)
    task.emit(PARKED, parked.id, None)
    if step.operation.status is Status.SETTLED:
        # The order names the account as the limits know it, which the SPI's entry may not.
        as_ordered = replace(step.operation, transfer=order.transfer, context=order.context)
        gates.count_spent(task, as_ordered, at=step.operation.settled_at or task.now)
    return resolutions.carry_out_and_report(task, key, step)
