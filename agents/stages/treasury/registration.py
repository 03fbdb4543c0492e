"""The reda messages: registering and removing indirect participants at the SPI, and sending it our own contacts."""

from msgspec import Struct
from msgspec.structs import replace

from cabine.agents import topology
from cabine.agents.base.stage import Result
from cabine.agents.base.task import Task
from cabine.agents.contracts import actions, keys, topics
from cabine.agents.contracts.actions import Command
from cabine.agents.contracts.records import Delivered, Start, Unanswerable
from cabine.agents.stages import outbox
from cabine.agents.stages.treasury import lane_state
from cabine.agents.stages.treasury.positions import (
    command_key,
    participant_of,
    participant_version,
    show_participant,
    store_participant,
)
from cabine.pix import documents, participants
from cabine.pix.participants import Participant
from cabine.pix.time import HOUR, MINUTE, Instant, to_text
from cabine.spi import envelope
from cabine.spi.messages import reda014, reda016, reda017, reda022, reda031
from cabine.spi.messages.common import AnyType
from cabine.streams.lane import Refused
from cabine.tables import Tables
from cabine.tables.treasury import PartyRequest

_SEND_WITHIN_MS = 10 * MINUTE

topology.treasury.expires(Tables.party_requests)


@topology.treasury.on_start(keys=lambda setup: [keys.TREASURY])
def start(task: Task, key: str, _: Start) -> None:
    """Shows what the settings may have changed, and gives a timer to any wait that was stored without one."""
    state = task.lane_state()
    lane_state.show(task, state)
    if state.version:
        # After a change of format, a link that has no root key could not read the last one.
        task.emit(topics.lane_state, "state", state)
    for ispb in sorted({*task.setup.policy.indirect_ispbs, *state.indirects}):
        participant = participant_of(task, ispb)
        if participant.standing in participants.WAITS_MS and participant.answer_by is None:
            participant.answer_by = task.now + participants.WAITS_MS[participant.standing]
            store_participant(task, ispb, participant)
        else:
            show_participant(task, ispb, participant)


# Asking.


@topology.treasury.obeys(actions.RegisterParticipant, key=command_key, version=participant_version)
def register(task: Task, key: str, action: actions.RegisterParticipant, _: Command) -> Result:
    message_id = task.mint_message_id()
    if action.ispb == task.ispb:
        raise Refused("not_allowed", "that ISPB is the lane's own")
    if not documents.checks_out(action.cnpj):
        raise Refused("not_allowed", "the CNPJ has wrong check digits")
    if action.ispb != action.cnpj[:8]:
        raise Refused("not_allowed", "the SPI is given only the CNPJ, so the ISPB must be its first 8 characters")
    body = reda014.Registration(message_id, task.now, task.ispb, action.cnpj)
    return _ask(task, reda014.TYPE, body, message_id, ispb=action.ispb, trigger="register")


@topology.treasury.obeys(actions.RemoveParticipant, key=command_key, version=participant_version)
def remove(task: Task, key: str, action: actions.RemoveParticipant, _: Command) -> Result:
    message_id = task.mint_message_id()
    body = reda031.Removal(message_id, task.now, action.ispb)
    return _ask(task, reda031.TYPE, body, message_id, ispb=action.ispb, trigger="remove")


@topology.treasury.obeys(actions.UpdateContacts, key=command_key, version=participant_version)
def update_contacts(task: Task, key: str, action: actions.UpdateContacts, _: Command) -> Result:
    message_id = task.mint_message_id()
    if not documents.is_valid(action.director_cpf):
        raise Refused("not_allowed", "director_cpf is not a CPF, without punctuation and with its check digits")
    changes = [
        reda022.Change(None, action.phone, action.mobile, action.fax, action.email, "CONTATOPSP"),
        reda022.Change(
            action.director_name,
            action.director_phone,
            action.director_mobile,
            None,
            action.director_email,
            "DIRETORPSP",
        ),
        reda022.Change(keyword=action.keyword),
        reda022.Change(director_cpf=action.director_cpf),
    ]
    own = participant_of(task, task.ispb)
    own.version += 1
    task.tables.participants[keys.treasury_key(task.ispb)] = own
    return _ask(task, reda022.TYPE, reda022.Contacts(message_id, task.now, task.ispb, changes), message_id)


