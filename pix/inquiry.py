"""When to ask the SPI about an operation, and what became of each question.

An operation that the SPI has not decided by its `ask_at` joins a queue, and `ask` sends a camt.060 when its turn comes.
It has at most one outstanding, and each that decides nothing doubles the wait for the next. Nothing here changes a
status: the answer comes through the funnel, as any other fact.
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
    """The instant from which no copy of the operation can still settle, so that "no such entry" stays true."""
    if operation.received_at is not None:
        last_chance = operation.received_at
    elif operation.transfer.priority == "PAGPRI":
        # The SPI counts from AccptncDtTm, and so itself refuses a copy that a paused link posts late.
        last_chance = operation.deadline_at
    else:
        expires_at = id_expires_at(operation)
        last_posts = [min(ended_at or expires_at, expires_at) for ended_at in operation.takers.values()]
        last_chance = max([operation.deadline_at, *last_posts])
    return last_chance + timing.limit_ms(operation.transfer.priority)


def _outstanding(operation: Operation) -> Query | None:
    return operation.query if operation.query and operation.query.state == "sent" else None


def due_at(operation: Operation, timing: Timing) -> Instant | None:
    """When the outstanding query times out or, with none, when to ask."""
    query = _outstanding(operation)
    return query.asked_at + timing.query_timeout_ms if query else operation.ask_at


def ask_by(operation: Operation, at: Instant) -> None:
    """Brings the next planned query forward to `at`, if it is later."""
    if operation.status in lifecycle.WITH_THE_SPI and operation.ask_at is not None:
        operation.ask_at = min(operation.ask_at, at)


def ask_at_once(step: OperationStep, operation: Operation) -> None:
    """Puts the operation at the front of the queue. With a query outstanding, it asks again once that has ended."""
    if operation.status not in lifecycle.WITH_THE_SPI:
        return
    if _outstanding(operation):
        operation.ask_at = step.now
    else:
        _join_queue(step, operation, at_front=True)


def on_time(step: OperationStep) -> None:
    """Gives up on a query that has timed out, or queues the one that is due."""
    operation = step.operation
    due = due_at(operation, step.policy.timing)
    if due is None or due > step.now:
        return
    if query := _outstanding(operation):
        track(step, query.message_id, "timed_out")
    else:
        _join_queue(step, operation, at_front=False)


def _join_queue(step: OperationStep, operation: Operation, *, at_front: bool) -> None:
    operation.ask_at = None
    step.queries.append((operation, at_front))


def ask(step: OperationStep, as_of: Instant) -> None:
    """Sends a camt.060 about an operation whose turn has come. Every `Taken` up to `as_of` must have been applied."""
    operation = step.operation
    if operation.status not in lifecycle.WITH_THE_SPI or _outstanding(operation):
        return
    operation.query = Query(
        message_id=step.send("query"),
        state="sent",
        asked_at=step.now,
        number=operation.query.number + 1 if operation.query else 1,
        conclusive=as_of >= conclusive_from(operation, step.policy.timing),
    )
    operation.ask_at = None
    step.note("query_sent", operation.query.message_id)


def track(step: OperationStep, message_id: str, state: QueryState) -> Query | None:
    """Records what became of the latest query, and plans the next. Returns the query if this was news."""
    operation = step.operation
    timing = step.policy.timing
    query = operation.query
    if query is None or query.message_id != message_id or query.state in (state, "answered"):
        return None
    was_outstanding = query.state == "sent"
    # Once we have given up on a query, only the SPI's own reply to it is news.
    if not was_outstanding and state not in ("answered", "not_found"):
        return None
    query.state = state
    step.note(f"query_{state}", message_id)
    if was_outstanding and operation.ask_at is None and not operation.final:
        doublings = min(query.number - 1, _MAX_DOUBLINGS)
        operation.ask_at = step.now + timing.query_backoff_ms * 2**doublings
    if state == "not_found" and not query.conclusive:
        ask_by(operation, max(step.now, conclusive_from(operation, timing)))
    return query
