"""Indirect participants: registering and removing them at the SPI, and funding, capping and suspending them."""

from msgspec import Struct

from agents import actions, topics
from agents.actions import Command
from agents.positions import TREASURY, Bookkeeping
from agents.records import Delivered, Unanswerable
from agents.stage import Result
from pix import documents, participants
from pix.participants import Participant
from pix.time import MINUTE, to_text
from spi import envelope
from spi.messages import reda014, reda016, reda017, reda022, reda031
from spi.messages.common import AnyType
from streams.lane import Refused
from tables.rows import Drawn, PartyRequest

_SEND_WITHIN_MS = 10 * MINUTE


class Participants(Bookkeeping):
    def register(self) -> None:
        self.takes(topics.treasury, Delivered, self._delivered)
        self.takes(topics.treasury, Unanswerable, lambda key, record: self._answered(key, "failed", record.reason))
        for action, handler in (
            (actions.RegisterParticipant, self._register),
            (actions.RemoveParticipant, self._remove),
            (actions.UpdateContacts, self._update_contacts),
            (actions.FundParticipant, self._fund),
            (actions.SuspendParticipant, self._adjust),
            (actions.AdjustParticipant, self._adjust),
        ):
            self.obeys(action, topics.treasury, handler, key=lambda command: f"{TREASURY}/{command.id}")
        self.tables.party_requests.expire(topics.treasury)

    def _once(self, key: str) -> None:
        """These commands are not idempotent, so a replay on this stage's own input must find a trace."""
        if key in self.tables.drawn:
            raise Refused("not_allowed", "this command has been obeyed already")
        self.tables.drawn[key] = Drawn(0, None, self.now + self.timing.retention_ms)

    def _register(self, key: str, command: Command) -> Result:
        action, message_id = command.action, self.mint_message_id()
        if action.ispb == self.ispb or not documents.checks_out(action.cnpj):
            raise Refused("not_allowed", "the ISPB is the lane's own, or the CNPJ has wrong check digits")
        body = reda014.Registration(message_id, self.now, self.ispb, action.cnpj)
        return self._request(key, reda014.TYPE, body, message_id, action.ispb, "register")

    def _remove(self, key: str, command: Command) -> Result:
        ispb, message_id = command.action.ispb, self.mint_message_id()
        return self._request(key, reda031.TYPE, reda031.Removal(message_id, self.now, ispb), message_id, ispb, "remove")

    def _update_contacts(self, key: str, command: Command) -> Result:
        action, message_id = command.action, self.mint_message_id()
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
        return self._request(key, reda022.TYPE, reda022.Contacts(message_id, self.now, self.ispb, changes), message_id)

    def _request(
        self, key: str, kind: AnyType, body: Struct, message_id: str, ispb: str | None = None, trigger: str = ""
    ) -> Result:
        self._once(key)
        self.check(kind, body)
        if ispb is not None:
            participant = self.participant(ispb)
            participant.request_id = message_id
            if not self._move(ispb, participant, trigger):
                raise Refused("not_allowed", f"the participant is {participant.standing}")
        request_key = f"{TREASURY}/{message_id}"
        self.tables.party_requests[request_key] = PartyRequest(ispb, self.now)
        self.post(kind, body, message_id, "party", self.now + _SEND_WITHIN_MS, [request_key])
        return {"message_id": message_id}

    def _move(self, ispb: str, participant: Participant, trigger: str, reason: str | None = None) -> bool:
        standing = participants.TRANSITIONS.get((participant.standing, trigger))
        if standing is None:
            return False
        participant.standing, participant.reason, participant.deadline_at = standing, reason, None
        self._store(ispb, participant)
        state = self.lane_state()
        self.change(state, indirects=state.indirects | {ispb: standing in participants.SETTLED_FOR})
        return True

    def _store(self, ispb: str, participant: Participant) -> None:
        self.tables.participants[f"{TREASURY}/{ispb}"] = participant
        self.show_participant(ispb, participant)

    def _delivered(self, _: str, record: Delivered) -> None:
        body = envelope.read(record.data).body()
        if isinstance(body, reda017.Deadline):
            participant = self.participant(body.ispb)
            if participant.deadline_at != body.deadline_at:
                participant.deadline_at = body.deadline_at
                self._store(body.ispb, participant)
                self.alert(
                    "participant_changed",
                    f"Its change of settler must be confirmed by {to_text(body.deadline_at)}.",
                    body.ispb,
                )
            return
        assert isinstance(body, reda016.PartyStatus)
        if (key := f"{TREASURY}/{body.request_id}") in self.tables.party_requests:
            self._answered(key, body.status, body.reason)
        elif body.ispb and body.status == "COMP" and body.settler_ispb not in (None, self.ispb):
            if self._move(body.ispb, self.participant(body.ispb), "transferred"):
                self.alert("participant_changed", f"{body.settler_ispb} now settles for it.", body.ispb)
        else:
            raise Refused("unknown_message", "a reda.016 answers a request that this lane has no record of")

    def _answered(self, key: str, trigger: str, reason: str | None) -> None:
        request = self.tables.party_requests.find(key)
        if request is None or request.answer == trigger:
            return
        self.tables.party_requests[key] = PartyRequest(request.ispb, request.asked_at, trigger)
        if request.ispb is not None and key.endswith((participant := self.participant(request.ispb)).request_id or " "):
            self._move(request.ispb, participant, trigger, reason)
        self.alert(
            "participant_changed",
            f"The SPI's answer is {trigger}: {reason or 'no reason given'}.",
            request.ispb or "contacts",
        )

    def _known(self, ispb: str) -> Participant:
        participant = self.participant(ispb)
        if participant.standing == "unregistered":
            raise Refused("not_allowed", "this lane does not settle for that participant")
        return participant

    def _fund(self, key: str, command: Command) -> Result:
        self._once(key)
        action = command.action
        self._known(action.ispb)
        position, cents = self.position(action.ispb), -action.amount_cents if action.withdrawal else action.amount_cents
        if position.balance_cents + cents < 0 and action.withdrawal:
            raise Refused("not_allowed", f"the participant has only {position.balance_cents} centavos")
        self.book(action.ispb, position, cents, "funding", command.id)
        return {"balance_cents": position.balance_cents}

    def _adjust(self, key: str, command: Command) -> Result:
        self._once(key)
        action = command.action
        participant = self._known(action.ispb)
        if isinstance(action, actions.AdjustParticipant):
            participant.suspended, participant.daily_cap_cents = action.suspended, action.daily_cap_cents
        else:
            participant.suspended = True
        self._store(action.ispb, participant)
        return {}
