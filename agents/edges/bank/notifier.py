"""Delivers alerts to people, through Apprise. Those of one kind that come close together make one message."""

import asyncio
import logging
from typing import TYPE_CHECKING, Any

from cabine.streams.edge import spawn_or_crash
from cabine.streams.topic import Topic

if TYPE_CHECKING:
    from apprise import Apprise

log = logging.getLogger(__name__)

CONCURRENCY = 10_000
_TEXTS_SHOWN = 5
_ATTEMPTS = 5


class Notifier:
    def __init__(self, ispb: str, apprise: "Apprise", group_ms: int) -> None:
        self._ispb = ispb
        self._apprise = apprise
        self._group_s = group_ms / 1000
        # For each kind, the alerts gathered so far and the task that will deliver them.
        self._groups: dict[str, tuple[list[dict[str, Any]], asyncio.Task[None]]] = {}

    async def notify(self, _: Topic[dict[str, Any]], kind: str, alert: dict[str, Any]) -> None:
        """Adds an alert to its group. Returns once that has gone, so that a restart sends again what had not."""
        if kind not in self._groups:
            self._groups[kind] = [], spawn_or_crash(self._deliver(kind))
        alerts, delivery = self._groups[kind]
        alerts.append(alert)
        await asyncio.shield(delivery)

    async def _deliver(self, kind: str) -> None:
        await asyncio.sleep(self._group_s)
        alerts, _ = self._groups.pop(kind)
        lines = [f"{each['text']} {each['subject'] or ''}".strip() for each in alerts[:_TEXTS_SHOWN]]
        if len(alerts) > _TEXTS_SHOWN:
            lines.append(f"And {len(alerts) - _TEXTS_SHOWN} more.")
        title = f"Cabine {self._ispb}: {kind} ({len(alerts)})"
        level = "failure" if alerts[0]["severity"] == "critical" else "warning"
        for attempt in range(_ATTEMPTS):
            # As text, so that no service takes anything in an alert for markup.
            if await self._apprise.async_notify("\n".join(lines), title, level, body_format="text"):
                return
            await asyncio.sleep(2**attempt)
        log.error("could not deliver %d alerts of the kind %s; they are still on `alerts`", len(alerts), kind)
