"""Packs items into messages, since a signature and a request cost far more than an item does.

Handlers add items to messages that are open in memory. When the transaction has nothing else left to handle, each
message becomes one record for its stage, which writes the XML. Nothing waits for a later transaction to fill it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from cabine.pix.time import SECOND, Instant
from cabine.streams.processor import AnyTopic, Processor

# A message takes the earliest `send_by` of its items, so only those this close share one.
_SEND_BY_SPREAD_MS = 2 * SECOND


class MessageKind(Protocol):
    """Items of equal kinds may share a message."""

    @property
    def capacity(self) -> int: ...

    def record(self, message_id: str, send_by: Instant, items: dict[str, Any]) -> tuple[AnyTopic, Any]:
        """The record of a finished message, and the stage that takes it. `items` are by key.

        It runs under no savepoint, so it must do nothing that can fail.
        """


@dataclass
class _Message:
    id: str
    kind: MessageKind
    # That of its first item. The others may be from any that the worker owns.
    partition: int
    send_by: Instant
    items: dict[str, Any]


class _Place(NamedTuple):
    message: _Message
    key: str
    send_by: Instant


class Packer:
    def __init__(self, processor: Processor, mint_message_id: Callable[[], str]) -> None:
        self._processor = processor
        self._mint_message_id = mint_message_id
        self._messages: list[_Message] = []
        self._latest: dict[MessageKind, _Message] = {}
        processor.on_drained = self._finish_messages

    def reserve(self, kind: MessageKind, key: str, send_by: Instant) -> str:
        """Finds a place for an item, and returns the MsgId that it will go under if `place` follows."""
        message = self._latest.get(kind)
        if (
            message is None
            or len(message.items) == kind.capacity
            or abs(message.send_by - send_by) > _SEND_BY_SPREAD_MS
            or key in message.items
        ):
            message = _Message(self._mint_message_id(), kind, self._processor.partition, send_by, items={})
        self._reserved = _Place(message, key, send_by)
        return message.id

    def place(self, item: object) -> None:
        """Puts an item in the place last reserved. It is taken out again if its handler fails."""
        message, key, send_by = self._reserved
        if not message.items:
            self._messages.append(message)
            self._latest[message.kind] = message
        send_by_before = message.send_by
        message.send_by = min(send_by_before, send_by)
        message.items[key] = item

        def undo() -> None:
            del message.items[key]
            message.send_by = send_by_before
            if not message.items:
                self._messages.pop()
                self._latest.pop(message.kind, None)

        self._processor.on_undo(undo)

    def _finish_messages(self) -> None:
        for message in self._messages:
            topic, record = message.kind.record(message.id, message.send_by, message.items)
            self._processor.hand_over(topic, message.partition, next(iter(message.items)), record)
        self._messages.clear()
        self._latest.clear()
