"""Limits: charges an order to its account's limits, and gives it back once if it fails. Here alone an order waits."""

from agents import actions, topics
from agents.actions import Command
from agents.holds import Holding
from agents.records import GiveBack, Spent
from agents.stage import Result
from pix import alcada, limits
from pix.codes import Rejection
from pix.facts import Party, Screening
from pix.time import to_text
from pix.transfers import Context, Payment
from tables.rows import Hold


class Limits(Holding):
    def register(self) -> None:
        self.takes(topics.limits, Screening, self._screen)
        self.takes(topics.limits, GiveBack, self._give_back)
        self.takes(topics.limits, Spent, self._spent)
        for action, handler in ((actions.RemainingLimits, self._remaining), (actions.SetCustomerLimit, self._choose)):
            self.obeys(action, topics.limits, handler, key=lambda command: limits.account_key(self._payer(command)))
        self.tables.accounts.expire(topics.limits)

    def _screen(self, key: str, order: Screening) -> None:
        # Past its deadline the operation has rejected itself, so this is a late record or a replay.
        if key in self.tables.holds or self.now >= order.deadline_at:
            return
        at, amount_cents = max(self.now, order.context.send_at or 0), order.transfer.amount_cents
        hold, account = Hold("ready", 0, order=order), self.account(key)
        rule = alcada.winner(self.controls(self.lane_state()).rules, order, at)
        outside = rule and alcada.breach(rule, amount_cents, account.spent, at)
        if rule and outside and not rule.approvals:
            self.end(key, hold, Rejection("cabine", "rule", "AM02", outside))
        elif rejection := self.charge(key, hold, account, rule, only_check=bool(outside)):
            self.end(key, hold, rejection)
        else:
            if rule and outside:
                hold.state, hold.rule, hold.why, hold.approvals = "held", rule.name, outside, rule.approvals
                self.alert("approval_needed", f"An order waits for approval: {outside}.", order.transfer.operation_id)
            self.advance(key, hold)

    def _spent(self, key: str, record: Spent) -> None:
        if key in self.tables.holds:
            return
        order, account, controls = record.order, self.account(key), self.controls(self.lane_state())
        counted = list(limits.allowances(order, account, controls.customer_limits, record.at))
        if rule := alcada.winner(controls.rules, order, record.at):
            counted.append(alcada.allowance(rule, order.transfer.amount_cents, record.at))
        hold = Hold("cleared", 0)
        self.add_up(key, hold, account, counted)
        self.close(key, hold, None)

    def _give_back(self, key: str, record: GiveBack) -> None:
        hold = self.tables.holds.find(key)
        if hold is not None and hold.state != "ended":
            self.end(key, hold, None)

    def _payer(self, command: Command) -> Party:
        action = command.action
        return Party(action.payer_ispb or self.ispb, action.payer_document, action.payer_branch, action.payer_account)

    def _choose(self, key: str, command: Command) -> Result:
        account, action = self.account(key), command.action
        regulatory = self.controls(self.lane_state()).customer_limits
        effective_at = account.choose(action.limit, action.value, regulatory, command.issued_at)
        self.tables.accounts[key] = account
        return {"effective_at": to_text(effective_at)}

    def _remaining(self, key: str, command: Command) -> Result:
        """By limit, for a payment made now. A limit that is not here does not apply now, or is not set."""
        account, payer, controls = self.account(key), self._payer(command), self.controls(self.lane_state())
        # One payment of each sort finds every limit that could apply.
        sorts = [
            {"receiver_document": ""},
            {"receiver_document": "0" * 14},
            {"initiation_form": "AUTO"},
            {"cash_cents": 1},
        ]
        found = [alcada.allowance(rule, 0, self.now) for rule in controls.rules if rule.day_of(self.now)]
        for sort in sorts:
            payment = Payment(1, payer_document=payer.document, **sort)  # type: ignore[arg-type]
            order = Screening("", payment, payer, payer, "", Context(unregistered_device=True), 0)
            found += limits.allowances(order, account, controls.customer_limits, self.now)
        left = {name[:-11]: max(0, most - account.spent.get(name, 0)) for name, most, _ in found if most is not None}
        return {"remaining_cents": left}
