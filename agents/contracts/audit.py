"""The record of what someone did or saw."""

from typing import Any

import msgspec

from cabine.agents.contracts import topics
from cabine.agents.contracts.event_ids import event_id
from cabine.pix.time import Instant
from cabine.streams.topic import Topic


def audited(
    ispb: str, now: Instant, actor: str, action: str, subject: str | None, result: str, detail: dict[str, Any]
) -> tuple[Topic[dict[str, Any]], str, dict[str, Any]]:
    """The arguments with which to emit or publish it."""
    record = {"lane": ispb, "occurred_at": now, "actor": actor, "action": action, "subject": subject, "result": result}
    record["detail"] = msgspec.json.encode(detail).decode()
    return topics.audit, subject or actor, record | {"event_id": event_id(msgspec.json.encode(record))}
