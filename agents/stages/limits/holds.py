"""The limits gate: stores and publishes what pix/holds.py decides about orders, and about those that wait."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from cabine.agents.contracts import actions, topics
from cabine.agents.contracts.actions import Command
from cabine.agents.contracts.records import BatchFailed, BatchScreening, Draw, GiveBack, Spent
from cabine.agents.stages.limits.batches import batch_key
from cabine.agents.stages.stage import Result, Stage
from cabine.agents.stages.treasury.positions import TREASURY
from cabine.pix import batches, holds, screening
from cabine.pix.batches import Batch
from cabine.pix.codes import Rejecter, Rejection
from cabine.pix.facts import Held, Screened, Screening
from cabine.pix.holds import Hold, HoldStep
from cabine.pix.limits import Account
from cabine.pix.time import DAY, HOUR, Instant

# An order that is read this long after its deadline is a replay, or has been rejected by its operation's timer.
_IGNORED_AFTER_MS = 12 * HOUR
# A scheduled batch outlasts its date, in case the lane is down on that day.
_KEPT_PAST_DATE_MS = 30 * DAY


def _account_key(key: str) -> str:
    return key.partition("/")[0]


class Holds(Stage):
    def register(self) -> None:
        self.takes(topics.limits, Screening, self._screen)
        self.takes(topics.limits, GiveBack, self._give_back)
        self.takes(topics.limits, Spent, self._spent)
        self.takes(topics.limits, BatchFailed, self._batch_failed)
        for action, handler in (
            (actions.Approve, self._approve),
            (actions.Refuse, self._refuse),
            (actions.Cancel, self._cancel),
        ):
            self.obeys(action, topics.limits, handler, key=lambda command: command.operation_key or "")
        self.tables.holds.on_due(topics.limits, self._on_time)
        self.tables.batches.on_due(topics.limits, self._batch_on_time)
        self.tables.accounts.expire(topics.limits)

    def _screen(self, key: str, order: Screening) -> None:
        if self.now >= order.deadline_at + _IGNORED_AFTER_MS:
            return
        with self._step(key, self._batch_key_of(key, order), order.context.batch_size) as step:
            holds.screen(step, key, order)

    def _give_back(self, key: str, _: GiveBack) -> None:
        with self._step_of_hold(key) as step:
            holds.give_back(step, key)

    def _spent(self, key: str, record: Spent) -> None:
        with self._step(key) as step:
            holds.count_spent(step, key, record.order, record.at)

    def _batch_failed(self, key: str, record: BatchFailed) -> None:
        if self.now < record.at + _IGNORED_AFTER_MS:
            with self._step(key, key, record.size) as step:
                holds.lose_member(step, record.rejection)

    def _approve(self, key: str, command: Command) -> Result:
        with self._step_of_hold(key) as step:
            hold = holds.approve(step, key, command.actor)
        result: dict[str, object] = {"approvals": len(hold.approvers), "needed": hold.approvals}
        for told, news in step.news:
            if told is hold and isinstance(news, Screened) and news.rejection:
                result |= {"status": "rejected", "reason": news.rejection.detail}
        return result

    def _refuse(self, key: str, command: Command) -> Result:
        with self._step_of_hold(key) as step:
            holds.give_up(step, key, "refused", Rejection("operators", "not_approved", None, command.action.reason))
        return {}

    def _cancel(self, key: str, command: Command) -> Result:
        by: Rejecter = "core" if "client" in command.roles else "operators"
        with self._step_of_hold(key) as step:
            holds.give_up(step, key, "cancelled", Rejection(by, "cancelled"))
        return {}

    def _on_time(self, key: str, hold: Hold, as_of: Instant) -> None:
        if hold.order is None:
            del self.tables.holds[key]
            return
        with self._step_of_hold(key) as step:
            holds.on_time(step, key, hold)

    def _batch_on_time(self, key: str, batch: Batch, as_of: Instant) -> None:
        if as_of >= batch.expires_at:
            del self.tables.batches[key]
            return
        first_id = next(iter(batch.members)).rpartition("/")[2]
        self.alert("batch_incomplete", f"A batch has {len(batch.members)} of its {batch.size} orders.", first_id)
        self.tables.batches[key] = replace(batch, alert_at=None)

    # Loading a step, and storing it.

    def _batch_key_of(self, key: str, order: Screening) -> str | None:
        batch_id = order.context.batch_id
        return batch_key(_account_key(key), order.client_id, batch_id) if batch_id else None

    @contextmanager
    def _step_of_hold(self, key: str) -> Iterator[HoldStep]:
        """A step about an order that has come already. Its batch's id may have passed to another batch since."""
        hold = self.tables.holds.find(key)
        where = (hold.batch_key or self._batch_key_of(key, hold.order)) if hold and hold.order else None
        batch = self.tables.batches.find(where) if where else None
        with self._step(key, where if batch and key in batch.members else None) as step:
            yield step

    @contextmanager
    def _step(self, key: str, batch_at: str | None = None, batch_size: int | None = None) -> Iterator[HoldStep]:
        """A step on the account that `key` starts with, and on the batch under the key `batch_at`, if any."""
        state = self.lane_state()
        account = self.tables.accounts.find(_account_key(key)) or Account()
        spent_before = dict(account.spent)
        batch = None
        if batch_at:
            batch = self.tables.batches.find(batch_at) or Batch(
                size=batch_size or 1,
                expires_at=self.now + batches.KEPT_MS,
                alert_at=self.now + batches.INCOMPLETE_AFTER_MS,
            )
        step = HoldStep(account, batch, self.tables.holds.find, self.controls(state), state.stopped, self.now)
        yield step

        if account.spent != spent_before:
            self.tables.accounts[_account_key(key)] = account
        if batch_at and batch and (batch.members or batch.over):
            self.tables.batches[batch_at] = batch
            self._keep_until_its_date(batch, step)
        for name, hold in step.holds.items():
            waits = hold.state not in ("cleared", "ended")
            self.tables.holds[name] = hold if waits else Hold(hold.state, hold.due_at, hold.charged)
        self._publish(_account_key(key), step)

    def _keep_until_its_date(self, batch: Batch, step: HoldStep) -> None:
        """Copies a batch that has just been scheduled to a key that no later batch can have."""
        scheduled = [hold for hold in step.holds.values() if hold.state == "scheduled" and hold.batch_key is None]
        if scheduled:
            key = f"{next(iter(batch.members))}/batch"
            last_at = max(hold.due_at for hold in scheduled)
            self.tables.batches[key] = replace(batch, expires_at=last_at + _KEPT_PAST_DATE_MS)
            for hold in scheduled:
                hold.batch_key = key

    def _publish(self, account_key: str, step: HoldStep) -> None:
        for hold in step.newly_held:
            operation_id = hold.waiting_order.transfer.operation_id
            self.alert("approval_needed", f"An order waits for approval: {hold.why}.", operation_id)
        for hold, news in step.news:
            if news:
                self.emit(topics.operations, hold.waiting_order.operation_key, news)
            self._show(account_key, hold, news.why if isinstance(news, Held) else None)
        for hold in step.leaving:
            self._show(account_key, hold, None)
        if step.batch and step.leaving:
            self._to_treasury(step.leaving)
        elif step.leaving:
            [hold] = step.leaving
            has_waited = hold.news > 0
            verdict = Screened("limits", released_at=self.now if has_waited else None, approved=bool(hold.approvers))
            self.emit(topics.operations, hold.waiting_order.operation_key, verdict)

    def _to_treasury(self, members: list[Hold]) -> None:
        """A batch goes there in one record, so that it is counted whole or not at all."""
        transfers = [hold.waiting_order.transfer for hold in members]
        record = BatchScreening(
            payer_ispb=members[0].waiting_order.payer.ispb,
            draws=[
                Draw(hold.waiting_order.operation_key, transfer.amount_cents, approved=bool(hold.approvers))
                for hold, transfer in zip(members, transfers, strict=True)
            ],
            released_at=self.now,
            deadline_at=min(screening.send_by(transfer, self.now, self.timing) for transfer in transfers),
        )
        self.emit(topics.treasury, TREASURY, record)

    def _show(self, account_key: str, hold: Hold, waits_for: str | None) -> None:
        """Puts an order on the list of held ones or, if it waits for nothing, takes it off."""
        order = hold.waiting_order
        if waits_for:
            view = {
                "key": f"{account_key}/{order.operation_key}",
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
            self.show("hold", order.transfer.operation_id, view)
        elif hold.news:
            self.show("hold", order.transfer.operation_id, None)
