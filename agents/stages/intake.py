"""Intake: authenticates an order, absorbs its repeats, mints its id and checks it.

Each new order goes on to operations/agent.py as `Ordered`, even an invalid one, which is rejected there.
"""

import re

from msgspec.structs import replace

from cabine.agents import topology
from cabine.agents.base.task import Task
from cabine.agents.contracts import keys, topics
from cabine.agents.contracts.records import AuthenticOrder, OperationEnded, OrderAnswer, OrderImported, OrderQuestion
from cabine.agents.stages import dedup, deferral
from cabine.agents.stages.restore import orders as restored_orders
from cabine.pix import ids, validation
from cabine.pix.codes import Rejection, invalid
from cabine.pix.facts import Ordered, OrderReference
from cabine.pix.policy import CLOCK_SKEW_MS
from cabine.pix.time import DAY
from cabine.pix.transfers import Context, Payment, Return, Transfer, key_of
from cabine.schemas import orders
from cabine.spi.messages import pacs008
from cabine.streams.topic import Record
from cabine.tables import Tables
from cabine.tables.inbound_dedup import OrderRow

_ORDER_ID = re.compile(r"[ -~]{1,128}")
_FURTHEST_MS = 731 * DAY

topology.intake.expires(Tables.orders)


@topology.orders.on(Record)
def authenticate(task: Task, _: str, record: Record) -> None:
    """Checks the core's signature. What fails is parked, and never rejected: it may forge a real order's id."""
    key, order = task.setup.authenticate(record)
    if not deferral.defers_order(task, key, order):
        task.emit(topics.intake, key, order)


@topology.intake.on(AuthenticOrder)
def take_order(task: Task, key: str, record: AuthenticOrder) -> None:
    """Passes on the first copy of an order, under the key of its operation."""
    issued_at = record.order.issued_at
    if record.fault and (key in task.tables.orders or dedup.is_too_old(task, issued_at)):
        return  # Operators have dismissed it, but its order id has had an outcome, or may have.
    body = orders.body(record.transfer, record.context)
    if dedup.is_first_copy(task, task.tables.orders, key, body, issued_at):
        order = replace(record.order, digest=keys.order_digest(task.seals, body, task.seals.active))
        ordered = _complete(task, key, record, order)
        task.emit(topics.operations, key_of(ordered.transfer), ordered)
    else:
        restored_orders.note_sent_again(task, key)


@topology.intake.on(OrderImported)
def remember_imported(task: Task, key: str, _: OrderImported) -> None:
    """Marks an order id as used. Its body is not known, so any order under it is parked as a reuse."""
    if key not in task.tables.orders:
        task.tables.orders[key] = OrderRow(body_digest=b"", issued_at=task.now)
    else:
        restored_orders.note_imported(task, key)


@topology.intake.on(OperationEnded)
def let_expire(task: Task, key: str, record: OperationEnded) -> None:
    if row := task.tables.orders.find(key):
        task.tables.orders.pack(key, replace(row, forgotten=True, ended_at=max(row.ended_at, record.changed_at)))


@topology.intake.on(OrderQuestion)
def answer_question(task: Task, key: str, question: OrderQuestion) -> None:
    row = task.tables.orders.find(key)
    if row is None:
        answer = OrderAnswer(key, used_for="nothing")
    else:
        answer = OrderAnswer(key, used_for="this" if row.body_digest == question.body_digest else "another")
    task.emit(topics.order_answers, question.question_id, answer)


def _complete(task: Task, key: str, record: AuthenticOrder, order: OrderReference) -> Ordered:
    """Gives an order its id and its defaults, and finds its first fault, if it has one."""
    context = record.context or Context()
    policy = task.policy()
    # Set if the client acts for one indirect participant alone.
    own_participant = task.setup.client_participants.get(order.client_id)

    # A scheduled order's id carries its planned time.
    is_scheduled = task.now < (context.send_at or 0) < task.now + _FURTHEST_MS
    planned_at = context.send_at if is_scheduled else None
    prefix = "D" if isinstance(record.transfer, Return) else "E"
    minted_id = ids.mint_operation_id(
        prefix, task.ispb, planned_at or order.issued_at, keys.id_entropy(task.seals, key)
    )

    transfer = replace(record.transfer, payer_ispb=record.transfer.payer_ispb or own_participant or "")
    transfer = validation.completed(transfer, minted_id, order.issued_at, policy)
    fault = (
        record.fault
        or _fault_as_given(task, order, record.transfer, context, own_participant)
        or validation.first_fault(transfer, task.now, policy, planned_at)
        or validation.context_fault(transfer, context)
    )
    # An invalid payment does not use up an EndToEndId that it supplied, which may not even be one.
    if fault and (isinstance(transfer, Payment) or not ids.END_TO_END_ID.fullmatch(transfer.end_to_end_id)):
        transfer = replace(transfer, end_to_end_id="E" + minted_id[1:])
    return Ordered(order, transfer, minted_id, fault, record.context)


def _fault_as_given(
    task: Task, order: OrderReference, transfer: Transfer, context: Context, own_participant: str | None
) -> Rejection | None:
    """The checks that need the order as the core sent it, or this lane's settings. pix/validation.py has the rest."""
    if not _ORDER_ID.fullmatch(order.order_id):
        return invalid("order_id", "must be 1 to 128 printable ASCII characters")
    if order.issued_at > task.now + CLOCK_SKEW_MS:
        return invalid("issued_at", "is in the future: check the core's clock", "DT02")
    if own_participant and transfer.payer_ispb not in ("", own_participant):
        return invalid("payer_ispb", "must be the client's own participant", "AGNT")
    if (context.send_at or 0) >= task.now + _FURTHEST_MS:
        return invalid("send_at", "must be within two years, in milliseconds since 1970", "DT02")
    if isinstance(transfer, Payment):
        if transfer.priority == "PAGAGD" and not task.setup.policy.has_secondary:
            return invalid("priority", "PAGAGD needs the secondary channel, which this lane does not have")
        if transfer.initiation_form == "AUTO" and not transfer.end_to_end_id:
            return invalid("end_to_end_id", "is required with AUTO: it is that of the pain.013")
        if transfer.root_id and not pacs008.TYPE.has("root_id", task.setup.version(pacs008.TYPE)):
            return invalid("root_id", "is not in the version of pacs.008 that this lane sends")
    return None
