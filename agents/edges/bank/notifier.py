"""Delivers alerts to people, through Apprise. Those of one kind that come close together make one message."""

import asyncio
import logging
import time
from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING, Any

from cabine.pix.time import DAY
from cabine.streams.clock import wall_clock
from cabine.streams.edge import spawn_or_crash
from cabine.streams.topic import Topic

if TYPE_CHECKING:
    from apprise import Apprise

log = logging.getLogger(__name__)

CONCURRENCY = 10_000
_TEXTS_SHOWN = 5
_ATTEMPTS = 5
# What a notifier finds older than this, after a long stop, is no longer news.
_STALE_AFTER_MS = DAY
_CRITICAL_WITHIN_S = 1


class Notifier:
    def __init__(self, ispb: str, destinations: Sequence[Apprise], group_ms: int) -> None:
        """Each destination has one URL, so that it alone is tried again if it fails."""
        self._ispb = ispb
        self._destinations = destinations
        self._group_s = group_ms / 1000
        # For each kind, the alerts gathered so far and the task that will deliver them; and when it last went.
        self._groups: dict[str, tuple[list[dict[str, Any]], asyncio.Task[None]]] = {}
        self._delivered_at_s: dict[str, float] = {}

    async def notify(self, _: Topic[dict[str, Any]], kind: str, alert: dict[str, Any]) -> None:
        """Adds an alert to its group. Returns once that has gone, so that a restart sends again what had not."""
        if wall_clock() - alert["raised_at"] > _STALE_AFTER_MS:
            return
        if kind not in self._groups:
            is_first = time.monotonic() - self._delivered_at_s.get(kind, -inf) >= self._group_s
            is_urgent = is_first and alert["severity"] == "critical"
            wait_s = min(self._group_s, _CRITICAL_WITHIN_S if is_urgent else inf)
            self._groups[kind] = [], spawn_or_crash(self._deliver(kind, wait_s))
        alerts, delivery = self._groups[kind]
        alerts.append(alert)
        await asyncio.shield(delivery)

    async def _deliver(self, kind: str, wait_s: float) -> None:
        await asyncio.sleep(wait_s)
        alerts, _ = self._groups.pop(kind)
        self._delivered_at_s[kind] = time.monotonic()
        lines = [f"{each['text']} {each['subject'] or ''}".strip() for each in alerts[:_TEXTS_SHOWN]]
        if len(alerts) > _TEXTS_SHOWN:
            lines.append(f"And {sum(each['count'] for each in alerts[_TEXTS_SHOWN:])} more.")
        title = f"Cabine {self._ispb}: {kind} ({sum(each['count'] for each in alerts)})"
        level = "failure" if alerts[0]["severity"] == "critical" else "warning"

        async def send(number: int, destination: Apprise) -> None:
            for attempt in range(_ATTEMPTS):
                # As text, so that no service takes anything in an alert for markup.
                if await destination.async_notify("\n".join(lines), title, level, body_format="text"):
                    return
                await asyncio.sleep(2**attempt)
            log.error("could not deliver the alert %s to URL number %d; it is still on `alerts`", kind, number)

        await asyncio.gather(*(send(number, each) for number, each in enumerate(self._destinations, 1)))
