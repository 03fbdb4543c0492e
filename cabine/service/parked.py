"""Redrives or dismisses all the parked records of a cause or period, as one command for each."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec import DecodeError, structs

from cabine.agents.app import discover_handlers
from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import Command, OnParked, Selection
from cabine.agents.contracts.records import Arrived
from cabine.pix import brasilia
from cabine.pix.time import Instant, from_datetime
from cabine.schemas import contract
from cabine.service.access import Principal, Problem
from cabine.service.lane import Json, LaneService
from cabine.spi import envelope
from cabine.spi.xml import BadMessage
from cabine.streams.clock import wall_clock
from cabine.streams.parking import PARKED, Parked
from cabine.streams.topic import Kind

MAX_RECORDS = 10_000
_COMMANDS_AT_ONCE = 100
_REASONS_SHOWN = 10
_MATCHING = "parked WHERE cause = coalesce(:cause, cause) AND at >= :since AND at < :until"


def _instant(text: str, field: str) -> Instant:
    try:
        moment = datetime.fromisoformat(text.strip())
        return from_datetime(moment if moment.tzinfo else moment.replace(tzinfo=brasilia.ZONE))
    except ValueError, OverflowError:
        raise Problem(409, "refused", f"{field} must be a time such as 2027-01-05 14:30.", field=field) from None


class Matches(NamedTuple):
    parked_ids: list[str]
    # They are all those that were parked before this instant. So many later ones are left for another action.
    parked_before: Instant
    left_out: int


def matching(service: LaneService, action: OnParked, before: Instant) -> Matches:
    """The oldest records of the action's cause and period, as many as one action takes."""
    if service.behind:
        raise service.absent("every parked record")
    since = _instant(action.since, "since") if action.since else 0
    until = min(_instant(action.until, "until"), before) if action.until else before
    database = service.database
    total = database.count(_MATCHING, cause=action.cause, since=since, until=until)
    if total > MAX_RECORDS:
        query = f"SELECT at FROM {_MATCHING} ORDER BY at LIMIT 1 OFFSET {MAX_RECORDS - 1}"
        [last] = database.rows(query, cause=action.cause, since=since, until=until)
        # Records that were parked together go together.
        until = last["at"] + 1
    ids = database.column(
        f"SELECT id FROM {_MATCHING} ORDER BY at, number", cause=action.cause, since=since, until=until
    )
    return Matches(ids, parked_before=until, left_out=total - len(ids))


def find(service: LaneService, parked_id: str) -> Parked | None:
    row = service.database.row("SELECT data FROM parked WHERE id = :id", id=parked_id)
    return PARKED.decode(row["data"]) if row else None


def _records(service: LaneService, parked_ids: list[str]) -> Iterator[Parked]:
    return filter(None, (find(service, parked_id) for parked_id in parked_ids))


async def selection(service: LaneService, matches: Matches) -> Selection:
    """How many they are, and for how much."""
    await asyncio.to_thread(discover_handlers)
    amounts = []
    for parked in _records(service, matches.parked_ids):
        amounts.append(_amount_cents(parked))
        await asyncio.sleep(0)
    return Selection(
        count=len(amounts),
        # A record can claim any amount at all, and the sum must still fit in one.
        amount_cents=min(sum(abs(cents or 0) for cents in amounts), 2**63 - 1),
        without_amount=amounts.count(None),
        parked_before=matches.parked_before,
    )


def _amount_cents(parked: Parked) -> int | None:
    """What the record says that it is for, if it is an order, a transfer or a message with transfers."""
    topic = topics.BY_NAME[parked.topic]
    value = parked.record.value or b""
    try:
        if topic is topics.orders:
            _, transfer = contract(topic.name).decode(value)["transfer"]
            return int(transfer["amount_cents"])
        record = topic.decode(value) if topic.kind is Kind.STAGE else None
        if isinstance(record, Arrived):
            items = getattr(envelope.read(record.data).body(), "transactions", [])
        else:
            items = getattr(record, "transfers", None) or [getattr(record, "transfer", record)]
    except ValueError, DecodeError, BadMessage:
        return None
    amounts = [each.amount_cents for each in items if getattr(each, "amount_cents", None) is not None]
    return sum(amounts) if amounts else None


async def command_each(
    service: LaneService,
    who: Principal,
    action: OnParked,
    parked_ids: list[str],
    *,
    proposer: str | None,
    wait_s: float,
) -> Json:
    """Gives the action for each record, and counts what came of them within `wait_s`."""
    command_ids = []
    for start in range(0, len(parked_ids), _COMMANDS_AT_ONCE):
        outputs = []
        for parked in _records(service, parked_ids[start : start + _COMMANDS_AT_ONCE]):
            one = structs.replace(action, parked_id=parked.id, cause=None, since=None, until=None)
            command = Command.of(one, who.name, who.roles[service.ispb], wall_clock(), parked=parked, proposer=proposer)
            command_ids.append(command.id)
            outputs.append(service.lane.output(topics.commands, command.id, command))
        await service.write(outputs)

    ends_at_s = time.monotonic() + wait_s
    states = Counter({"done": 0, "refused": 0, "pending": 0})
    reasons: Counter[str] = Counter()
    for command_id in command_ids:
        result = await service.command_result(command_id, ends_at_s - time.monotonic()) or {"state": "pending"}
        states[result["state"]] += 1
        if result["state"] == "refused":
            reasons[result["reason"]] += 1
    if states["refused"] and not states["done"] and not states["pending"]:
        [(reason, _)] = reasons.most_common(1)
        raise Problem(409, "refused", f"The lane refused all {states['refused']}. The commonest reason: {reason}.")
    state = "pending" if states["pending"] else "partly_done" if states["refused"] else "done"
    why = {"reasons": dict(reasons.most_common(_REASONS_SHOWN))} if reasons else {}
    return {"state": state, "count": len(command_ids), **states, **why}
