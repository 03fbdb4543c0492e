"""Loads an account and its batch for pix/holds.py, and afterwards stores and emits what that has decided."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from cabine.agents.base.task import Task
from cabine.agents.contracts import keys, topics
from cabine.agents.contracts.records import BatchScreening, Draw
from cabine.agents.stages.operations import pacing
from cabine.pix import batches, screening
from cabine.pix.batches import Batch, Page
from cabine.pix.facts import Held, Screened, Screening
from cabine.pix.holds import Hold, HoldStep
from cabine.pix.limits import Account
from cabine.pix.time import DAY

# A scheduled batch outlasts its date, in case the lane is down on that day.
_KEPT_PAST_DATE_MS = 30 * DAY


def batch_key_of(hold_key: str, order: Screening) -> str | None:
    batch_id = order.context.batch_id
    return keys.batch_key(keys.first_part(hold_key), order.client_id, batch_id) if batch_id else None


@contextmanager
def step_on_hold(task: Task, key: str) -> Iterator[HoldStep]:
    """A step about an order that has come already. Its batch's id may have passed to another batch since."""
    hold = task.tables.holds.find(key)
    batch_key = (hold.batch_key or batch_key_of(key, hold.order)) if hold and hold.order else None
    batch = task.tables.batches.find(batch_key) if batch_key else None
    is_member = hold and batch and (key in batch.members or (hold.pages_key and hold.pages_key == batch.pages_key))
    with step_on_account(task, key, batch_key if is_member else None) as step:
        yield step


@contextmanager
def step_on_account(
    task: Task, key: str, batch_key: str | None = None, batch_size: int | None = None
) -> Iterator[HoldStep]:
    """A step on the account that `key` starts with, and on a batch of that account, if one is named."""
    tables = task.tables
    account_key = keys.first_part(key)
    account = tables.accounts.find(account_key) or Account()
    spent_before = dict(account.spent)
    batch = None
    if batch_key:
        batch = tables.batches.find(batch_key) or Batch(
            size=batch_size or 1,
            expires_at=task.now + batches.KEPT_MS,
            alert_at=task.now + batches.INCOMPLETE_AFTER_MS,
            # That of its first member, which no later batch can have.
            pages_key=None if task.is_format_1 else key,
        )
    state = task.lane_state()
    step = HoldStep(
        account,
        batch,
        find_hold=tables.holds.find,
        member_keys=partial(member_keys, task),
        controls=task.controls(state),
        stopped=state.stopped,
        now=task.now,
    )
    yield step

    if account.spent != spent_before:
        tables.accounts[account_key] = account
    if batch_key and batch and (batch.count or batch.over):
        if page := batch.turn_page():
            send_at = step.holds[key].waiting_order.context.send_at or 0
            expires_at = max(batch.expires_at, send_at + _KEPT_PAST_DATE_MS)
            tables.batch_pages[_page_key(batch, batch.pages)] = Page(page, expires_at)
        tables.batches[batch_key] = batch
        _keep_until_its_date(task, batch, step)
    for hold_key, hold in step.holds.items():
        is_waiting = hold.state not in ("cleared", "ended")
        tables.holds[hold_key] = hold if is_waiting else Hold(hold.state, hold.due_at, hold.charged)
    _emit_decisions(task, account_key, step)


def member_keys(task: Task, batch: Batch) -> Iterator[str]:
    for number in range(1, batch.pages + 1):
        # A page expires with its batch, and either may go first.
        if page := task.tables.batch_pages.find(_page_key(batch, number)):
            yield from page.keys
    yield from batch.members


def _page_key(batch: Batch, number: int) -> str:
    return f"{batch.pages_key}/{number}"


def _keep_until_its_date(task: Task, batch: Batch, step: HoldStep) -> None:
    """Copies a batch that has just been scheduled to a key that no later batch can have."""
    scheduled = [hold for hold in step.holds.values() if hold.state == "scheduled" and hold.batch_key is None]
    if scheduled:
        key = f"{next(member_keys(task, batch))}/batch"
        last_at = max(hold.due_at for hold in scheduled)
        task.tables.batches[key] = replace(batch, expires_at=last_at + _KEPT_PAST_DATE_MS)
        for hold in scheduled:
            hold.batch_key = key


def _emit_decisions(task: Task, account_key: str, step: HoldStep) -> None:
    for hold in step.newly_held:
        operation_id = hold.waiting_order.transfer.operation_id
        task.alert("approval_needed", f"An order waits for approval: {hold.why}.", operation_id)
    for hold, news in step.news:
        if news:
            task.emit(topics.operations, hold.waiting_order.operation_key, news)
        _show(task, account_key, hold, waits_for=news.why if isinstance(news, Held) else None)
    for hold in step.leaving:
        _show(task, account_key, hold, waits_for=None)
    if step.batch and step.leaving:
        _send_batch_to_treasury(task, step.leaving)
    elif step.leaving:
        [hold] = step.leaving
        has_waited = hold.news > 0
        verdict = Screened("limits", released_at=task.now if has_waited else None, approved=bool(hold.approvers))
        task.emit(topics.operations, hold.waiting_order.operation_key, verdict)


def _send_batch_to_treasury(task: Task, members: list[Hold]) -> None:
    """A batch goes there in one record, so that it is counted whole or not at all."""
    orders = [hold.waiting_order for hold in members]
    deadline_at = min(screening.send_by(order.transfer, task.now, task.timing) for order in orders)
    if deadline_at > task.now and not pacing.has_room_for_batch(task, orders, deadline_at):
        for order in orders:
            task.emit(topics.operations, order.operation_key, Screened("limits", screening.OVERLOADED))
        return
    record = BatchScreening(
        payer_ispb=orders[0].payer.ispb,
        draws=[
            Draw(order.operation_key, order.transfer.amount_cents, approved=bool(hold.approvers))
            for hold, order in zip(members, orders, strict=True)
        ],
        released_at=task.now,
        deadline_at=deadline_at,
    )
    task.emit(topics.treasury, keys.TREASURY, record)


def _show(task: Task, account_key: str, hold: Hold, waits_for: str | None) -> None:
    """Puts an order on the list of held ones or, if it waits for nothing, takes it off."""
    order = hold.waiting_order
    if waits_for:
        view = {
            "key": keys.hold_key(account_key, order.operation_key),
            "state": hold.state,
            "waits_for": waits_for,
            "until_at": hold.due_at,
            "text": hold.why,
            "amount_cents": order.transfer.amount_cents,
            "user": order.context.user,
            "approvers": hold.approvers,
            "payer_account": order.payer.account,
            "receiver_document": order.receiver.document,
        }
        task.show("hold", order.transfer.operation_id, view)
    elif hold.news:
        task.show("hold", order.transfer.operation_id, None)
