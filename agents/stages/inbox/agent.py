"""Inbox: verifies what ICOM delivered, splits it into facts, and matches each admi.002 to what we sent."""

from hashlib import sha256

from msgspec import to_builtins

from cabine.agents.contracts import topics
from cabine.agents.contracts.archive import archived
from cabine.agents.contracts.records import (
    Announced,
    Arrived,
    Delivered,
    LinkReport,
    Reply,
    RequestFailed,
    Said,
    Unanswerable,
    Unread,
)
from cabine.agents.stages.general.exchange_types import TALKS
from cabine.agents.stages.inbox import translation
from cabine.agents.stages.stage import Stage
from cabine.agents.stages.treasury.positions import TREASURY
from cabine.pix import ids
from cabine.pix.facts import MessageRefused
from cabine.pix.time import Instant
from cabine.spi import codec
from cabine.spi.messages import (
    admi002,
    admi004,
    camt014,
    camt052,
    camt053,
    camt054,
    pacs002,
    pacs004,
    pacs008,
    pibr002,
    reda016,
    reda017,
    reda041,
    trck002,
)
from cabine.spi.xml import BadMessage
from cabine.streams.lane import Refused
from cabine.tables.rows import Reference, Refusal, SeenMessage, SentMessage

_MAX_WAITING_REFUSALS = 100
_ABOUT_OPERATIONS = ("transfer", "answer", "query")


def _unknown(key: str) -> Refused:
    return Refused("unknown_message", f"an admi.002 refers to {key}, which this lane has no record of sending")


def _park_unread(_: str, record: Unread) -> None:
    """It is parked a step later than it is read, so that it stays in the archive."""
    raise Refused("unsupported_message", f"this release does not act on {record.definition}")


class Inbox(Stage):
    def register(self) -> None:
        self.takes(topics.inbox, Arrived, self._arrived)
        self.takes(topics.bulk, Arrived, self._arrived)
        self.takes(topics.inbox, SentMessage, self._sent)
        self.takes(topics.inbox, LinkReport, self._reported)
        self.takes(topics.inbox, Refusal, self._refused)
        self.takes(topics.general, Unread, _park_unread)
        self.tables.seen_messages.expire(topics.inbox)
        self.tables.references.on_due(topics.inbox, self._expire_reference)

    def _reported(self, _: str, record: LinkReport) -> None:
        report, keys = record.report, record.operation_keys
        if report.resource_id:
            self.emit(topics.inbox, "R" + report.resource_id, SentMessage(report.message_id, report.role, keys))
        if report.role in _ABOUT_OPERATIONS:
            for key in keys:
                self.emit(topics.operations, key, report)
        elif report.result == "gave_up":
            self._not_taken(
                SentMessage(report.message_id, report.role, keys), False, f"it could not be sent: {report.detail}"
            )

    def _not_taken(self, sent: SentMessage, no_such_entry: bool, reason: str) -> None:
        if sent.role == "request":
            self.emit(topics.general, sent.message_id, RequestFailed(no_such_entry, reason))
        for key in sent.operation_keys:
            self.emit(topics.treasury if sent.role == "party" else topics.general, key, Unanswerable(reason))

    def _expire_reference(self, key: str, row: Reference, as_of: Instant) -> None:
        del self.tables.references[key]
        for refusal in row.refusals:
            self.processor.park(topics.inbox, key, refusal, _unknown(key))

    def _arrived(self, _: str, arrived: Arrived) -> None:
        setup, ispb = self.setup, self.ispb
        try:
            header, body = codec.verify(
                arrived.data, arrived.received_at, setup.trust, setup.catalog, ids.SPI_ISPB, ispb
            )
        except BadMessage as error:
            raise Refused(error.cause, str(error)) from None
        message_id = header.message_id
        if not self.processor.belongs_here(message_id):
            self.emit(topics.inbox, message_id, arrived)
            return

        seen, digest = self.tables.seen_messages.find(message_id), sha256(arrived.data).digest()[:16]
        if seen is None or seen.digest != digest:
            self.tables.seen_messages[message_id] = SeenMessage(digest, self.now)
            where = message_id, arrived.resource_id
            self.emit(*archived(ispb, "incoming", arrived.received_at, header.definition, *where, arrived.data))
            if seen is not None:
                self.alert(
                    "message_id_reused", "The SPI sent other content under a MsgId that it had used.", message_id
                )
        elif not isinstance(body, pacs008.Payments | pacs004.Returns):
            # Payments and returns go on even so, since each repeat is owed its first answer again.
            return

        facts: translation.Facts = iter(())
        match body:
            case pacs002.Statuses():
                facts = translation.statuses(body, arrived)
            case pacs008.Payments() | pacs004.Returns():
                facts = translation.transfers(body, arrived)
            case camt052.Reports() | camt053.Statements() | camt054.Entries():
                for query_id in {each.query_id for each in body.transactions}:
                    self.emit(topics.general, query_id, Reply(arrived.data))
                if isinstance(body, camt054.Entries):
                    facts = translation.entries(body, arrived, ispb)
            case admi002.Refusal():
                no_such_entry = translation.says_no_such_entry(body, setup.no_such_entry)
                self.emit(
                    topics.inbox, body.reference, Refusal(message_id, arrived.resource_id, no_such_entry, body.reason)
                )
            case pibr002.EchoReply():
                pass  # Whoever asked finds it in the archive.
            case reda016.PartyStatus() | reda017.Deadline():
                self.emit(topics.treasury, TREASURY, Delivered(arrived.data))
            case camt014.Member() | reda041.Changes() | admi004.Notice():
                self.emit(topics.general, getattr(body, "ispb", message_id), Announced(arrived.data))
            # A book transfer is reported to the SPI, and never by it.
            case _ if (talk := TALKS.get(header.definition[:8])) and talk.kind is not trck002.TYPE:
                for item in body.transactions:
                    self.emit(topics.general, talk.key_of(item), Said(talk.kind.name, to_builtins(item), message_id))
            case _:
                self.emit(topics.general, message_id, Unread(header.definition, arrived))
        for key, fact in facts:
            self.emit(topics.operations, key, fact)

    def _sent(self, key: str, sent: SentMessage) -> None:
        row = self.tables.references.find(key)
        self.tables.references[key] = Reference(self.now, sent)
        for refusal in row.refusals if row else ():
            self._match(sent, refusal)

    def _refused(self, key: str, refusal: Refusal) -> None:
        row = self.tables.references.find(key) or Reference(self.now)
        if row.sent:
            self._match(row.sent, refusal)
        elif self.processor.is_retrying or len(row.refusals) >= _MAX_WAITING_REFUSALS:
            raise _unknown(key)
        elif refusal not in row.refusals:
            row.refusals.append(refusal)
            self.tables.references[key] = row

    def _match(self, sent: SentMessage, refusal: Refusal) -> None:
        if not (refusal.no_such_entry and sent.role in ("query", "request")):
            text = f"The SPI refused our {sent.role} message, in {refusal.message_id}: {refusal.reason}"
            self.alert("message_refused", text, sent.message_id)
        if sent.role not in _ABOUT_OPERATIONS:
            self._not_taken(sent, refusal.no_such_entry, refusal.reason)
            return
        fact = MessageRefused(
            sent.message_id, sent.role, refusal.message_id, refusal.resource_id, refusal.no_such_entry
        )
        for key in sent.operation_keys:
            self.emit(topics.operations, key, fact)
