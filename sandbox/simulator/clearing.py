"""The SPI's side of a payment or return, with no I/O. It also plays every bank that is not connected to it."""

import heapq
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from hashlib import sha256
from itertools import count

from cabine.pix import ids
from cabine.pix.time import DAY, HOUR, Instant
from cabine.pix.transfers import Payment, Return, Transfer
from cabine.sandbox.simulator import reports
from cabine.sandbox.simulator.ledger import OPENING_BALANCE_CENTS, Entry, Ledger
from cabine.sandbox.simulator.mail import GENERIC_ERROR, Mail
from cabine.sandbox.simulator.relay import Relay
from cabine.sandbox.simulator.switches import Switches
from cabine.spi import codec, messages
from cabine.spi.catalog import Catalog
from cabine.spi.messages import camt060, pacs002, pacs004, pacs008, pibr001, pibr002
from cabine.spi.signature import Trust
from cabine.spi.xml import BadMessage

_ON_EITHER_CHANNEL = (pacs002.Statuses, pibr001.Echo)
# Scripts under which the final pacs.002 is not sent when it should be.
_WITHHOLDING = ("LOSTANSWER", "LOSTREJECTION", "LATEANSWER", "RACING", "DOUBTFUL")


def _is_stale(operation_id: str, now: Instant) -> bool:
    """Whether the time in an id is missing, or over 12 hours away."""
    minted_at = ids.time_of(operation_id)
    return minted_at is None or abs(now - minted_at) > 12 * HOUR


def _is_scheduled(body: object) -> bool:
    return isinstance(body, pacs008.Payments) and body.priority == "PAGAGD"


