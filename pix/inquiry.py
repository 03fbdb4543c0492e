"""When to ask the SPI about an operation, and what became of each question.

An operation has at most one camt.060 outstanding. Nothing here changes a status.
"""

from cabine.pix import ids, lifecycle
from cabine.pix.operation import Operation, Query, QueryState
from cabine.pix.policy import Timing
from cabine.pix.step import OperationStep
from cabine.pix.time import Instant

_MAX_DOUBLINGS = 6


def id_expires_at(operation: Operation) -> Instant:
    return (ids.time_of(operation.transfer.operation_id) or operation.created_at) + ids.ID_LIFETIME_MS


def conclusive_from(operation: Operation, timing: Timing) -> Instant:
    """From this instant no copy of the operation can still settle, so "no such entry" stays true."""
    if operation.received_at is not None:
        last_chance = operation.received_at
    elif operation.transfer.priority == "PAGPRI":
        # The SPI counts from AccptncDtTm, and so itself refuses a copy that a paused link posts late.
        last_chance = operation.deadline_at
    else:
        expires_at = id_expires_at(operation)
        ends = [min(over_at or expires_at, expires_at) for over_at in operation.takers.values()]
        last_chance = max([operation.deadline_at, *ends])
    return last_chance + timing.limit_ms(operation.transfer.priority)


def _outstanding(operation: Operation) -> Query | None:
    return operation.query if operation.query and operation.query.state == "sent" else None


def due_at(operation: Operation, timing: Timing) -> Instant | None:
    query = _outstanding(operation)
    return query.asked_at + timing.query_timeout_ms if query else operation.ask_at


def ask_by(operation: Operation, at: Instant) -> None:
    if operation.status in lifecycle.WITH_THE_SPI and operation.ask_at is not None:
        operation.ask_at = min(operation.ask_at, at)


def ask_at_once(step: OperationStep, operation: Operation) -> None:
    if operation.status not in lifecycle.WITH_THE_SPI:
        return
    if _outstanding(operation):
        operation.ask_at = step.now
    else:
        operation.ask_at = None
        step.asks.append((operation, True))


def on_time(step: OperationStep) -> None:
    operation = step.operation
    due = due_at(operation, step.policy.timing)
    if due is None or due > step.now:
        return
    if query := _outstanding(operation):
        track(step, query.message_id, "timed_out")
    else:
        operation.ask_at = None
        step.asks.append((operation, False))


def ask(step: OperationStep, as_of: Instant) -> None:
    """The operation's turn in the queue has come. Every link's taking up to `as_of` has been seen."""
    operation = step.operation
    if operation.status not in lifecycle.WITH_THE_SPI or _outstanding(operation):
        return
    number = operation.query.number + 1 if operation.query else 1
    conclusive = as_of >= conclusive_from(operation, step.policy.timing)
    operation.query = Query(step.send("query"), "sent", step.now, number, conclusive)
    operation.ask_at = None
    step.note("query_sent", operation.query.message_id)


def track(step: OperationStep, message_id: str, state: QueryState) -> Query | None:
    """Records what became of the latest query, and plans the next. Returns the query if this was news."""
    operation, timing = step.operation, step.policy.timing
    query = operation.query
    if query is None or query.message_id != message_id or query.state in (state, "answered"):
        return None
    if query.state != "sent" and state not in ("answered", "not_found"):
        return None
    was_outstanding = query.state == "sent"
    query.state = state
    step.note(f"query_{state}", message_id)
    if was_outstanding and operation.ask_at is None and not operation.final:
        operation.ask_at = step.now + (timing.query_backoff_ms << min(query.number - 1, _MAX_DOUBLINGS))
    if state == "not_found" and not query.conclusive:
        ask_by(operation, max(step.now, conclusive_from(operation, timing)))
    return query
