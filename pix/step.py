"""One fact's effect on one operation: its new state, and what the stage must now write and send."""

from collections.abc import Callable
from copy import copy
from typing import NamedTuple

from cabine.pix import lifecycle
from cabine.pix.codes import Rejection
from cabine.pix.controls import Controls
from cabine.pix.facts import Fact, Gate, Role
from cabine.pix.lifecycle import Status, Trigger
from cabine.pix.operation import Operation
from cabine.pix.policy import Policy
from cabine.pix.time import Instant


class Event(NamedTuple):
    name: str
    previous_status: Status
    operation: Operation  # As it stood just then.
    message_id: str | None
    resource_id: str | None
    detail: str | None


class OperationStep:
    def __init__(
        self,
        operation: Operation,
        payment: Operation | None,
        now: Instant,
        policy: Policy,
        reserve_message: Callable[[Operation, Role], str],
        controls: Controls,
        stopped: bool,
    ) -> None:
        """`payment` is the one that a return gives back, if we know it. Both are changed in place."""
        self.operation = operation
        self.payment = payment
        self.now = now
        self.policy = policy
        self.controls, self.stopped = controls, stopped
        self._reserve_message = reserve_message
        self._was_final = operation.final

        self.events: list[Event] = []
        self.alerts: list[tuple[str, str]] = []
        self.follow_ups: list[tuple[str, Fact]] = []
        self.sends: Role | None = None
        # An imported operation's past has been published, and booked, by the cabine that it came from.
        self.imported = False
        # Whether the outcome of an operation that was already final is published now, and whether a new one is not.
        self.publishes_late = False
        self.withholds_outcome = False
        self.visits: Gate | None = None
        # The gates that must give back what they have counted.
        self.gives_back: list[Gate] = []
        self.breaks: list[str] = []
        # A cause and a sentence, if the fact must be parked while its effect on the operation stays.
        self.parks: tuple[str, str] | None = None
        # The name of the validator to ask, if any.
        self.checks_credit: str | None = None
        # Operations that join the queue for a camt.060, and whether they go to its front.
        self.asks: list[tuple[Operation, bool]] = []

    @property
    def finished(self) -> bool:
        """Whether this is the one step that ends the operation."""
        return self.operation.final and not self._was_final

    @property
    def publishes_outcome(self) -> bool:
        return self.publishes_late or (self.finished and not self.imported and not self.withholds_outcome)

    def move(
        self,
        trigger: Trigger,
        message_id: str | None = None,
        resource_id: str | None = None,
        *,
        rejection: Rejection | None = None,
        detail: str | None = None,
    ) -> bool:
        """The only place where a status changes. Says whether the lifecycle allowed it."""
        operation = self.operation
        previous = operation.status
        status = lifecycle.after(previous, trigger)
        if status is None:
            return False
        operation.status = status
        operation.rejection = None if status is Status.SETTLED else rejection or operation.rejection
        if operation.final:
            operation.finished_at = max(self.now, operation.changed_at)
            operation.ask_at = None
        self._record(operation, trigger.value, previous, message_id, resource_id, detail)
        return True

    def note(
        self,
        name: str,
        message_id: str | None = None,
        resource_id: str | None = None,
        *,
        about: Operation | None = None,
        detail: str | None = None,
    ) -> None:
        """An event that leaves the status as it is."""
        operation = about or self.operation
        self._record(operation, name, operation.status, message_id, resource_id, detail)

    def give_back(self) -> None:
        """Has each gate that the order has visited give back what it counted."""
        self.gives_back += self.operation.visited
        self.operation.visited = []

    def send(self, role: Role) -> str:
        """Gives the operation a place in a message, and returns that message's MsgId."""
        self.sends = role
        message_id = self._reserve_message(self.operation, role)
        self.operation.keep_ids(message_id)
        return message_id

    def _record(
        self,
        operation: Operation,
        name: str,
        previous: Status,
        message_id: str | None,
        resource_id: str | None,
        detail: str | None,
    ) -> None:
        operation.sequence += 1
        operation.changed_at = max(operation.changed_at, self.now)
        self.events.append(Event(name, previous, copy(operation), message_id, resource_id, detail))