class Clearing:
    """Takes in participants' messages, moves the ledger, and leaves its answers in `mail`."""

    def __init__(
        self,
        trusts: Mapping[str, Trust],
        settlers: dict[str, str],
        catalog: Catalog | None,
        mail: Mail,
        switches: Switches,
    ) -> None:
        """`trusts` has each connected participant, and `settlers` the one that settles for each indirect one."""
        self.mail = mail
        self.switches = switches
        self.ledger = Ledger(dict.fromkeys(trusts, OPENING_BALANCE_CENTS))
        self.settlers = settlers | {ispb: ispb for ispb in trusts}
        self._trusts = trusts
        self._catalog = catalog
        self._relay = Relay(mail, self.settlers)
        # Of the first bytes that came under each MsgId.
        self._digests: dict[str, bytes] = {}
        self._timers: list[tuple[Instant, int, Callable[[Instant], None]]] = []
        self._serial = count()
        self.answered_after_ms = {ispb: Counter[int]() for ispb in trusts}

    def at(self, instant: Instant, action: Callable[[Instant], None]) -> None:
        heapq.heappush(self._timers, (instant, next(self._serial), action))

    @property
    def next_due_at(self) -> Instant | None:
        return self._timers[0][0] if self._timers else None

    def advance(self, now: Instant) -> None:
        """Runs the timers that are due."""
        while self._timers and self._timers[0][0] <= now:
            _, _, action = heapq.heappop(self._timers)
            action(now)

    def originate(self, transfer: Transfer, now: Instant) -> None:
        """Has a bank that the simulator plays pay a connected participant."""
        script = transfer.payer_account if isinstance(transfer, Payment) else transfer.description
        entry = Entry(transfer, payer=None, receiver=self.settlers[transfer.receiver_ispb], script=script or "")
        self._open(entry, stored_at=now, now=now)

    def process(self, sender: str, data: bytes, resource_id: str, stored_at: Instant, now: Instant) -> float:
        """Acts on a message that ICOM has stored, and returns its cost in tokens. `sender` names a mailbox."""
        switches = self.switches
        ispb, _, secondary = sender.partition("/")
        try:
            header, body = codec.verify(
                data, now, self._trusts[ispb], self._catalog, sender=ispb, recipient=ids.SPI_ISPB
            )
        except BadMessage as error:
            self.ledger.violations.append(f"{ispb} sent a bad message: {error}")
            self.mail.refuse(ispb, switches.resource_id_prefix + resource_id, "XML inválido", str(error))
            return 1
        message_id = header.message_id
        digest = sha256(data).digest()
        resent = message_id in self._digests
        if self._digests.setdefault(message_id, digest) != digest:
            self.ledger.violations.append(f"{ispb} sent other bytes under {message_id}")
        if switches.refuse_next_messages > 0 or (resent and switches.resent_message == "refuse"):
            switches.refuse_next_messages = max(0, switches.refuse_next_messages - 1)
            reference = message_id if switches.refuse_by == "message_id" else switches.resource_id_prefix + resource_id
            self.mail.refuse(ispb, reference, GENERIC_ERROR, "Mensagem recusada")
            return 1

        kind = messages.types()[header.definition[:8]]
        belongs_on_secondary = kind.secondary or _is_scheduled(body)
        if bool(secondary) != belongs_on_secondary and not isinstance(body, _ON_EITHER_CHANNEL):
            self.ledger.violations.append(f"{message_id} came by the wrong channel")
            self.mail.refuse(ispb, message_id, GENERIC_ERROR, "Canal incorreto")
            return 1
        if self._relay.handle(ispb, kind, body):
            return 1
        match body:
            case pacs008.Payments() | pacs004.Returns():
                if len(body.transactions) > (500 if _is_scheduled(body) else 10):
                    self.ledger.violations.append(f"{message_id} has too many transactions")
                for transfer in body.transactions:
                    self._order(ispb, message_id, transfer, stored_at, now)
                return len(body.transactions) if isinstance(body, pacs008.Payments) else 1
            case pacs002.Statuses():
                for status in body.transactions:
                    self._answer(ispb, message_id, status, now)
                return 0.2 * len(body.transactions)
            case camt060.Question(wanted="camt.054"):
                self._query(ispb, body)
            case camt060.Question(wanted="camt.053"):
                reports.balance(self.ledger, self.mail, ispb, body, now)
            case camt060.Question(report_type="REL"):
                reports.statement(self.ledger, self.mail, switches, ispb, body)
            case pibr001.Echo():
                self.mail.send(sender, pibr002.TYPE, partial(pibr002.EchoReply, data=body.data))
            case _:
                self.mail.refuse(ispb, message_id, GENERIC_ERROR, "Schema desconhecido ou não habilitado para uso")
        return 1

    def _order(self, ispb: str, message_id: str, transfer: Transfer, stored_at: Instant, now: Instant) -> None:
        """Opens a participant's payment or return, or answers a second copy of one."""
        script = transfer.receiver_account if isinstance(transfer, Payment) else transfer.description
        entry = Entry(transfer, payer=ispb, receiver=self.settlers.get(transfer.receiver_ispb), script=script or "")
        first = self.ledger.entries.get(transfer.operation_id)
        if first is None:
            if script == "NEVERARRIVES":
                self.ledger.doomed.add(transfer.operation_id)
            else:
                self._open(entry, stored_at=stored_at, now=now)
            return
        if _is_stale(transfer.operation_id, now):
            self.mail.status(ispb, entry, "FF08")
            return
        if first.transfer != transfer:
            self.ledger.violations.append(f"{ispb} sent other content under {transfer.operation_id}")
            reaction: str = self.switches.same_id_other_content
        else:
            reaction = self.switches.duplicate_while_pending if first.state == "pending" else "replay"
        if reaction == "refuse":
            self.mail.refuse(ispb, message_id, GENERIC_ERROR, "Operação duplicada")
        elif reaction == "reject":
            self.mail.status(ispb, entry, "ED05")
        elif reaction == "replay" and first.script not in _WITHHOLDING:
            self.mail.status(ispb, first)

    def _open(self, entry: Entry, stored_at: Instant, now: Instant) -> None:
        """Checks a new entry and blocks its amount. Then forwards it, or decides for a bank that is played."""
        transfer = entry.transfer
        script = entry.script
        urgent = isinstance(transfer, Payment) and transfer.priority == "PAGPRI"
        started_at = transfer.accepted_at if urgent and isinstance(transfer, Payment) else stored_at
        limit_ms = self.switches.secondary_limit_ms if transfer.priority == "PAGAGD" else self.switches.limit_ms
        entry.deadline = started_at + limit_ms
        entry.opened_at = now
        if script in ("TIMEOUT", "LOSTREJECTION", "REJECTAB03", "REJECTAB11"):
            self.ledger.doomed.add(transfer.operation_id)
        self.ledger.entries[transfer.operation_id] = entry
        code = self._rejection_code(entry, urgent, now) or (None if self.ledger.block(entry) else "AM04")
        if code:
            entry.reject(code, now)
            if entry.payer:
                self.mail.status(entry.payer, entry)
        elif script == "UNANNOUNCED":
            self.ledger.close(entry, None, now)
        elif entry.receiver or script == "TIMEOUT":
            self.at(entry.deadline, partial(self._close, entry, "AB03"))
            if entry.receiver:
                self.mail.forward(entry.receiver, transfer)
        elif script.startswith("REJECT"):
            self._close(entry, script[-4:], now)
        else:
            self._close(entry, "AC03" if script == "LOSTREJECTION" else None, now)

    def _rejection_code(self, entry: Entry, urgent: bool, now: Instant) -> str | None:
        """The code of the first of the SPI's checks that a new entry fails."""
        transfer = entry.transfer
        original = self.ledger.entries.get(transfer.end_to_end_id) if isinstance(transfer, Return) else None
        faults = {
            "FF08": _is_stale(transfer.operation_id, now),
            "AGNT": self.settlers.get(transfer.payer_ispb) != entry.payer,
            "AG12": entry.payer == entry.receiver,
            "AM01": transfer.amount_cents == 0,
            "AB11": urgent and entry.deadline - now < self.switches.limit_ms * 6 // 40,
            "AB03": now >= entry.deadline,
            "DT05": original is not None and now - (original.settled_at or now) > 90 * DAY,
        }
        return next((code for code, broken in faults.items() if broken), None)

    def _close(self, entry: Entry, code: str | None, now: Instant) -> None:
        """Settles a pending entry or, given a code, rejects it. Then tells both sides, as its script allows."""
        if entry.state != "pending":
            return
        self.ledger.close(entry, code, now)
        if entry.script == "LATEANSWER":
            self.at(now + self.switches.late_answer_ms, lambda _: self._tell(entry))
        elif entry.script == "DOUBTFUL":
            self._tell(entry, "ED05")
        elif entry.script not in _WITHHOLDING:
            self._tell(entry)

    def _tell(self, entry: Entry, code: str | None = None) -> None:
        if entry.payer:
            self.mail.status(entry.payer, entry, code)
        refused_itself = entry.answer is not None and entry.answer[0] == "RJCT"
        if entry.receiver and (self.switches.confirms_receivers_rejection or not refused_itself):
            self.mail.status(entry.receiver, entry, code)

    def _answer(self, ispb: str, message_id: str, status: pacs002.Status, now: Instant) -> None:
        """Acts on a receiver's ACSP or RJCT."""
        entry = self.ledger.entries.get(status.operation_id)
        answer = (status.status, status.code)
        if entry is None or entry.receiver != ispb or status.status not in ("ACSP", "RJCT"):
            self.mail.refuse(ispb, message_id, GENERIC_ERROR, "Operação desconhecida")
        elif entry.answer is None:
            entry.answer = answer
            self.answered_after_ms[ispb][now - entry.opened_at] += 1
            if status.status == "RJCT":
                self._close(entry, status.code or "ED05", now)
            elif entry.script != "TIMEOUT":
                times_out = now >= entry.deadline or entry.script == "LOSTREJECTION"
                self._close(entry, "AB03" if times_out else None, now)
        elif entry.answer != answer:
            self.ledger.violations.append(f"{ispb} answered {status.operation_id} in two ways")
        elif entry.state != "pending" and entry.script not in _WITHHOLDING:
            self.mail.status(ispb, entry)

    def _query(self, ispb: str, question: camt060.Question) -> None:
        """Answers a camt.060 about one operation."""
        switches = self.switches
        entry = self.ledger.entries.get(question.operation_id or "")
        reactions = {"pending": switches.query_in_flight, "rejected": switches.query_after_rejection, "settled": "info"}
        if entry is None or ispb not in (entry.payer, entry.receiver) or reactions[entry.state] == "not_found":
            self.mail.refuse(ispb, question.message_id, switches.no_such_entry_reason, switches.no_such_entry_text)
        elif reactions[entry.state] == "info":
            self.mail.entry(ispb, question.message_id, entry)
            if entry.script == "RACING" and entry.state != "pending":
                self.mail.status(ispb, entry)
