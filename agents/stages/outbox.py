"""Writes our messages as XML, and commits them to the outboxes, from which the link signs and posts them."""

from collections.abc import Sequence

from msgspec import Struct

from cabine.agents.base.task import Task
from cabine.agents.contracts import topics
from cabine.agents.contracts.records import Outgoing
from cabine.pix import ids, text
from cabine.pix.facts import Role
from cabine.pix.time import Instant
from cabine.spi import bucket, envelope
from cabine.spi.messages.common import AnyType
from cabine.spi.xml import BadMessage
from cabine.streams.lane import Refused
from cabine.tables.inbound_dedup import SentMessage

_TRIAL_MESSAGE_ID = "M" + "0" * 31


def check(task: Task, kind: AnyType, body: Struct) -> None:
    """Refuses a message made of someone's input unless it reads back the same, and meets its XSD."""
    try:
        unsigned = _write(task, kind, body, _TRIAL_MESSAGE_ID)
        message = envelope.read(unsigned.to_bytes())
        if message.body() != body or text.has_foreign(unsigned.document):
            raise Refused("invalid", "it has a negative amount, or characters that the SPI does not take")
        if task.setup.catalog:
            task.setup.catalog.validate(message, signed=False)
    except (BadMessage, OverflowError) as error:
        raise Refused("invalid", str(error)) from None


def post(
    task: Task,
    kind: AnyType,
    body: Struct,
    *,
    message_id: str,
    role: Role,
    send_by: Instant,
    about: Sequence[str] = (),
    needs_taking: bool = False,
    is_scheduled: bool = False,
) -> None:
    """Commits a message to its outbox: the point of no return. `about` are the keys that will hear of its fate."""
    message = Outgoing(
        message_id=message_id,
        role=role,
        unsigned=_write(task, kind, body, message_id),
        certificate_id=task.setup.certificate_id(),
        send_by=send_by,
        tokens=bucket.cost(kind.name, len(about)),
        operation_keys=list(about),
        needs_taking=needs_taking,
        created_at=task.now,
    )
    answers, payments, general = topics.OUTBOXES["secondary" if is_scheduled or kind.secondary else "primary"]
    task.emit({"answer": answers, "transfer": payments}.get(role, general), message_id, message)
    task.emit(topics.inbox, message_id, SentMessage(message_id, role, message.operation_keys))


def _write(task: Task, kind: AnyType, body: Struct, message_id: str) -> envelope.Unsigned:
    return envelope.write(kind, task.setup.version(kind), body, task.ispb, ids.SPI_ISPB, message_id, task.now)
