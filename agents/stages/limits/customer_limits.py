"""Customers' own limits: setting one, and looking up what an account has left."""

from cabine.agents.contracts import actions, topics
from cabine.agents.contracts.actions import Command
from cabine.agents.stages.stage import Result, Stage
from cabine.pix import alcada, documents, limits
from cabine.pix.facts import Party, Screening
from cabine.pix.limits import Account
from cabine.pix.time import to_text
from cabine.pix.transfers import Context, Payment
from cabine.streams.lane import Refused


class CustomerLimits(Stage):
    def register(self) -> None:
        for action, handler in ((actions.RemainingLimits, self._remaining), (actions.SetCustomerLimit, self._choose)):
            self.obeys(action, topics.limits, handler, key=lambda command: limits.account_key(self._payer(command)))

    def _payer(self, command: Command) -> Party:
        action = command.action
        return Party(action.payer_ispb or self.ispb, action.payer_document, action.payer_branch, action.payer_account)

    def _account(self, key: str, payer: Party) -> Account:
        """Raises if the command cannot mean an account that orders are charged to."""
        if payer.branch is None:
            raise Refused("not_allowed", "payer_branch is part of an account's name: give it, or 0 if there is none")
        if not documents.checks_out(payer.document):
            raise Refused("not_allowed", "payer_document has wrong check digits")
        if payer.ispb not in self.policy.participants:
            raise Refused("not_allowed", "payer_ispb is not this lane, nor one of its indirect participants")
        return self.tables.accounts.find(key) or Account()

    def _choose(self, key: str, command: Command) -> Result:
        action, payer = command.action, self._payer(command)
        account = self._account(key, payer)
        regulatory = self.controls(self.lane_state()).customer_limits
        if why := limits.why_ineffective(action.limit, action.value, payer, regulatory):
            raise Refused("not_allowed", why)
        effective_at = account.choose(action.limit, action.value, regulatory, command.issued_at)
        self.tables.accounts[key] = account
        return {"effective_at": to_text(effective_at)}

    def _remaining(self, key: str, command: Command) -> Result:
        """By limit, for a payment made now. A limit that is not here does not apply now, or is not set."""
        payer, now = self._payer(command), self.now
        account = self._account(key, payer)
        controls = self.controls(self.lane_state())
        # One payment of each sort finds every limit that could apply.
        sorts = [
            {"receiver_document": ""},
            {"receiver_document": "0" * 14},
            {"initiation_form": "AUTO"},
            {"cash_cents": 1},
        ]
        found = [alcada.allowance(rule, 0, now, controls.holidays) for rule in controls.rules if rule.day_of(now)]
        for sort in sorts:
            payment = Payment(1, payer_document=payer.document, **sort)  # type: ignore[arg-type]
            order = Screening("", payment, payer, payer, "", Context(unregistered_device=True), 0)
            found += limits.allowances(order, account, controls.customer_limits, leaves_at=now, asked_at=now)
        left = {name[:-11]: max(0, most - account.spent.get(name, 0)) for name, most, _ in found if most is not None}
        return {"remaining_cents": left}
