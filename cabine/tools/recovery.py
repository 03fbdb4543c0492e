"""Brings a lane back on a new cluster, from a mirror of its outcomes and from the SPI's statement.

docs/recovery.md has the whole procedure, and the reasons.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from datetime import date, timedelta
from typing import Any, NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import Action, Ask, Command, FetchStatement
from cabine.agents.contracts.keys import id_entropy, order_key
from cabine.agents.contracts.records import StatementChecked
from cabine.delivery import Delivery
from cabine.errors import UserError
from cabine.pix import brasilia, ids, validation
from cabine.pix.facts import Imported, OrderReference
from cabine.pix.policy import Policy
from cabine.pix.restored import RestoredOrder
from cabine.pix.time import Instant
from cabine.pix.transfers import Payment, Return, Transfer
from cabine.schemas import orders
from cabine.spi.statement import Line
from cabine.streams import reading
from cabine.streams.clock import wall_clock
from cabine.streams.lane import Lane
from cabine.streams.seal import BrokenSeal
from cabine.streams.topic import Topic
from cabine.tools import importer

_STATEMENT_WAIT_S = 300
# How many characters at the end of a minted id depend only on its client and order id.
_MARK_LENGTH = 11
_MAX_ROWS_NAMED = 20

# By client and order id.
Sent = Mapping[tuple[str, str], Transfer]


class _SentOrder(NamedTuple):
    client_id: str
    order_id: str
    transfer: Transfer


class Gap(NamedTuple):
    """What the SPI has settled and the lane has no outcome for."""

    orders: list[Imported]
    # Operation ids.
    credits: list[str]
    unknown_debits: list[str]
    # Orders that were paid, but whose operation the lane has as an orphan: it would not know them if they came again.
    orphaned_orders: list[str]


def _records(lane: Lane, *sources: Topic[dict[str, Any]]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Every record of those topics, with its topic's name."""
    for topic, record in lane.history(*sources):
        try:
            yield topic.name, lane.open(topic, record)
        except BrokenSeal:
            raise UserError(
                f"{lane.name(topic)}[{record.partition}] {record.offset} does not bear this lane's seal. "
                "The mirror must keep each record's topic name, partition and headers"
            ) from None


def mirrored(lane: Lane, since: Instant) -> Iterator[Imported]:
    """The operations that have an outcome. A payment and its returns share a partition, so the payment comes first."""
    for state, outcome in _records(lane, topics.settled, topics.rejected):
        if outcome["finished_at"] < since:
            continue
        kind: Any = Return if outcome["kind"] == "return" else Payment
        fields = outcome | {"return_id": outcome["operation_id"]}
        transfer = orders.build(kind, {name: fields.get(name) for name in kind.__struct_fields__})
        at = outcome.get("settled_at") or outcome["finished_at"]
        days = outcome.get("accounting_date")
        order = None
        if outcome["client_id"]:
            order = OrderReference(client_id=outcome["client_id"], order_id=outcome["order_id"], issued_at=at)
        yield Imported(
            transfer=transfer,
            direction=outcome["direction"],
            outcome=state,
            created_at=at,
            accounting_date=None if days is None else str(date(1970, 1, 1) + timedelta(days)),
            order=order,
            published=True,
        )


def _give_commands(lane: Lane, actions: Iterable[Action], per_second: float) -> list[str]:
    """Gives the lane a command for each action, as an operator would. Returns their ids."""
    delivery = Delivery(lane.cluster, lane.name(topics.commands))
    command_ids = []
    for action in actions:
        command = Command.of(action, actor="cabine recover", roles=["operate"], now=wall_clock())
        delivery.send(lane.output(topics.commands, command.id, command))
        command_ids.append(command.id)
        time.sleep(1 / per_second)
    delivery.flush()
    return command_ids


def statement(lane: Lane, day: date) -> list[Line]:
    """Fetches the day's statement now, through the lane's link. A download that was asked for earlier will not do."""
    # By their number in the file, since an attempt that is made again repeats them.
    lines: dict[int, Line] = {}
    with closing(lane.reader(lane.from_now(topics.statements) | lane.from_now(topics.views))) as reader:
        [command_id] = _give_commands(lane, [FetchStatement(day)], per_second=1000)
        heard_s = time.monotonic()
        while time.monotonic() < heard_s + _STATEMENT_WAIT_S:
            for name, message in reader.read(1):
                record = reading.record_of(message)
                if name == lane.name(topics.statements):
                    part = lane.open(topics.statements, record)
                    if part.command_id == command_id:
                        heard_s = time.monotonic()
                        lines |= {line.number: line for line in part.rows}
                        if part.total == len(lines):
                            return list(lines.values())
                elif record.key.decode() == f"command/{command_id}":
                    result = lane.open(topics.views, record)
                    if result["state"] == "refused":
                        raise UserError(f"the statement of {day} did not come: {result['reason']}")
    raise UserError(f"the statement of {day} did not come. Are the worker and the link running? Read `alerts`")


