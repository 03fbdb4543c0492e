"""Brings a lane back on a new cluster, from a mirror of its outcomes and from the SPI's statement.

docs/recovery.md has the whole procedure, and the reasons.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from datetime import date, timedelta
from typing import Any, NamedTuple

from agents import topics
from agents.actions import Action, Ask, Command, FetchStatement
from agents.intake import id_entropy
from agents.setup import order_key
from cabine.delivery import Delivery
from cabine.errors import UserError
from pix import ids, rules
from pix.facts import Imported, OrderReference
from pix.policy import Policy
from pix.time import Instant
from pix.transfers import Payment, Return, Transfer
from schemas import orders
from streams import reading
from streams.clock import wall_clock
from streams.lane import Lane
from streams.seal import BrokenSeal

_STATEMENT_WAIT_S = 300


class Gap(NamedTuple):
    """What the SPI has settled and the lane has no outcome for."""

    orders: list[Imported]
    # Operation ids.
    credits: list[str]
    unknown_debits: list[str]


def _outcomes(lane: Lane, since: Instant) -> Iterator[tuple[Any, dict[str, Any]]]:
    for topic, record in lane.history(topics.settled, topics.rejected):
        try:
            outcome = lane.open(topic, record)
        except BrokenSeal:
            raise UserError(
                f"{lane.name(topic)}[{record.partition}] {record.offset} does not bear this lane's seal. "
                "The mirror must keep each record's topic name, partition and headers"
            ) from None
        if outcome["finished_at"] >= since:
            yield topic.name, outcome


def mirrored(lane: Lane, since: Instant) -> Iterator[Imported]:
    """A payment and its returns share a partition, so the payment comes first."""
    for state, outcome in _outcomes(lane, since):
        kind: Any = Return if outcome["kind"] == "return" else Payment
        fields = outcome | {"return_id": outcome["operation_id"]}
        transfer = orders.build(kind, {name: fields.get(name) for name in kind.__struct_fields__})
        at, days = outcome.get("settled_at") or outcome["finished_at"], outcome.get("accounting_date")
        day = None if days is None else str(date(1970, 1, 1) + timedelta(days))
        order = OrderReference(outcome["client_id"], outcome["order_id"], at) if outcome["client_id"] else None
        yield Imported(transfer, outcome["direction"], state, at, day, order)


def give(lane: Lane, actions: Iterable[Action], per_second: float) -> None:
    delivery = Delivery(lane.cluster, lane.name(topics.commands))
    for action in actions:
        command = Command.of(action, "cabine recover", ["operate"], wall_clock())
        delivery.send(lane.output(topics.commands, command.id, command))
        time.sleep(1 / per_second)
    delivery.flush()


def statement(lane: Lane, day: date) -> dict[str, int]:
    """Fetched now, through the lane's link: signed centavos by id."""
    lines: dict[str, int] = {}
    with closing(lane.reader(lane.from_now(topics.statements))) as reader:
        give(lane, [FetchStatement(day)], 1000)
        heard_s = time.monotonic()
        while time.monotonic() < heard_s + _STATEMENT_WAIT_S:
            for _, message in reader.read(1):
                part, heard_s = lane.open(topics.statements, reading.record_of(message)), time.monotonic()
                if part.day == str(day):
                    lines.update(part.lines)
                    if part.total is not None:
                        return lines
    raise UserError(f"the statement of {day} did not come. Are the worker and the link running? Read `alerts`")


def gap(
    lane: Lane, policy: Policy, lines: dict[str, int], since: Instant, sent: Mapping[tuple[str, str], Transfer]
) -> Gap:
    """`sent` is by client and order id, and the end of a minted id depends on nothing else."""
    for _, outcome in _outcomes(lane, since):
        lines.pop(outcome["operation_id"], None)
    by_mark = {}
    for (client_id, order_id), transfer in sent.items():
        minted = ids.mint_operation_id("E", policy.ispb, 0, id_entropy(lane.seals, order_key(client_id, order_id)))
        by_mark[transfer.operation_id or minted[-11:]] = client_id, order_id, transfer

    found = Gap([], [], [])
    for name, cents in lines.items():
        if not ids.OPERATION_ID.fullmatch(name):
            continue  # Liquidity, from the STR.
        client_id, order_id, own = by_mark.get(name) or by_mark.get(name[-11:]) or ("", "", None)
        if cents > 0:
            found.credits.append(name)
        elif own is None or own.amount_cents != -cents:
            found.unknown_debits.append(name)
        else:
            at = min(ids.time_of(name) or 0, wall_clock())
            order = OrderReference(client_id, order_id, at)
            found.orders.append(Imported(rules.completed(own, name, at, policy), "outgoing", None, at, None, order))
    return found


def questions(found: Gap) -> list[Action]:
    """Each answer becomes an orphan."""
    return [Ask(name) for name in (*found.credits, *found.unknown_debits)]