def _ask(
    task: Task, kind: AnyType, body: Struct, message_id: str, ispb: str | None = None, trigger: str = ""
) -> Result:
    """Sends a request. One about the participant `ispb` also moves it, by `trigger`, to wait for the answer."""
    outbox.check(task, kind, body)
    if ispb is not None:
        participant = participant_of(task, ispb)
        participant.request_id = message_id
        if not _move(task, ispb, participant, trigger):
            raise Refused("not_allowed", f"the participant is {participant.standing}")
    request_key = keys.treasury_key(message_id)
    task.tables.party_requests[request_key] = PartyRequest(ispb, asked_at=task.now, trigger=trigger)
    send_by = task.now + _SEND_WITHIN_MS
    outbox.post(task, kind, body, message_id=message_id, role="party", send_by=send_by, about=[request_key])
    return {"message_id": message_id}


def _move(task: Task, ispb: str, participant: Participant, trigger: str, reason: str | None = None) -> bool:
    """Changes a participant's standing, if pix/participants.py allows it."""
    if not participant.move(trigger, reason, task.now):
        return False
    store_participant(task, ispb, participant)
    state = task.lane_state()
    lane_state.change(task, state, indirects=state.indirects | {ispb: participant.standing in participants.SETTLED_FOR})
    return True


# The SPI's answers.


@topology.treasury.on(Delivered)
def read_answer(task: Task, _: str, record: Delivered) -> None:
    body = envelope.read(record.data).body()
    if isinstance(body, reda017.Deadline):
        _note_deadline(task, body)
        return
    assert isinstance(body, reda016.PartyStatus)
    request_key = keys.treasury_key(body.request_id)
    if request_key in task.tables.party_requests:
        _apply_answer(task, request_key, body.status, body.reason, answered_ispb=body.ispb)
    elif body.ispb and body.status == "COMP" and body.settler_ispb not in (None, task.ispb):
        if _move(task, body.ispb, participant_of(task, body.ispb), "deregistered"):
            task.alert("participant_changed", f"{body.settler_ispb} now settles for it.", body.ispb)
    else:
        raise Refused("unknown_message", "a reda.016 answers a request that this lane has no record of")


@topology.treasury.on(Unanswerable)
def fail_request(task: Task, key: str, record: Unanswerable) -> None:
    _apply_answer(task, key, "failed", record.reason)


@topology.treasury.on_due(Tables.participants)
def stop_waiting(task: Task, key: str, participant: Participant, as_of: Instant) -> None:
    ispb = keys.last_part(key)
    text = f"The SPI has not answered about a participant that was {participant.standing}. Ask again, or ask BCB."
    _move(task, ispb, participant, "unanswered", "the SPI did not answer")
    task.alert("participant_unanswered", text, ispb)


def _note_deadline(task: Task, notice: reda017.Deadline) -> None:
    participant = participant_of(task, notice.ispb)
    if participant.deadline_at == notice.deadline_at:
        return
    participant.deadline_at = notice.deadline_at
    if participant.answer_by is not None:
        participant.answer_by = max(participant.answer_by, notice.deadline_at + HOUR)
    store_participant(task, notice.ispb, participant)
    text = f"Its change of settler must be confirmed by {to_text(notice.deadline_at)}."
    task.alert("participant_changed", text, notice.ispb)


def _apply_answer(task: Task, key: str, answer: str, reason: str | None, answered_ispb: str | None = None) -> None:
    """Ends the request under `key`. `answered_ispb` is the participant that the SPI's answer names, if any."""
    request = task.tables.party_requests.find(key)
    if request is None or request.answer in (answer, "COMP"):
        return
    task.tables.party_requests[key] = replace(request, answer=answer)
    if request.ispb is not None:
        participant = participant_of(task, request.ispb)
        asked = request.trigger or ("remove" if participant.standing in participants.SETTLED_FOR else "register")
        trigger = participants.trigger_of(asked, answer, reason)
        if trigger == "registered" and answered_ispb and answered_ispb not in (request.ispb, task.ispb):
            trigger = "failed"
            reason = f"the SPI registered that CNPJ as {answered_ispb}"
            _adopt(task, answered_ispb)
        # Of a request that has been made again since, only its success counts.
        latest_key = keys.treasury_key(str(participant.request_id))
        latest = task.tables.party_requests.find(latest_key)
        if key == latest_key or (answer == "COMP" and latest is not None and latest.trigger == asked):
            _move(task, request.ispb, participant, trigger, reason)
    text = f"The SPI's answer is {answer}: {reason or 'no reason given'}."
    task.alert("participant_changed", text, request.ispb or "contacts")


def _adopt(task: Task, ispb: str) -> None:
    """Takes on, suspended, a participant that the SPI has registered though operators asked for another."""
    participant = participant_of(task, ispb)
    if participant.move("register", None, task.now):
        participant.suspended = True
        participant.request_id = None
        _move(task, ispb, participant, "registered")
