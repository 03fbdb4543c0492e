"""Indirect participants: registering and removing them at the SPI, and funding, capping and suspending them."""

from msgspec import Struct
from msgspec.structs import replace

from cabine.agents.contracts import actions, topics
from cabine.agents.contracts.actions import Command
from cabine.agents.contracts.records import Delivered, Start, Unanswerable
from cabine.agents.stages.stage import Result
from cabine.agents.stages.treasury.positions import TREASURY, Bookkeeping
from cabine.pix import documents, participants
from cabine.pix.participants import Participant
from cabine.pix.time import HOUR, MINUTE, Instant, to_text
from cabine.spi import envelope
from cabine.spi.messages import reda014, reda016, reda017, reda022, reda031
from cabine.spi.messages.common import AnyType
from cabine.streams.lane import Refused
from cabine.tables.rows import PartyRequest

_SEND_WITHIN_MS = 10 * MINUTE


def _key(command: Command) -> str:
    return f"{TREASURY}/{command.id}"


class Participants(Bookkeeping):
    def register(self) -> None:
        self.takes(topics.treasury, Start, self._start)
        self.takes(topics.treasury, Delivered, self._delivered)
        self.takes(topics.treasury, Unanswerable, lambda key, record: self._answered(key, "failed", record.reason))
        self.obeys(actions.FundParticipant, topics.treasury, self._fund, key=_key)
        self.obeys(actions.SuspendParticipant, topics.treasury, self._adjust, key=_key)
        for action, handler in (
            (actions.RegisterParticipant, self._register),
            (actions.RemoveParticipant, self._remove),
            (actions.UpdateContacts, self._update_contacts),
            (actions.AdjustParticipant, self._adjust),
        ):
            self.obeys(action, topics.treasury, handler, key=_key, version=self._version)
        self.tables.party_requests.expire(topics.treasury)
        self.tables.participants.on_due(topics.treasury, self._unanswered)
        self.processor.start_records.append((topics.treasury, TREASURY, Start()))

    def _start(self, _: str, start: Start) -> None:
        """Shows what the settings may have changed, and gives a timer to any wait that was stored without one."""
        state = self.lane_state()
        self.show_state(state)
        for ispb in sorted({*self.setup.policy.indirect_ispbs, *state.indirects}):
            participant = self.participant(ispb)
            if participant.standing in participants.WAITS_MS and participant.answer_by is None:
                participant.answer_by = self.now + participants.WAITS_MS[participant.standing]
                self._store(ispb, participant)
            else:
                self.show_participant(ispb, participant)

    def _version(self, _: str, command: Command) -> str:
        """The lane's own contacts are counted under its own ISPB."""
        return str(self.participant(command.arguments.get("ispb", self.ispb)).version)

    def _register(self, _: str, command: Command) -> Result:
        action, message_id = command.action, self.mint_message_id()
        if action.ispb == self.ispb:
            raise Refused("not_allowed", "that ISPB is the lane's own")
        if not documents.checks_out(action.cnpj):
            raise Refused("not_allowed", "the CNPJ has wrong check digits")
        if action.ispb != action.cnpj[:8]:
            raise Refused("not_allowed", "the SPI is given only the CNPJ, so the ISPB must be its first 8 characters")
        body = reda014.Registration(message_id, self.now, self.ispb, action.cnpj)
        return self._request(reda014.TYPE, body, message_id, action.ispb, "register")

    def _remove(self, _: str, command: Command) -> Result:
        ispb, message_id = command.action.ispb, self.mint_message_id()
        return self._request(reda031.TYPE, reda031.Removal(message_id, self.now, ispb), message_id, ispb, "remove")

    def _update_contacts(self, _: str, command: Command) -> Result:
        action, message_id = command.action, self.mint_message_id()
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
        own = self.participant(self.ispb)
        own.version += 1
        self.tables.participants[f"{TREASURY}/{self.ispb}"] = own
        return self._request(reda022.TYPE, reda022.Contacts(message_id, self.now, self.ispb, changes), message_id)

    def _request(
        self, kind: AnyType, body: Struct, message_id: str, ispb: str | None = None, trigger: str = ""
    ) -> Result:
        self.check(kind, body)
        if ispb is not None:
            participant = self.participant(ispb)
            participant.request_id = message_id
            if not self._move(ispb, participant, trigger):
                raise Refused("not_allowed", f"the participant is {participant.standing}")
        request_key = f"{TREASURY}/{message_id}"
        self.tables.party_requests[request_key] = PartyRequest(ispb, self.now, trigger=trigger)
        self.post(kind, body, message_id, "party", self.now + _SEND_WITHIN_MS, [request_key])
        return {"message_id": message_id}

    def _move(self, ispb: str, participant: Participant, trigger: str, reason: str | None = None) -> bool:
        if not participant.move(trigger, reason, self.now):
            return False
        self._store(ispb, participant)
        state = self.lane_state()
        self.change(state, indirects=state.indirects | {ispb: participant.standing in participants.SETTLED_FOR})
        return True

    def _store(self, ispb: str, participant: Participant) -> None:
        participant.version += 1
        participant.changed_at = self.now
        self.tables.participants[f"{TREASURY}/{ispb}"] = participant
        self.show_participant(ispb, participant)

    def _delivered(self, _: str, record: Delivered) -> None:
        body = envelope.read(record.data).body()
        if isinstance(body, reda017.Deadline):
            participant = self.participant(body.ispb)
            if participant.deadline_at != body.deadline_at:
                participant.deadline_at = body.deadline_at
                if participant.answer_by is not None:
                    participant.answer_by = max(participant.answer_by, body.deadline_at + HOUR)
                self._store(body.ispb, participant)
                self.alert(
                    "participant_changed",
                    f"Its change of settler must be confirmed by {to_text(body.deadline_at)}.",
                    body.ispb,
                )
            return
        assert isinstance(body, reda016.PartyStatus)
        if (key := f"{TREASURY}/{body.request_id}") in self.tables.party_requests:
            self._answered(key, body.status, body.reason, body.ispb)
        elif body.ispb and body.status == "COMP" and body.settler_ispb not in (None, self.ispb):
            if self._move(body.ispb, self.participant(body.ispb), "deregistered"):
                self.alert("participant_changed", f"{body.settler_ispb} now settles for it.", body.ispb)
        else:
            raise Refused("unknown_message", "a reda.016 answers a request that this lane has no record of")

    def _answered(self, key: str, answer: str, reason: str | None, answered_ispb: str | None = None) -> None:
        """`answered_ispb` is the participant that the SPI's answer names, if it names one."""
        request = self.tables.party_requests.find(key)
        if request is None or request.answer in (answer, "COMP"):
            return
        self.tables.party_requests[key] = replace(request, answer=answer)
        if request.ispb is not None:
            participant = self.participant(request.ispb)
            asked = request.trigger or ("remove" if participant.standing in participants.SETTLED_FOR else "register")
            trigger = participants.trigger_of(asked, answer, reason)
            if trigger == "registered" and answered_ispb not in (None, request.ispb, self.ispb):
                trigger, reason = "failed", f"the SPI registered that CNPJ as {answered_ispb}"
                self._adopt(answered_ispb or "")
            # Of a request that has been made again since, only its success counts.
            latest_key = f"{TREASURY}/{participant.request_id}"
            latest = self.tables.party_requests.find(latest_key)
            if key == latest_key or (answer == "COMP" and latest is not None and latest.trigger == asked):
                self._move(request.ispb, participant, trigger, reason)
        self.alert(
            "participant_changed",
            f"The SPI's answer is {answer}: {reason or 'no reason given'}.",
            request.ispb or "contacts",
        )

    def _adopt(self, ispb: str) -> None:
        """The SPI has made this lane its settler, though operators asked for another. It pays once they say so."""
        participant = self.participant(ispb)
        if participant.move("register", None, self.now):
            participant.suspended = True
            participant.request_id = None
            self._move(ispb, participant, "registered")

    def _unanswered(self, key: str, participant: Participant, as_of: Instant) -> None:
        ispb, waited_as = key.rpartition("/")[2], participant.standing
        self._move(ispb, participant, "unanswered", "the SPI did not answer")
        text = f"The SPI has not answered about a participant that was {waited_as}. Ask again, or ask BCB."
        self.alert("participant_unanswered", text, ispb)

    def _fund(self, _: str, command: Command) -> Result:
        """A position can always be brought to zero, whatever has become of its participant."""
        action = command.action
        position = self.position(action.ispb)
        if not action.amount_cents:
            raise Refused("not_allowed", "amount_cents must be more than zero")
        if action.withdrawal and action.amount_cents > position.balance_cents:
            raise Refused("not_allowed", f"the participant has only {position.balance_cents} centavos")
        if not action.withdrawal and position.balance_cents + action.amount_cents > 0:
            self._known(action.ispb)
        cents = -action.amount_cents if action.withdrawal else action.amount_cents
        self.book(action.ispb, position, cents, "funding", command.id)
        return {"balance_cents": position.balance_cents}

    def _adjust(self, _: str, command: Command) -> Result:
        action = command.action
        participant = self._known(action.ispb)
        if isinstance(action, actions.AdjustParticipant):
            participant.suspended, participant.daily_cap_cents = action.suspended, action.daily_cap_cents
        else:
            participant.suspended = True
        self._store(action.ispb, participant)
        return {}

    def _known(self, ispb: str) -> Participant:
        participant = self.participant(ispb)
        if participant.standing == "unregistered":
            raise Refused("not_allowed", "this lane does not settle for that participant")
        return participant