def gap(lane: Lane, policy: Policy, statements: Mapping[date, list[Line]], sent: Sent) -> Gap:
    """Compares the statements with the lane's outcomes. Raises `UserError` if a payment could be hidden in them."""
    missing = _settled_pix(statements)
    empty_days = {day for day, lines in statements.items() if not lines}
    returned = {transfer.end_to_end_id for transfer in sent.values() if isinstance(transfer, Return)}
    returned_payments: dict[str, dict[str, Any]] = {}
    orphans = _orphans(lane)
    order_of = _order_finder(lane, policy, sent)
    for _, outcome in _records(lane, topics.settled, topics.rejected):
        operation_id = outcome["operation_id"]
        # An orphan's outcome names no order, so the core still takes its order for unpaid.
        hides_an_order = operation_id in orphans and order_of(operation_id) is not None
        if not hides_an_order:
            missing.pop(operation_id, None)
        if operation_id in returned:
            returned_payments[operation_id] = outcome
        if outcome.get("settled_at") and (day := brasilia.day_of(outcome["settled_at"])) in empty_days:
            raise UserError(
                f"the statement of {day} is empty, but {operation_id} settled on that day. Send no order again"
            )

    found = Gap(orders=[], credits=[], unknown_debits=[], orphaned_orders=[])
    for operation_id, line in missing.items():
        order = order_of(operation_id)
        if line.cents > 0:
            found.credits.append(operation_id)
        elif order is None or not _is_debit_of(order.transfer, line):
            found.unknown_debits.append(operation_id)
        elif operation_id in orphans:
            found.orphaned_orders.append(order.order_id)
        else:
            found.orders.append(_open_operation(order, operation_id, policy, returned_payments))
    return found


def _is_debit_of(transfer: Transfer, line: Line) -> bool:
    same_kind = isinstance(transfer, Return) == (line.kind == "return")
    return same_kind and transfer.amount_cents == -line.cents


def _open_operation(
    order: _SentOrder, operation_id: str, policy: Policy, returned_payments: Mapping[str, dict[str, Any]]
) -> Imported:
    """The operation that a paid order had become. It has no outcome, so that the lane asks the SPI for one."""
    at = min(ids.time_of(operation_id) or 0, wall_clock())
    transfer = validation.completed(order.transfer, operation_id, at, policy)
    if isinstance(transfer, Return) and (payment := returned_payments.get(transfer.end_to_end_id)):
        transfer = replace(transfer, payer_ispb=payment["receiver_ispb"], receiver_ispb=payment["payer_ispb"])
    return Imported(
        transfer=transfer,
        direction="outgoing",
        outcome=None,
        created_at=at,
        order=OrderReference(client_id=order.client_id, order_id=order.order_id, issued_at=at),
    )


def _order_finder(lane: Lane, policy: Policy, sent: Sent) -> Callable[[str], _SentOrder | None]:
    """A function from an operation's id to the order that it was given in, or minted for."""
    by_mark = {}
    for (client_id, order_id), transfer in sent.items():
        # Any key that is kept may have been the active one then.
        for key_id in (*lane.seals.keys, *lane.seals.retired):
            entropy = id_entropy(lane.seals, order_key(client_id, order_id), key_id)
            minted = ids.mint_operation_id("E", policy.ispb, 0, entropy)
            by_mark[transfer.operation_id or minted[-_MARK_LENGTH:]] = _SentOrder(client_id, order_id, transfer)
    return lambda operation_id: by_mark.get(operation_id) or by_mark.get(operation_id[-_MARK_LENGTH:])


def _settled_pix(statements: Mapping[date, list[Line]]) -> dict[str, Line]:
    """The payments and returns that settled, by id."""
    lines = [(day, line) for day, each in statements.items() for line in each]
    if unknown := [f"{day}, line {line.number}: {line.id!r}" for day, line in lines if line.kind == "unknown"]:
        raise UserError(
            f"{len(unknown)} rows of the statement cannot be classified, and any could be a payment that was made. "
            "Send no order again. Compare the file with the `conta_pi.statement` settings:\n  "
            + "\n  ".join(unknown[:_MAX_ROWS_NAMED])
        )
    return {line.id: line for _, line in lines if line.settled and line.kind != "transfer"}


def _orphans(lane: Lane) -> set[str]:
    """The operations that the lane first heard of from the SPI, released since or not."""
    return {event["operation_id"] for _, event in _records(lane, topics.events) if event["status"] == "orphan"}


def restored_orders(lane: Lane) -> Sent:
    """The orders that `cabine recover state` has restored, and that still wait."""
    latest = {record.key: record for _, record in lane.history(topics.views) if record.key.startswith(b"restored/")}
    views = (lane.open(topics.views, record) for record in latest.values() if record.value)
    found = (msgpack.decode(view["restored"], type=RestoredOrder) for view in views)
    return {(each.order.client_id, each.order.order_id): each.transfer for each in found}


def clear_restored(lane: Lane, restored: Sent, found: Gap) -> int:
    """Tells the lane which restored orders the lost site did not pay. Returns how many."""
    orphans = _orphans(lane) if restored else set()
    others = {each.transfer.operation_id for each in found.orders}.union(found.unknown_debits)
    delivery = Delivery(lane.cluster, lane.name(topics.general))
    unpaid = 0
    for name, transfer in restored.items():
        if transfer.operation_id not in others:
            checked = StatementChecked(is_orphan=transfer.operation_id in orphans)
            delivery.send(lane.output(topics.general, order_key(*name), checked))
            unpaid += not checked.is_orphan
    delivery.flush()
    return unpaid


def mend(lane: Lane, found: Gap, questions_per_second: float) -> None:
    """Gives the lane the orders that were paid, and has it ask about the rest. Each answer becomes an orphan."""
    credits = set(found.credits)
    # A return of a credit that is itself missing goes last, so that it has a payment to count against.
    last = [each for each in found.orders if each.transfer.end_to_end_id in credits]
    first = [each for each in found.orders if each.transfer.end_to_end_id not in credits]
    importer.load(lane, first, wait=True)
    _give_commands(lane, [Ask(name) for name in (*found.credits, *found.unknown_debits)], questions_per_second)
    importer.load(lane, last, wait=True)
