"""An order's way through the lane's controls, up to its point of no return.

The operation is stored first, and then visits each gate that the lane uses: antifraud, limits, treasury. A gate that
is not used is not visited. Last comes ICOM's budget, at which it waits only in a burst. Until that lets it by, nothing
has been sent, so the clock may still reject it.
"""

from msgspec.structs import replace

from cabine.pix import brake, ids, returns
from cabine.pix.codes import Rejection
from cabine.pix.facts import Gate, Held, Party, Screened, Screening
from cabine.pix.lifecycle import Status, Trigger
from cabine.pix.operation import Operation
from cabine.pix.policy import Timing
from cabine.pix.step import OperationStep
from cabine.pix.time import MINUTE, SECOND, Instant
from cabine.pix.transfers import Context, Payment, Transfer, key_of

_GATES: tuple[Gate, ...] = ("antifraud", "limits", "treasury")
# The limits gate judges the deadline of a batch's member, so that its own timer cannot take it out of a batch that is
# leaving. That timer comes this much later, when any verdict that the gate has given has been committed.
_BATCH_GRACE_MS = MINUTE
# An order that waits for the budget counts as a PAGPRI does once it has no longer left than one of those.
_URGENT_WITHIN_MS = 30 * SECOND
STALE = Rejection(by="cabine", cause="stale", code="AB11", detail="the order was too old to send")
OVERLOADED = Rejection(
    by="cabine", cause="overloaded", code="AB11", detail="the lane had more orders than it may send in their time"
)
NO_VERDICT = Rejection(
    by="cabine", cause="antifraud_unavailable", code="FRAD", detail="the antifraud service gave no verdict"
)


def describe(operation: Operation, payment: Operation | None) -> Screening:
    """The order as a gate sees it. A return is paid from the account that received its `payment`."""
    original = (payment or operation).transfer
    assert isinstance(original, Payment)
    payer = Party(
        ispb=original.payer_ispb,
        document=original.payer_document,
        branch=original.payer_branch,
        account=original.payer_account,
    )
    receiver = Party(
        ispb=original.receiver_ispb,
        document=original.receiver_document,
        branch=original.receiver_branch,
        account=original.receiver_account,
    )
    return Screening(
        operation_key=key_of(operation.transfer),
        transfer=operation.transfer,
        payer=receiver if payment else payer,
        receiver=payer if payment else receiver,
        client_id=operation.order.client_id if operation.order else "",
        context=operation.context or Context(),
        deadline_at=operation.deadline_at,
    )


def begin(step: OperationStep, fault: Rejection | None, issued_at: Instant) -> None:
    """Sets a new order's deadline, and sends it to its first gate, unless it has a fault."""
    transfer = step.operation.transfer
    counts_from = transfer.accepted_at if isinstance(transfer, Payment) and transfer.priority == "PAGPRI" else issued_at
    step.operation.deadline_at = send_by(transfer, counts_from, step.policy.timing)
    if fault:
        step.move(Trigger.REFUSED_HERE, rejection=fault)
        return
    _go_on(step, after=None)
    if not step.operation.final:
        returns.reserve(step)


def on_verdict(step: OperationStep, fact: Screened) -> None:
    """Obeys the first verdict of the gate that the order is at. Any other is late, or a repeat."""
    operation = step.operation
    if operation.final or operation.gate != fact.gate:
        if fact.drawn and "treasury" not in operation.visited:
            step.gives_back.append("treasury")
        return
    if fact.drawn:
        operation.visited.append("treasury")
    if fact.rejection == NO_VERDICT and step.policy.antifraud_fails_open:
        step.note("antifraud_skipped")
    elif fact.rejection == STALE:
        _too_late(step)
        return
    elif fact.rejection == OVERLOADED:
        _overloaded(step)
        return
    elif fact.rejection:
        step.move(Trigger.REFUSED_HERE, rejection=fact.rejection)
        return
    if fact.released_at is not None:
        # An approval is the moment that the payment counts as asked for.
        if isinstance(operation.transfer, Payment) and (fact.approved or operation.transfer.priority == "PAGPRI"):
            operation.transfer = replace(operation.transfer, accepted_at=fact.released_at)
        operation.released_at = fact.released_at
        operation.deadline_at = send_by(operation.transfer, fact.released_at, step.policy.timing)
        step.move(Trigger.RELEASED)
    _go_on(step, after="treasury" if fact.drawn else fact.gate)


