"""What the limits stage does with an order that it has seen: charge it, keep it waiting, let it go, or end it."""

from urllib.parse import quote

from agents import topics
from agents.stage import Stage
from pix import alcada, ids, limits
from pix.codes import Rejection
from pix.controls import Rule
from pix.facts import Held, Screened, Screening
from pix.limits import Account
from pix.time import DAY, HOUR, MINUTE, Instant
from tables.rows import Batch, Hold

# Until every period that the order was charged to is over.
_KEPT_MS = 3 * DAY
_BATCH_FAILED = Rejection(
    "cabine", "batch", None, "another order of its batch was not approved, or the batch is closed"
)


def _account_key(key: str) -> str:
    return key.partition("/")[0]


def waiting_order(hold: Hold) -> Screening:
    assert hold.order is not None
    return hold.order


class Holding(Stage):
    def account(self, key: str) -> Account:
        return self.tables.accounts.find(_account_key(key)) or Account()

    def charge(
        self, key: str, hold: Hold, account: Account, rule: Rule | None, only_check: bool = False
    ) -> Rejection | None:
        """A held order is checked when it comes, and checked again and charged when it is approved."""
        order, regulatory = waiting_order(hold), self.controls(self.lane_state()).customer_limits
        counted = list(limits.allowances(order, account, regulatory, self.now))
        rejection = limits.breach(order, counted, account, regulatory)
        if rejection or only_check:
            return rejection
        if rule:
            counted.append(
                alcada.allowance(rule, order.transfer.amount_cents, max(self.now, order.context.send_at or 0))
            )
        self.add_up(key, hold, account, counted)
        return None

    def add_up(self, key: str, hold: Hold, account: Account, counted: list[alcada.Allowance]) -> None:
        # Counted even where there is no limit yet, since one can be set in the middle of its period.
        hold.charged = {each.counter: each.amount_cents for each in counted}
        if hold.charged:
            account.add(hold.charged, 1, self.now)
            self.tables.accounts[_account_key(key)] = account

    def advance(self, key: str, hold: Hold) -> None:
        """Lets the order go, unless it must wait for approvers, for its batch or for its date."""
        order = waiting_order(hold)
        batch = self._join_batch(key, hold)
        if batch and batch.over:
            self.end(key, hold, _BATCH_FAILED, with_batch=False)
        elif hold.state == "held":
            self._wait(key, hold, f"{len(hold.approvers)} of {hold.approvals} approvals")
        elif batch is None:
            self.let_go(key, hold)
        elif len(batch.members) < batch.size or not all(batch.members.values()):
            self._wait(key, hold, "the rest of its batch")
        else:
            batch.over = True
            self.tables.batches[self._batch_key(key, order)] = batch
            for member in batch.members:
                self.let_go(member, hold if member == key else self.tables.holds[member])

    def let_go(self, key: str, hold: Hold) -> None:
        order = waiting_order(hold)
        if (send_at := order.context.send_at or 0) > self.now:
            hold.state, hold.due_at = "scheduled", send_at
            self._tell(key, hold, "scheduled")
        else:
            self.close(key, hold, Screened("limits", None, self.now if hold.news else None, bool(hold.approvers)))

    def end(self, key: str, hold: Hold, rejection: Rejection | None, with_batch: bool = True) -> None:
        """Gives back what was charged, to the periods that it was charged to. With no rejection, nobody is told."""
        if hold.charged:
            account = self.account(key)
            account.add(hold.charged, -1, self.now)
            self.tables.accounts[_account_key(key)] = account
        order, hold.charged = hold.order, {}
        self.close(key, hold, Screened("limits", rejection) if rejection else None, ended=True)
        if order and order.context.batch_id and with_batch:
            batch = self._batch(key, order)
            if not batch.over:
                batch.over = True
                self.tables.batches[self._batch_key(key, order)] = batch
                for member in batch.members.keys() - {key}:
                    self.end(member, self.tables.holds[member], _BATCH_FAILED, with_batch=False)

    def close(self, key: str, hold: Hold, verdict: Screened | None, ended: bool = False) -> None:
        if hold.order and verdict:
            self.emit(topics.operations, hold.order.operation_key, verdict)
        if hold.order and hold.news:
            self.show("hold", hold.order.transfer.operation_id, None)
        self.tables.holds[key] = Hold("ended" if ended else "cleared", self.now + _KEPT_MS, hold.charged)

    def _expiry(self, order: Screening) -> Instant:
        """An hour before its id does at the latest, so that an approval at the last moment can still be sent."""
        id_expires_at = (ids.time_of(order.transfer.operation_id) or 0) + ids.ID_LIFETIME_MS
        return min(self.now + self.controls(self.lane_state()).hold_minutes * MINUTE, id_expires_at - HOUR)

    def _wait(self, key: str, hold: Hold, why: str) -> None:
        hold.due_at = hold.due_at or self._expiry(waiting_order(hold))
        self._tell(key, hold, why)

    def _tell(self, key: str, hold: Hold, why: str) -> None:
        order = waiting_order(hold)
        hold.news += 1
        self.tables.holds[key] = hold
        self.emit(topics.operations, order.operation_key, Held(why, hold.news))
        view = {"key": key, "state": hold.state, "waits_for": why, "until_at": hold.due_at, "text": hold.why}
        view |= {"amount_cents": order.transfer.amount_cents, "user": order.context.user, "approvers": hold.approvers}
        parties = {"payer_account": order.payer.account, "receiver_document": order.receiver.document}
        self.show("hold", order.transfer.operation_id, view | parties)

    def _batch_key(self, key: str, order: Screening) -> str:
        return f"{_account_key(key)}/{order.client_id}/{quote(order.context.batch_id or '', safe='')}"

    def _batch(self, key: str, order: Screening) -> Batch:
        return self.tables.batches.find(self._batch_key(key, order)) or Batch(
            order.context.batch_size or 1, self.now + DAY
        )

    def _join_batch(self, key: str, hold: Hold) -> Batch | None:
        order = waiting_order(hold)
        if not order.context.batch_id:
            return None
        batch = self._batch(key, order)
        if key not in batch.members and len(batch.members) >= batch.size:
            return Batch(0, 0, over=True)
        if not batch.over:
            batch.members[key] = hold.state == "ready"
            self.tables.batches[self._batch_key(key, order)] = batch
        return batch
