"""Pix Automático and trck.002: sends our items, passes on others', matches answers to requests, watches deadlines."""

from typing import Any, NamedTuple

import msgspec

from cabine.agents import topology
from cabine.agents.base.task import Task
from cabine.agents.contracts import keys, topics
from cabine.agents.contracts.records import Booked, ExchangeDraft, ExchangeItem, Unanswerable
from cabine.agents.stages import outbox
from cabine.agents.stages.general.exchange_types import EXCHANGE_TYPES, ExchangeType
from cabine.agents.stages.general.notices import notify
from cabine.pix.time import HOUR, Instant
from cabine.spi.messages import camt025, pain012, trck002
from cabine.streams.processor import AnyTopic
from cabine.tables import Tables
from cabine.tables.general import Exchange

_SEND_WITHIN_MS = HOUR
# The share of the time allowed after which a request with no answer raises an alert.
_WARN_AFTER = 0.75


class _Kind(NamedTuple):
    """Tells the packer which items can share a message."""

    message: str
    capacity: int

    def record(self, message_id: str, send_by: Instant, items: dict[str, Any]) -> tuple[AnyTopic, ExchangeDraft]:
        return topics.general, ExchangeDraft(self.message, message_id, list(items), list(items.values()))


@topology.general.on(ExchangeItem)
def take_item(task: Task, key: str, record: ExchangeItem) -> None:
    """Sends an item of the core's, which has an origin. Tells the core of an item of another participant's."""
    exchange_type = EXCHANGE_TYPES[record.message]
    item: Any = msgspec.convert(record.fields, exchange_type.item)
    item_id = exchange_type.id_of(item)
    origin = record.origin

    # An id is used once, unless its message failed and another instruction brings it again.
    row = task.tables.exchanges.find(key)
    if row and not (row.failed and origin != row.origin):
        if origin and origin != row.origin:
            notify(
                task, "refused", exchange_type, origin=origin, item_id=item_id, detail="its id has been used already"
            )
        return
    warn_at = None
    if exchange_type.deadline:
        warn_at = task.now + int((exchange_type.deadline(item, task.now) - task.now) * _WARN_AFTER)
    task.tables.exchanges[key] = Exchange(task.now, origin, warn_at)
    asker = _close_request(task, exchange_type, item)

    if origin is None:
        message_id = record.message_id
        notify(
            task, "received", exchange_type, origin=asker, item_id=item_id, message_id=message_id, body=record.fields
        )
        return
    if isinstance(item, trck002.BookTransfer):
        changes = [(item.payer_ispb, -item.amount_cents), (item.receiver_ispb, item.amount_cents)]
        task.emit(topics.treasury, keys.treasury_key(key), Booked("book_transfer", item_id, changes, task.now))
    message_id = task.packer.reserve(_Kind(record.message, exchange_type.per_message), key, task.now + _SEND_WITHIN_MS)
    task.packer.place(record.fields)
    notify(task, "queued", exchange_type, origin=origin, item_id=item_id, message_id=message_id)


@topology.general.on(ExchangeDraft)
def send(task: Task, _: str, draft: ExchangeDraft) -> None:
    """Writes a packed message, and puts it in the outbox."""
    exchange_type = EXCHANGE_TYPES[draft.message]
    items = [msgspec.convert(fields, exchange_type.item) for fields in draft.items]
    outbox.post(
        task,
        exchange_type.kind,
        exchange_type.compose(draft.message_id, task.now, items),
        message_id=draft.message_id,
        role="exchange",
        send_by=task.now + _SEND_WITHIN_MS,
        about=draft.keys,
    )


@topology.general.on(Unanswerable)
def fail_item(task: Task, key: str, record: Unanswerable) -> None:
    row = task.tables.exchanges.find(key)
    if row is None or row.failed:
        return
    row.failed = True
    task.tables.exchanges[key] = row
    request_id, message, *answer_id = key.split("/")
    item_id = answer_id[0] if answer_id else request_id
    notify(task, "failed", EXCHANGE_TYPES[message], origin=row.origin, item_id=item_id, detail=record.reason)


@topology.general.on_due(Tables.exchanges)
def on_time(task: Task, key: str, row: Exchange, as_of: Instant) -> None:
    """Alerts about a request with no answer, and forgets any other item."""
    if row.warn_at is None:
        del task.tables.exchanges[key]
        return
    request_id, message = key.split("/")
    whose = "The other side" if row.origin else "The core"
    task.alert("deadline_near", f"{whose} has not answered a {message}, and its deadline is near or past.", request_id)
    row.warn_at = None
    task.tables.exchanges[key] = row


def _close_request(task: Task, exchange_type: ExchangeType, answer: Any) -> tuple[str, str] | None:
    """Marks as answered the request that an item answers, if any. Returns the request's origin."""
    request_id = getattr(answer, exchange_type.answers) if exchange_type.answers else None
    for message in exchange_type.requests if request_id else ():
        key = f"{request_id}/{message}"
        request = task.tables.exchanges.find(key)
        if request is None:
            continue
        # PDNG says only that the request has come: the payer has yet to decide.
        if not (isinstance(answer, pain012.MandateAnswer) and answer.status == "PDNG" and answer.accepted):
            request.warn_at = None
        if isinstance(answer, camt025.Receipt) and answer.status != "ACPT":
            request.failed = True
            task.alert("report_refused", f"The SPI refused the report of a book transfer: {answer.reason}.", request_id)
        task.tables.exchanges[key] = request
        return request.origin
    return None
