"""Indirect participants' rows and positions, and how operators fund, cap and suspend them."""

from msgspec.structs import asdict

from cabine.agents import topology
from cabine.agents.base.stage import Result
from cabine.agents.base.task import Task
from cabine.agents.contracts import actions, keys
from cabine.agents.contracts.actions import Action, Command
from cabine.agents.contracts.positions import position_line
from cabine.pix.participants import Participant, Position
from cabine.streams.lane import Refused


def command_key(task: Task, action: Action, command: Command) -> str:
    return keys.treasury_key(command.id)


def participant_version(task: Task, key: str, action: Action) -> str:
    """The version of the participant that an action names. The lane's own contacts are counted under its own ISPB."""
    ispb = action.ispb if isinstance(action, actions.OnParticipant) else task.ispb
    return str(participant_of(task, ispb).version)


@topology.treasury.obeys(actions.FundParticipant, key=command_key)
def fund(task: Task, _: str, action: actions.FundParticipant, command: Command) -> Result:
    """Adds to a position, or takes from it. It can always be brought to zero, whatever has become of its owner."""
    position = position_of(task, action.ispb)
    if not action.amount_cents:
        raise Refused("not_allowed", "amount_cents must be more than zero")
    if action.withdrawal and action.amount_cents > position.balance_cents:
        raise Refused("not_allowed", f"the participant has only {position.balance_cents} centavos")
    if not action.withdrawal and position.balance_cents + action.amount_cents > 0:
        _registered(task, action.ispb)
    cents = -action.amount_cents if action.withdrawal else action.amount_cents
    book(task, action.ispb, position, cents, kind="funding", reference=command.id)
    return {"balance_cents": position.balance_cents}


@topology.treasury.obeys(actions.AdjustParticipant, key=command_key, version=participant_version)
def adjust(task: Task, key: str, action: actions.AdjustParticipant, _: Command) -> Result:
    participant = _registered(task, action.ispb)
    participant.suspended = action.suspended
    participant.daily_cap_cents = action.daily_cap_cents
    store_participant(task, action.ispb, participant)
    return {}


@topology.treasury.obeys(actions.SuspendParticipant, key=command_key)
def suspend(task: Task, key: str, action: actions.SuspendParticipant, _: Command) -> Result:
    participant = _registered(task, action.ispb)
    participant.suspended = True
    store_participant(task, action.ispb, participant)
    return {}


def participant_of(task: Task, ispb: str) -> Participant:
    """A participant's row. Those in the settings were registered before this lane was, so they start as active."""
    is_listed = ispb in task.setup.policy.indirect_ispbs
    row = task.tables.participants.find(keys.treasury_key(ispb))
    return row or Participant("active" if is_listed else "unregistered")


def store_participant(task: Task, ispb: str, participant: Participant) -> None:
    participant.version += 1
    participant.changed_at = task.now
    task.tables.participants[keys.treasury_key(ispb)] = participant
    show_participant(task, ispb, participant)


def show_participant(task: Task, ispb: str, participant: Participant) -> None:
    task.show("participant", ispb, {"at": participant.changed_at or task.now} | asdict(participant))


def position_of(task: Task, ispb: str) -> Position:
    return task.tables.positions.find(keys.treasury_key(ispb)) or Position()


def book(task: Task, ispb: str, position: Position, cents: int, *, kind: str, reference: str) -> None:
    """Moves a position, and adds the line to its participant's statement."""
    position.balance_cents += cents
    task.tables.positions[keys.treasury_key(ispb)] = position
    line = position_line(
        lane=task.ispb,
        participant=ispb,
        at=task.now,
        kind=kind,
        reference=reference,
        cents=cents,
        balance_cents=position.balance_cents,
    )
    task.emit(*line)


def _registered(task: Task, ispb: str) -> Participant:
    participant = participant_of(task, ispb)
    if participant.standing == "unregistered":
        raise Refused("not_allowed", "this lane does not settle for that participant")
    return participant
