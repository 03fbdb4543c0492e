"""Inbox: verifies what ICOM has delivered, drops its repeats, and splits each message among the stages.

The link stores each of the SPI's messages as `Arrived`, unread. A pacs.002 that settles ten payments leaves here as
ten facts of the type `Evidence`, each under its payment's key, for operations/agent.py.
"""

from hashlib import sha256
from typing import Any

from msgspec import to_builtins

from cabine.agents import topology
from cabine.agents.base.task import Task
from cabine.agents.contracts import keys, topics
from cabine.agents.contracts.archive import archived
from cabine.agents.contracts.records import Announced, Arrived, Delivered, ExchangeItem, Reply, Unread
from cabine.agents.stages import deferral
from cabine.agents.stages.general import certificates
from cabine.agents.stages.general.exchange_types import EXCHANGE_TYPES
from cabine.agents.stages.inbox import translation
from cabine.pix import ids
from cabine.spi import codec
from cabine.spi.envelope import Header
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
from cabine.spi.signature import UnknownCertificate
from cabine.spi.xml import BadMessage
from cabine.streams.lane import Refused
from cabine.tables import Tables
from cabine.tables.inbound_dedup import Refusal, SeenMessage

topology.inbox.expires(Tables.seen_messages)


@topology.inbox.on(Arrived)
def read_or_defer(task: Task, key: str, arrived: Arrived) -> None:
    if not deferral.defers_message(task, key, arrived):
        read_message(task, key, arrived)


@topology.bulk.on(Arrived)
def read_message(task: Task, key: str, arrived: Arrived) -> None:
    """Checks a message's signature and its XSD, and passes on what it says. One that fails is parked."""
    setup = task.setup
    try:
        header, body = codec.verify(
            arrived.data, arrived.received_at, setup.trust, setup.catalog, ids.SPI_ISPB, task.ispb
        )
    except UnknownCertificate as error:
        certificates.park(task, key, arrived, error)
        return
    except BadMessage as error:
        raise Refused(error.cause, str(error)) from None
    if not task.processor.belongs_here(header.message_id):
        # Its repeats are remembered on the partition of its MsgId.
        task.emit(topics.inbox, header.message_id, arrived)
        return
    is_new = _archive_if_new(task, header, arrived)
    # Payments and returns go on even as repeats, since each repeat is owed its first answer again.
    if is_new or isinstance(body, pacs008.Payments | pacs004.Returns):
        _split(task, header, body, arrived)


def _archive_if_new(task: Task, header: Header, arrived: Arrived) -> bool:
    """Returns False if these very bytes have come before."""
    message_id = header.message_id
    digest = sha256(arrived.data).digest()[:16]
    seen = task.tables.seen_messages.find(message_id)
    if seen and seen.digest == digest:
        return False
    task.tables.seen_messages[message_id] = SeenMessage(digest, task.now)
    task.emit(
        *archived(
            task.ispb, "incoming", arrived.received_at, header.definition, message_id, arrived.resource_id, arrived.data
        )
    )
    if seen:
        task.alert("message_id_reused", "The SPI sent other content under a MsgId that it had used.", message_id)
    return True


def _split(task: Task, header: Header, body: Any, arrived: Arrived) -> None:
    """Sends each part of a message to the stage and the key that it is about."""
    message_id = header.message_id
    exchange_type = EXCHANGE_TYPES.get(header.definition[:8])
    match body:
        case pacs002.Statuses():
            _tell_operations(task, translation.statuses(body, arrived))
        case pacs008.Payments() | pacs004.Returns():
            _tell_operations(task, translation.transfers(body, arrived, available_at=header.created_at))
        case camt052.Reports() | camt053.Statements() | camt054.Entries():
            for query_id in {each.query_id for each in body.transactions}:
                task.emit(topics.general, query_id, Reply(arrived.data))
            if isinstance(body, camt054.Entries):
                _tell_operations(task, translation.entries(body, arrived, task.ispb))
        case admi002.Refusal():
            no_such_entry = translation.says_no_such_entry(body, task.setup.no_such_entry)
            refusal = Refusal(message_id, arrived.resource_id, no_such_entry, body.reason)
            task.emit(topics.inbox, keys.reference_key(task.ispb, body.reference), refusal)
        case pibr002.EchoReply():
            pass  # Whoever asked finds it in the archive.
        case reda016.PartyStatus() | reda017.Deadline():
            task.emit(topics.treasury, keys.TREASURY, Delivered(arrived.data))
        case camt014.Member() | reda041.Changes():
            task.emit(topics.general, body.ispb, Announced(arrived.data))
        case admi004.Notice():
            task.emit(topics.general, message_id, Announced(arrived.data))
        # A book transfer is reported to the SPI, and never by it.
        case _ if exchange_type and exchange_type.kind is not trck002.TYPE:
            for item in body.transactions:
                record = ExchangeItem(exchange_type.kind.name, to_builtins(item), message_id)
                task.emit(topics.general, exchange_type.key_of(item), record)
        case _:
            task.emit(topics.general, message_id, Unread(header.definition, arrived))


def _tell_operations(task: Task, facts: translation.Facts) -> None:
    for key, fact in facts:
        task.emit(topics.operations, key, fact)


@topology.general.on(Unread)
def park_unread(task: Task, _: str, record: Unread) -> None:
    """Parks a message that no stage acts on. That is a step later than it is read, so that it stays in the archive."""
    raise Refused("unsupported_message", f"this release does not act on {record.definition}")
