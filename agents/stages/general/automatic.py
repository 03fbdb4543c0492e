"""Pix Automático and trck.002: mints their ids, removes repeats, matches answers to requests, and watches deadlines."""

from hashlib import sha256
from typing import Any

import msgspec

from cabine.agents.contracts import topics
from cabine.agents.contracts.records import Booked, Bundle, Instructed, Said, Unanswerable
from cabine.agents.stages.general.exchange_types import BY_RECORD, TALKS, Talk
from cabine.agents.stages.setup import order_key
from cabine.agents.stages.stage import Stage
from cabine.agents.stages.treasury.positions import TREASURY
from cabine.pix import ids, instruction_validation, text
from cabine.pix.time import HOUR, Instant
from cabine.pix.transfers import BRANCH_FIELDS, padded_branch
from cabine.spi.messages import camt025, pain012, pain013, trck002
from cabine.streams.lane import Refused
from cabine.streams.topic import Record
from cabine.tables.rows import Exchange, OrderRow

_SEND_WITHIN_MS = HOUR
_FREE_TEXT = ("receiver_name", "debtor_name", "description")
# The share of the time allowed after which a request with no answer raises an alert.
_WARN_AFTER = 0.75


class Exchanges(Stage):
    def register(self) -> None:
        self._open: dict[tuple[int, str], Bundle] = {}
        self.takes(topics.general, Instructed, self._instructed)
        self.takes(topics.general, Said, self._said)
        self.takes(topics.general, Bundle, self._send)
        self.takes(topics.general, Unanswerable, self._failed)
        self.tables.instructions.expire(topics.general)
        self.tables.exchanges.on_due(topics.general, self._on_time)

    def receive(self, _: str, record: Record) -> None:
        client_id, found = self.setup.signed(record, "instructions")
        name, fields = found["body"]
        given = {field: value for field, value in fields.items() if value is not None and value != ""}
        instructed = Instructed(
            client_id, found["instruction_id"], found["issued_at"], BY_RECORD[name].kind.name, given
        )
        self.emit(topics.general, order_key(client_id, instructed.instruction_id), instructed)

    def _instructed(self, key: str, record: Instructed) -> None:
        if abs(self.now - record.issued_at) >= self.timing.retention_ms:
            raise Refused("too_old", "issued_at is further from now than instructions are remembered")
        row, digest = (
            self.tables.instructions.find(key),
            sha256(msgspec.msgpack.encode([record.message, record.fields], order="sorted")).digest()[:16],
        )
        if row and row.body_digest != digest:
            raise Refused("order_id_reused", "the client has already used this instruction id, for another body")
        self.tables.instructions[key] = OrderRow(digest, max(record.issued_at, row.issued_at if row else 0))
        if row:
            return
        talk, origin = TALKS[record.message], (record.client_id, record.instruction_id)
        try:
            item = self._completed(talk, key, record)
        except (Refused, msgspec.ValidationError) as error:
            self._notify("refused", talk, None, None, origin, str(error))
        else:
            self.emit(topics.general, talk.key_of(item), Said(record.message, msgspec.to_builtins(item), None, origin))

    def _completed(self, talk: Talk, key: str, record: Instructed) -> Any:
        fields: dict[str, Any] = {
            name: text.fit(value, 140) if name in _FREE_TEXT else value for name, value in record.fields.items()
        }
        # An answer repeats the branch of its request.
        if not talk.answers:
            fields |= {name: padded_branch(fields[name]) for name in BRANCH_FIELDS if name in fields}
        only = self.setup.client_participants.get(record.client_id)
        # It moves positions, once for each id. A minted id would move them again if the report were sent again.
        if talk.kind is trck002.TYPE and (only or "end_to_end_id" not in fields):
            raise Refused("invalid", "a book transfer needs its end_to_end_id, and a client of the lane itself")
        if talk.own_id and talk.own_id not in fields:
            fields[talk.own_id] = self._mint_id(talk, key, record)
        item = msgspec.convert(fields, talk.item)
        self.check(talk.kind, talk.compose(self.mint_message_id(), self.now, [item]))
        named, lane = [getattr(item, name) for name in talk.ours], self.policy.participants
        if not lane.issuperset(named) or (only and named and named[0] != only):
            raise Refused("invalid", f"{' and '.join(talk.ours)} must be in this lane, and the client's own")
        if talk.kind.secondary and not self.policy.has_secondary:
            raise Refused("invalid", "it needs the secondary channel, which this lane does not have")
        if talk.faults and (fault := next(talk.faults(msgspec.structs.asdict(item), self.now), None)):
            raise Refused("invalid", str(fault.detail))
        return item

    def _mint_id(self, talk: Talk, key: str, record: Instructed) -> str:
        """A charge's EndToEndId carries its day of payment. Any other id carries the day of its instruction."""
        entropy = self.processor.lane.seals.derive("instruction id", key.encode())
        if talk.kind is not pain013.TYPE:
            return ids.mint_request_id(talk.prefix, self.ispb, record.issued_at, entropy)
        if not 0 <= record.fields.get("execute_at", 0) < 2**42:
            raise Refused("invalid", "execute_at must be in milliseconds since 1970")
        try:
            paid_at = instruction_validation.charge_id_time(record.fields)
        except (KeyError, ValueError):
            raise Refused("invalid", "due_date must be a date, as yyyy-MM-dd") from None
        return ids.mint_operation_id(talk.prefix, self.ispb, paid_at, entropy)

    def _said(self, key: str, said: Said) -> None:
        """By the core, in which case it has an origin and must be sent, or by another participant."""
        talk, row = TALKS[said.message], self.tables.exchanges.find(key)
        item: Any = msgspec.convert(said.fields, talk.item)
        if row and not (row.failed and said.origin != row.origin):
            if said.origin and said.origin != row.origin:
                self._notify("refused", talk, talk.id_of(item), None, said.origin, "its id has been used already")
            return
        deadline_at = talk.deadline(item, self.now) if talk.deadline else None
        warn_at = None if deadline_at is None else self.now + int((deadline_at - self.now) * _WARN_AFTER)
        self.tables.exchanges[key] = Exchange(self.now, said.origin, warn_at)
        asker = self._close_request(talk, item)
        if said.origin is None:
            self._notify("received", talk, talk.id_of(item), said.message_id, asker, body=said.fields)
            return
        if isinstance(item, trck002.BookTransfer):
            changes = [(item.payer_ispb, -item.amount_cents), (item.receiver_ispb, item.amount_cents)]
            self.emit(
                topics.treasury, f"{TREASURY}/{key}", Booked("book_transfer", talk.id_of(item), changes, self.now)
            )
        slot = self.processor.partition, said.message
        bundle = self._open.get(slot)
        if bundle is None or len(bundle.keys) == talk.per_message:
            bundle = Bundle(said.message, self.mint_message_id())
            self.emit(topics.general, key, bundle)
        self._notify("queued", talk, talk.id_of(item), bundle.message_id, said.origin)
        # Last, since no savepoint can undo it.
        self._open[slot] = bundle
        bundle.keys.append(key)
        bundle.items.append(said.fields)

    def _close_request(self, talk: Talk, answer: Any) -> tuple[str, str] | None:
        """Returns the instruction that the request came from, if it was ours."""
        request_id = getattr(answer, talk.answers) if talk.answers else None
        for name in talk.requests if request_id else ():
            if request := self.tables.exchanges.find(key := f"{request_id}/{name}"):
                # PDNG says only that the request has come: the payer has yet to decide.
                if not (isinstance(answer, pain012.MandateAnswer) and answer.status == "PDNG" and answer.accepted):
                    request.warn_at = None
                if isinstance(answer, camt025.Receipt) and answer.status != "ACPT":
                    request.failed = True
                    self.alert(
                        "report_refused", f"The SPI refused the report of a book transfer: {answer.reason}.", request_id
                    )
                self.tables.exchanges[key] = request
                return request.origin
        return None

    def _send(self, _: str, bundle: Bundle) -> None:
        if self._open.get(slot := (self.processor.partition, bundle.message)) is bundle:
            del self._open[slot]
        talk = TALKS[bundle.message]
        body = talk.compose(bundle.message_id, self.now, [msgspec.convert(each, talk.item) for each in bundle.items])
        self.post(talk.kind, body, bundle.message_id, "exchange", self.now + _SEND_WITHIN_MS, bundle.keys)

    def _failed(self, key: str, record: Unanswerable) -> None:
        row = self.tables.exchanges.find(key)
        if row and not row.failed:
            row.failed = True
            self.tables.exchanges[key] = row
            parts = key.split("/")
            self._notify(
                "failed", TALKS[parts[1]], parts[2] if len(parts) > 2 else parts[0], None, row.origin, record.reason
            )

    def _on_time(self, key: str, row: Exchange, as_of: Instant) -> None:
        if row.warn_at is None:
            del self.tables.exchanges[key]
            return
        request_id, name = key.split("/")
        whose = "The other side" if row.origin else "The core"
        self.alert("deadline_near", f"{whose} has not answered a {name}, and its deadline is near or past.", request_id)
        row.warn_at = None
        self.tables.exchanges[key] = row

    def _notify(
        self,
        state: str,
        talk: Talk,
        item_id: str | None,
        message_id: str | None,
        origin: tuple[str, str] | None,
        detail: str | None = None,
        body: dict[str, Any] | None = None,
    ) -> None:
        notice: dict[str, Any] = {"lane": self.ispb, "state": state, "message": talk.kind.name, "id": item_id}
        notice |= dict(zip(("client_id", "instruction_id"), origin or (None, None), strict=True))
        notice |= {"message_id": message_id, "detail": detail}
        event_id = sha256(msgspec.msgpack.encode(notice)).hexdigest()[:32]
        typed = body and (f"cabine.{talk.item.__name__}", body)
        self.emit(
            topics.notices, item_id or "", notice | {"event_id": event_id, "occurred_at": self.now, "body": typed}
        )