def on_held(step: OperationStep, fact: Held) -> None:
    """Records that the order waits. From here on it is the limits stage, and not the deadline, that ends the wait."""
    operation = step.operation
    if operation.gate != "limits" or operation.final or fact.number <= operation.holds:
        return
    operation.holds = fact.number
    trigger = Trigger.SCHEDULED if fact.why == "scheduled" else Trigger.HELD
    if not step.move(trigger, detail=fact.why):
        step.note("still_held", detail=fact.why)


def on_turn(step: OperationStep) -> None:
    """Sends an order that has waited for the budget, unless the brake or the clock has caught it meanwhile.

    What waited through a stop stays unsent after it too.
    """
    operation = step.operation
    if operation.status is not Status.SCREENING or operation.gate != "budget":
        return
    # A batch has met the rest of the brake whole.
    brake_in_force = None if operation.in_batch else step.controls.brake
    if fault := brake.fault(brake_in_force, _has_met_a_stop(step), operation.transfer.amount_cents, step.now):
        step.move(Trigger.REFUSED_HERE, rejection=fault)
    elif step.now >= operation.deadline_at + step.policy.timing.late_turn_ms:
        _overloaded(step)
    else:
        _leave(step)


def _has_met_a_stop(step: OperationStep) -> bool:
    return step.stopped or step.operation.open_since < step.braked_at


def is_urgent(transfer: Transfer, deadline_at: Instant, now: Instant) -> bool:
    return transfer.priority == "PAGPRI" or deadline_at - now <= _URGENT_WITHIN_MS


def payer_of(operation: Operation, payment: Operation | None) -> str:
    """Whose share of the budget an order takes: a CPF or CNPJ, so that many accounts are still one payer."""
    original = (payment or operation).transfer
    assert isinstance(original, Payment)
    return original.receiver_document if payment else original.payer_document


def due_at(operation: Operation, timing: Timing) -> Instant:
    """When to stop waiting at the gate that the order is at."""
    if operation.gate == "budget":
        # A batch's last orders take a turn at their deadline, on credit, rather than leave it half paid.
        return operation.verdict_by or operation.deadline_at + (0 if operation.in_batch else timing.late_turn_ms)
    if operation.gate == "limits" and operation.context and operation.context.batch_id:
        return operation.deadline_at + _BATCH_GRACE_MS
    return min(operation.deadline_at, operation.verdict_by or operation.deadline_at)


def on_time(step: OperationStep) -> None:
    """Rejects an order that is past its deadline, or gives up on an antifraud service that has not answered."""
    operation = step.operation
    if operation.status is not Status.SCREENING or step.now < due_at(operation, step.policy.timing):
        return
    if operation.gate == "budget":
        _on_time_at_budget(step)
    elif step.now >= operation.deadline_at:
        _too_late(step)
    else:
        on_verdict(step, Screened(gate="antifraud", rejection=NO_VERDICT))


def _on_time_at_budget(step: OperationStep) -> None:
    """An order that still waits for its turn has become urgent, or has reached its deadline."""
    operation = step.operation
    if _has_met_a_stop(step):
        step.move(Trigger.REFUSED_HERE, rejection=brake.STOPPED)
    elif step.now < operation.deadline_at:
        _go_to_budget(step)
    elif operation.in_batch:
        on_turn(step)
    else:
        _overloaded(step)


def send_by(transfer: Transfer, since: Instant, timing: Timing) -> Instant:
    """Until when an order that counts from `since` may be sent: by its priority, and never past its id's life."""
    return min(since + timing.send_window_ms(transfer.priority), ids.expires_at(transfer.operation_id))


