"""The record of what someone did or saw."""

from hashlib import sha256
from typing import Any

import msgspec

from cabine.agents.contracts import topics
from cabine.pix.time import Instant
from cabine.streams.topic import Topic


def audited(
    ispb: str, now: Instant, actor: str, action: str, subject: str | None, result: str, detail: dict[str, Any]
) -> tuple[Topic[dict[str, Any]], str, dict[str, Any]]:
    record = {"lane": ispb, "occurred_at": now, "actor": actor, "action": action, "subject": subject, "result": result}
    record["detail"] = msgspec.json.encode(detail).decode()
    return topics.audit, subject or actor, record | {"event_id": sha256(msgspec.json.encode(record)).hexdigest()[:32]}
