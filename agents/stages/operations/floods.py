"""Keeps a flood of alerts of one cause to its first, and then to one with a count.

It is in the operations stage, which is served first, so that no backlog delays an alert.
"""

from cabine.agents import topology
from cabine.agents.base.task import Task
from cabine.agents.contracts import alerts, keys
from cabine.agents.contracts.records import Raised
from cabine.pix.time import MINUTE, Instant
from cabine.spi.signature import UnknownCertificate
from cabine.streams.parking import Parked
from cabine.tables import Tables
from cabine.tables.timers import Flood

_FIRST_PERIOD_MS = MINUTE
_LATER_PERIODS_MS = 10 * MINUTE


@topology.operations.on(Raised)
def raise_or_count(task: Task, key: str, raised: Raised) -> None:
    flood = task.tables.floods.find(key)
    if flood is None:
        flood = Flood(raised.kind, ends_at=task.now + _FIRST_PERIOD_MS, allowed=alerts.FLOODING[raised.kind])
    if flood.allowed:
        flood.allowed -= 1
        task.alert_now(raised.kind, raised.text, raised.subject)
    else:
        flood.count += 1
        flood.text = raised.text
        flood.subject = raised.subject
    task.tables.floods[key] = flood


@topology.operations.on_due(Tables.floods)
def end_period(task: Task, key: str, flood: Flood, as_of: Instant) -> None:
    """Raises what was counted. The flood is over after a period that has counted one at most."""
    if flood.count:
        task.alert_now(flood.kind, flood.text, flood.subject, flood.count)
    if flood.count > 1:
        # That alert is the first of the next period.
        allowed = alerts.FLOODING[flood.kind] - 1
        task.tables.floods[key] = Flood(flood.kind, ends_at=task.now + _LATER_PERIODS_MS, allowed=allowed)
    else:
        del task.tables.floods[key]


def alert_about_parked(task: Task, parked: Parked) -> None:
    if parked.record.key.startswith(keys.FLOOD_PREFIX.encode()):
        # Counting has itself failed, and would again.
        task.alert_now("parked", alerts.about_parked(parked), parked.id)
    elif parked.cause != UnknownCertificate.CAUSE:  # general/certificates.py counts those.
        task.alert("parked", alerts.about_parked(parked), parked.id, cause=parked.cause)
