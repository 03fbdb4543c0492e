"""Maker-checker: approving, refusing, cancelling and expiring what waits. All are on one partition, so none races."""

from agents import actions, topics
from agents.actions import Command
from agents.holds import Holding, waiting_order
from agents.stage import Result
from pix import alcada
from pix.codes import Rejection
from pix.time import Instant
from streams.lane import Refused
from tables.rows import Hold

_EXPIRED = Rejection("cabine", "expired", None, "it was not approved in time")


class Approvals(Holding):
    def register(self) -> None:
        for action, handler in (
            (actions.Approve, self._approve),
            (actions.Refuse, self._refuse),
            (actions.Cancel, self._cancel),
        ):
            self.obeys(action, topics.limits, handler, key=lambda command: command.operation_key or "")
        self.tables.holds.on_due(topics.limits, self._on_time)
        self.tables.batches.expire(topics.limits)

    def _waiting(self, key: str, *states: str) -> Hold:
        hold = self.tables.holds.find(key)
        # Its timer may still be on its way, and must not lose the race to a late approval.
        if hold is None or hold.state not in states or (hold.state != "scheduled" and self.now >= hold.due_at):
            raise Refused("not_allowed", "the order is not waiting for that: it has been decided, or has expired")
        return hold

    def _approve(self, key: str, command: Command) -> Result:
        hold = self._waiting(key, "held")
        if alcada.same_name(command.actor, waiting_order(hold).context.user):
            raise Refused("not_allowed", "whoever made an order cannot approve it")
        if command.actor in hold.approvers:
            raise Refused("not_allowed", "you have approved it already")
        hold.approvers.append(command.actor)
        result = {"approvals": len(hold.approvers), "needed": hold.approvals}
        if len(hold.approvers) >= hold.approvals:
            hold.state = "ready"
            rule = next((each for each in self.controls(self.lane_state()).rules if each.name == hold.rule), None)
            if rejection := self.charge(key, hold, self.account(key), rule):
                self.end(key, hold, rejection)
                return result | {"reason": rejection.detail}
        self.advance(key, hold)
        return result

    def _refuse(self, key: str, command: Command) -> Result:
        self.end(key, self._waiting(key, "held"), Rejection("operators", "not_approved", None, command.action.reason))
        return {}

    def _cancel(self, key: str, command: Command) -> Result:
        by = "core" if "client" in command.roles else "operators"
        self.end(key, self._waiting(key, "held", "ready", "scheduled"), Rejection(by, "cancelled"))  # type: ignore[arg-type]
        return {}

    def _on_time(self, key: str, hold: Hold, as_of: Instant) -> None:
        if hold.state == "scheduled":
            self.let_go(key, hold)
        elif hold.order:
            self.end(key, hold, _EXPIRED)
        else:
            del self.tables.holds[key]