def _must_visit(step: OperationStep, gate: Gate) -> bool:
    operation = step.operation
    controls = step.controls
    if gate == "antifraud":
        return step.policy.antifraud_deadline_ms is not None
    if gate == "treasury":
        payer_is_indirect = operation.transfer.payer_ispb != step.policy.ispb
        return payer_is_indirect or bool(controls.caps)
    has_customer_limits = controls.customer_limits.enabled and isinstance(operation.transfer, Payment)
    return bool(controls.rules) or has_customer_limits or _may_be_held(step)


def _may_be_held(step: OperationStep) -> bool:
    """Whether the order may wait at the limits gate, and so leave at some other time than now."""
    context = step.operation.context
    if context is not None and (context.batch_id or context.send_at):
        return True
    return step.controls.may_need_approvals


def _go_on(step: OperationStep, after: Gate | None) -> None:
    """Checks the brake and the deadline, and sends the order to its next gate or, after the last, to the SPI."""
    operation = step.operation
    context = operation.context or Context()
    # An order for a later date meets the brake when that date comes, and a batch has met it whole, at the treasury.
    # A stop holds for both.
    is_for_later = after != "limits" and (context.send_at or 0) > step.now
    passed_with_its_batch = after == "treasury" and context.batch_id
    brake_in_force = None if is_for_later or passed_with_its_batch else step.controls.brake
    fault = brake.fault(brake_in_force, step.stopped, operation.transfer.amount_cents, step.now)
    if fault:
        step.move(Trigger.REFUSED_HERE, rejection=fault)
        return
    if step.now >= operation.deadline_at:
        _too_late(step)
        return
    if after is None and step.budget.turns_away(step) and not _may_be_held(step):
        # No gate need spend time on it, when time is shortest.
        _overloaded(step)
        return

    gates_ahead = _GATES[_GATES.index(after) + 1 :] if after else _GATES
    gate = next((each for each in gates_ahead if _must_visit(step, each)), None)
    if gate is None:
        _go_to_budget(step)
        return
    operation.gate = gate
    operation.verdict_by = _antifraud_verdict_by(step) if gate == "antifraud" else None
    operation.visited.append(gate)
    step.next_gate = gate
    step.move(Trigger.SCREENED)


def _antifraud_verdict_by(step: OperationStep) -> Instant:
    """The edge times the service from when it asks. This is for an edge that never does, and leaves time to send."""
    last_at = step.operation.deadline_at - 2 * step.policy.timing.posting_ms
    return max(last_at, step.now + (step.policy.antifraud_deadline_ms or 0))


def _go_to_budget(step: OperationStep) -> None:
    """Sends an order that has passed every other gate, or has it wait for its turn."""
    operation = step.operation
    operation.in_batch = operation.in_batch or bool(operation.context and operation.context.batch_id)
    operation.context = None
    turn = step.budget.ask(step)
    if turn == "now":
        _leave(step)
    elif turn == "never":
        _overloaded(step)
    else:
        operation.gate = "budget"
        is_urgent_now = is_urgent(operation.transfer, operation.deadline_at, step.now)
        operation.verdict_by = None if is_urgent_now else operation.deadline_at - _URGENT_WITHIN_MS
        step.move(Trigger.SCREENED)


def _too_late(step: OperationStep) -> None:
    if step.budget.turns_away(step):
        _overloaded(step)
    else:
        step.move(Trigger.REFUSED_HERE, rejection=STALE)


def _overloaded(step: OperationStep) -> None:
    step.move(Trigger.REFUSED_HERE, rejection=OVERLOADED)
    step.alerts.append(("overloaded", "An order was rejected, since the lane had more than it may send in time."))


def _leave(step: OperationStep) -> None:
    """The point of no return."""
    operation = step.operation
    if operation.gate == "budget":
        step.budget.forget(key_of(operation.transfer))
    operation.gate = None
    operation.verdict_by = None
    # What has come this far is not left to run out of time on its way to the link.
    operation.deadline_at = max(operation.deadline_at, step.now + step.policy.timing.posting_ms)
    operation.ask_at = step.now + step.policy.stuck_after_ms(operation.transfer.priority)
    step.move(Trigger.ORDERED if operation.status is Status.NEW else Trigger.CLEARED, step.send("transfer"))
