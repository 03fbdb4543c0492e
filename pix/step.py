"""One fact's effect on one operation: its new state, and what the stage must now write and send."""

from collections.abc import Callable
from copy import copy
from typing import NamedTuple, Protocol

from cabine.pix import lifecycle
from cabine.pix.codes import Rejection
from cabine.pix.controls import Controls
from cabine.pix.facts import Fact, Gate, Role, Turn
from cabine.pix.lifecycle import Status, Trigger
from cabine.pix.operation import Operation
from cabine.pix.policy import Policy
from cabine.pix.time import Instant


class Event(NamedTuple):
    """One entry in an operation's history, for the `events` topic."""

    name: str
    previous_status: Status
    operation: Operation  # As it stood just then.
    message_id: str | None
    resource_id: str | None
    detail: str | None


class Budget(Protocol):
    """ICOM's budget, as far as an order needs to know."""

    def ask(self, step: OperationStep) -> Turn:
        """When the order may leave. For "later" it is given a place, and `funnel.on_turn` follows."""

    def turns_away(self, step: OperationStep) -> bool:
        """Notes, and says, whether others have taken, or are sure to take, all that there is in the order's time."""

    def forget(self, key: str) -> None:
        """Takes away an order's place, if it has one."""


class OperationStep:
    """What the funnel may read, and the list of effects that it leaves for the operations stage to carry out."""

    def __init__(
        self,
        operation: Operation,
        payment: Operation | None,
        now: Instant,
        policy: Policy,
        reserve_message: Callable[[Operation, Role], str],
        budget: Budget,
        controls: Controls,
        stopped: bool,
        braked_at: Instant,
    ) -> None:
        """`payment` is the one that a return gives back, if we know it. Both are changed in place."""
        self.operation = operation
        self.payment = payment
        self.now = now
        self.policy = policy
        self.controls = controls
        self.stopped = stopped
        # When the lane was last stopped or resumed.
        self.braked_at = braked_at
        self._reserve_message = reserve_message
        self.budget = budget
        self._was_final = operation.final

        # What to publish.
        self.events: list[Event] = []
        # Each is a kind and a sentence.
        self.alerts: list[tuple[str, str]] = []
        # A sentence for each difference from the SPI that operators must resolve.
        self.breaks: list[str] = []
        # A cause and a sentence, if the fact must be parked while its effect on the operation stays.
        self.parks: tuple[str, str] | None = None

        # Exceptions to publishing the outcome in the step that ends the operation.
        # An imported operation's past has been published, and booked, by the cabine that it came from.
        self.imported = False
        # It was final already, and its outcome is published only now.
        self.publishes_late = False
        # It ends now, but its outcome may have been published before.
        self.withholds_outcome = False

        # Whom to tell, or to ask.
        # Facts for other operations, each with that operation's key.
        self.follow_ups: list[tuple[str, Fact]] = []
        # What the operation is to the message in which it has been given a place.
        self.message_role: Role | None = None
        # The gate that must screen the order next.
        self.next_gate: Gate | None = None
        # The gates that must give back what they have counted.
        self.gives_back: list[Gate] = []
        # The name of the core's validator that must check the credit.
        self.checks_credit: str | None = None
        # Operations that join the queue for a camt.060, and whether they go to its front.
        self.queries: list[tuple[Operation, bool]] = []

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
        """Changes the status if the lifecycle allows it, and says whether it did. Nothing else changes a status."""
        operation = self.operation
        previous = operation.status
        status = lifecycle.after(previous, trigger)
        if status is None:
            return False
        operation.status = status
        if status is Status.SETTLED:
            operation.rejection = None
        elif rejection:
            operation.rejection = rejection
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
        """Records an event that leaves the status as it is, on the step's operation or on the one it is `about`."""
        operation = about or self.operation
        self._record(operation, name, operation.status, message_id, resource_id, detail)

    def give_back(self) -> None:
        """Has each gate that the order has visited give back what it counted."""
        self.gives_back += self.operation.visited
        self.operation.visited = []

    def send(self, role: Role) -> str:
        """Gives the operation a place in a message, and returns that message's MsgId."""
        self.message_role = role
        message_id = self._reserve_message(self.operation, role)
        self.operation.keep_ids(message_id)
        return message_id

    def _record(
        self,
        operation: Operation,
        name: str,
        previous_status: Status,
        message_id: str | None,
        resource_id: str | None,
        detail: str | None,
    ) -> None:
        operation.sequence += 1
        operation.changed_at = max(operation.changed_at, self.now)
        self.events.append(Event(name, previous_status, copy(operation), message_id, resource_id, detail))
