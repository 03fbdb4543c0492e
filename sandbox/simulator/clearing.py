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
from cabine.sandbox.simulator.mail import Mail
from cabine.sandbox.simulator.relay import Relay
from cabine.sandbox.simulator.switches import Switches
from cabine.spi import codec, messages
from cabine.spi.catalog import Catalog
from cabine.spi.messages import camt060, pacs002, pacs004, pacs008, pibr001, pibr002
from cabine.spi.signature import Trust
from cabine.spi.xml import BadMessage

_GENERIC_ERROR = "Erro no processamento do SPI"
# Scripts under which the final pacs.002 is not sent when it should be.
_WITHHOLDING = ("LOSTANSWER", "LOSTREJECTION", "LATEANSWER", "RACING", "DOUBTFUL")


class Clearing:
    def __init__(
        self,
        trusts: Mapping[str, Trust],
        settlers: dict[str, str],
        catalog: Catalog | None,
        mail: Mail,
        switches: Switches,
    ) -> None:
        """`trusts` has each connected participant, and `settlers` the one that settles for each indirect one."""
        self.mail, self.switches = mail, switches
        self.ledger = Ledger(dict.fromkeys(trusts, OPENING_BALANCE_CENTS))
        self.settlers = settlers | {ispb: ispb for ispb in trusts}
        self._trusts, self._catalog = trusts, catalog
        self._relay = Relay(mail, self.settlers)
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
        while self._timers and self._timers[0][0] <= now:
            heapq.heappop(self._timers)[2](now)

    def originate(self, transfer: Transfer, now: Instant) -> None:
        """A bank that the simulator plays pays a connected participant."""
        script = transfer.payer_account if isinstance(transfer, Payment) else transfer.description
        self._open(Entry(transfer, None, self.settlers[transfer.receiver_ispb], script or "", 0), now, now)

    def process(self, sender: str, data: bytes, resource_id: str, stored_at: Instant, now: Instant) -> float:
        """Acts on a message that ICOM has stored, and returns its cost in tokens."""
        switches, (ispb, _, secondary) = self.switches, sender.partition("/")
        try:
            header, body = codec.verify(data, now, self._trusts[ispb], self._catalog, ispb, ids.SPI_ISPB)
        except BadMessage as error:
            self.ledger.violations.append(f"{ispb} sent a bad message: {error}")
            self.mail.refuse(ispb, "R" + resource_id, "XML inválido", str(error))
            return 1
        message_id, digest = header.message_id, sha256(data).digest()
        resent = message_id in self._digests
        if self._digests.setdefault(message_id, digest) != digest:
            self.ledger.violations.append(f"{ispb} sent other bytes under {message_id}")
        if switches.refuse_next_messages > 0 or (resent and switches.resent_message == "refuse"):
            switches.refuse_next_messages = max(0, switches.refuse_next_messages - 1)
            reference = message_id if switches.refuse_by == "message_id" else "R" + resource_id
            self.mail.refuse(ispb, reference, _GENERIC_ERROR, "Mensagem recusada")
            return 1

        kind = messages.types()[header.definition[:8]]
        scheduled = isinstance(body, pacs008.Payments) and body.priority == "PAGAGD"
        if bool(secondary) != (kind.secondary or scheduled) and not isinstance(body, pacs002.Statuses | pibr001.Echo):
            self.ledger.violations.append(f"{message_id} came by the wrong channel")
            self.mail.refuse(ispb, message_id, _GENERIC_ERROR, "Canal incorreto")
            return 1
        if self._relay.handle(ispb, kind, body):
            return 1
        match body:
            case pacs008.Payments() | pacs004.Returns():
                if len(body.transactions) > (500 if scheduled else 10):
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
                self.mail.send(ispb, pibr002.TYPE, partial(pibr002.EchoReply, data=body.data))
            case _:
                self.mail.refuse(ispb, message_id, _GENERIC_ERROR, "Schema desconhecido ou não habilitado para uso")
        return 1

    def _order(self, ispb: str, message_id: str, transfer: Transfer, stored_at: Instant, now: Instant) -> None:
        script = transfer.receiver_account if isinstance(transfer, Payment) else transfer.description
        entry = Entry(transfer, ispb, self.settlers.get(transfer.receiver_ispb), script or "", 0)
        first = self.ledger.entries.get(transfer.operation_id)
        if first is None:
            if script != "NEVERARRIVES":
                self._open(entry, stored_at, now)
            return
        if abs(now - (ids.time_of(transfer.operation_id) or 0)) > 12 * HOUR:
            self.mail.status(ispb, entry, "FF08")
            return
        if first.transfer != transfer:
            self.ledger.violations.append(f"{ispb} sent other content under {transfer.operation_id}")
            reaction: str = self.switches.same_id_other_content
        else:
            reaction = self.switches.duplicate_while_pending if first.state == "pending" else "replay"
        if reaction == "refuse":
            self.mail.refuse(ispb, message_id, _GENERIC_ERROR, "Operação duplicada")
        elif reaction == "reject":
            self.mail.status(ispb, entry, "ED05")
        elif reaction == "replay" and first.script not in _WITHHOLDING:
            self.mail.status(ispb, first)

    def _open(self, entry: Entry, stored_at: Instant, now: Instant) -> None:
        transfer, script = entry.transfer, entry.script
        priority = isinstance(transfer, Payment) and transfer.priority == "PAGPRI"
        start = transfer.accepted_at if priority and isinstance(transfer, Payment) else stored_at
        entry.deadline = start + (
            self.switches.secondary_limit_ms if transfer.priority == "PAGAGD" else self.switches.limit_ms
        )
        self.ledger.entries[transfer.operation_id], entry.opened_at = entry, now
        code = self._fault(entry, priority, now) or (None if self.ledger.block(entry) else "AM04")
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

    def _fault(self, entry: Entry, priority: bool, now: Instant) -> str | None:
        transfer = entry.transfer
        original = self.ledger.entries.get(transfer.end_to_end_id) if isinstance(transfer, Return) else None
        minted_at = ids.time_of(transfer.operation_id)
        faults = {
            "FF08": minted_at is None or abs(now - minted_at) > 12 * HOUR,
            "AGNT": self.settlers.get(transfer.payer_ispb) != entry.payer,
            "AG12": entry.payer == entry.receiver,
            "AM01": transfer.amount_cents == 0,
            "AB11": priority and entry.deadline - now < self.switches.limit_ms * 6 // 40,
            "AB03": now >= entry.deadline,
            "DT05": original is not None and now - (original.settled_at or now) > 90 * DAY,
        }
        return next((code for code, broken in faults.items() if broken), None)

    def _close(self, entry: Entry, code: str | None, now: Instant) -> None:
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
        entry, answer = self.ledger.entries.get(status.operation_id), (status.status, status.code)
        if entry is None or entry.receiver != ispb or status.status not in ("ACSP", "RJCT"):
            self.mail.refuse(ispb, message_id, _GENERIC_ERROR, "Operação desconhecida")
        elif entry.answer is None:
            entry.answer = answer
            self.answered_after_ms[ispb][now - entry.opened_at] += 1
            if status.status == "RJCT":
                self._close(entry, status.code or "ED05", now)
            elif entry.script != "TIMEOUT":
                self._close(entry, "AB03" if now >= entry.deadline or entry.script == "LOSTREJECTION" else None, now)
        elif entry.answer != answer:
            self.ledger.violations.append(f"{ispb} answered {status.operation_id} in two ways")
        elif entry.state != "pending" and entry.script not in _WITHHOLDING:
            self.mail.status(ispb, entry)

    def _query(self, ispb: str, question: camt060.Question) -> None:
        switches, entry = self.switches, self.ledger.entries.get(question.operation_id or "")
        reactions = {"pending": switches.query_in_flight, "rejected": switches.query_after_rejection, "settled": "info"}
        if entry is None or ispb not in (entry.payer, entry.receiver) or reactions[entry.state] == "not_found":
            self.mail.refuse(ispb, question.message_id, switches.no_such_entry_reason, switches.no_such_entry_text)
        elif reactions[entry.state] == "info":
            self.mail.entry(ispb, question.message_id, entry)
            if entry.script == "RACING" and entry.state != "pending":
                self.mail.status(ispb, entry)
