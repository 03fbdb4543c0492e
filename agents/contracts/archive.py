"""The record that keeps a signed message for ten years."""

from hashlib import sha256
from typing import Any

from cabine.agents.contracts import topics
from cabine.pix.facts import Direction
from cabine.pix.time import Instant
from cabine.streams.topic import Topic


def archived(
    ispb: str, direction: Direction, at: Instant, definition: str, message_id: str, resource_id: str | None, xml: bytes
) -> tuple[Topic[dict[str, Any]], str, dict[str, Any]]:
    record = {
        "event_id": sha256(xml).hexdigest(),
        "lane": ispb,
        "direction": direction,
        "archived_at": at,
        "definition": definition,
        "message_id": message_id,
        "resource_id": resource_id,
        "xml": xml,
    }
    return topics.archive, message_id, record
