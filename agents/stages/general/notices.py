"""Tells the core, on `notices`, what has become of an instruction, and what other participants have sent."""

from typing import Any

from msgspec import msgpack

from cabine.agents.base.task import Task
from cabine.agents.contracts import topics
from cabine.agents.contracts.event_ids import event_id
from cabine.agents.stages.general.exchange_types import ExchangeType


def notify(
    task: Task,
    state: str,
    exchange_type: ExchangeType,
    *,
    origin: tuple[str, str] | None,
    item_id: str | None = None,
    message_id: str | None = None,
    detail: str | None = None,
    body: dict[str, Any] | None = None,
) -> None:
    """`origin` is the client and the id of the instruction that the notice is about, if there is one."""
    client_id, instruction_id = origin or (None, None)
    notice: dict[str, Any] = {
        "lane": task.ispb,
        "state": state,
        "message": exchange_type.kind.name,
        "id": item_id,
        "client_id": client_id,
        "instruction_id": instruction_id,
        "message_id": message_id,
        "detail": detail,
    }
    notice["event_id"] = event_id(msgpack.encode(notice))
    notice["occurred_at"] = task.now
    notice["body"] = body and (f"cabine.{exchange_type.item.__name__}", body)
    task.emit(topics.notices, item_id or "", notice)
