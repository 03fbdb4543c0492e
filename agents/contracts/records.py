"""The records that a lane writes for itself, other than the facts about an operation."""

from typing import Any, Literal

from cabine.agents.contracts.actions import Command
from cabine.pix.brake import LaneState, Outflow
from cabine.pix.codes import Rejection
from cabine.pix.facts import OrderReference, Role, Screening, SendReported
from cabine.pix.limits import Choice
from cabine.pix.participants import Participant, Position
from cabine.pix.time import Instant
from cabine.pix.transfers import Context, Stored, Transfer
from cabine.spi.envelope import Unsigned
from cabine.spi.messages.pacs002 import Status
from cabine.spi.statement import Line, kind_of_id


class _Record(Stored, tag=True):
    """A record is stored as its class's name and its fields in order. So neither changes, and new fields go last."""


class AuthenticOrder(_Record):
    """An order whose signature has been checked."""

    order: OrderReference
    transfer: Transfer
    context: Context | None = None
    # Set if operators dismissed it while it was parked.
    fault: Rejection | None = None


class OperationEnded(_Record, tag="OperationForgotten"):
    """An order's operation only waits to expire, or has expired. So its order id may expire too, and no sooner."""

    changed_at: Instant = 0


class OrderQuestion(_Record):
    """From an API whose projection is not whole: whether an order id has been used, and for this body."""

    question_id: str
    body_digest: bytes


class OrderAnswer(_Record):
    order_key: str
    used_for: Literal["nothing", "this", "another"]


class Draft(_Record):
    """The transactions of one message about operations, packed and not yet written as XML."""

    message_id: str
    role: Role
    priority: str
    send_by: Instant
    operation_keys: list[str] = []
    transfers: list[Transfer] = []
    answers: list[Status] = []


class Outgoing(_Record):
    """A message past its point of no return. It fixes every byte that will be signed."""

    message_id: str
    role: Role
    unsigned: Unsigned
    certificate_id: str
    send_by: Instant
    tokens: float
    operation_keys: list[str]
    # Whether the SPI would still settle a late copy, so that a link must say when it takes the message.
    needs_taking: bool
    created_at: Instant = 0


class Arrived(_Record):
    """Bytes from ICOM, not yet looked at."""

    data: bytes
    resource_id: str
    received_at: Instant


class Raised(_Record):
    """An alert of a kind that can flood, on its way to be counted."""

    kind: str
    text: str
    subject: str | None


class LinkReport(_Record):
    """What the link has done with a message of ours."""

    report: SendReported
    operation_keys: list[str]


class CreditCheck(_Record):
    """Has an edge ask the core whether it takes an incoming Pix."""

    request: dict[str, Any]
    deadline_at: Instant
    validator: str


class GiveBack(_Record):
    """An order that passed a gate has failed."""

    at: Instant


class BatchMember(_Record):
    """An order of a batch, on its way to the limits. It has no `order` if it has been rejected already."""

    client_id: str
    batch_id: str
    account_key: str | None
    size: int
    send_at: Instant
    ordered_at: Instant
    order: Screening | None


class BatchFailed(_Record):
    """A batch can no longer be whole."""

    rejection: Rejection
    size: int
    at: Instant


class Draw(Stored):
    """What one order asks of the treasury."""

    operation_key: str
    amount_cents: int
    approved: bool = False


class BatchScreening(_Record):
    """The orders of a batch that the limits have released together."""

    payer_ispb: str
    draws: list[Draw]
    released_at: Instant
    deadline_at: Instant


class Unread(_Record):
    """A verified message that the SPI should not send, or that is newer than this release."""

    definition: str
    arrived: Arrived


class Delivered(_Record):
    """A verified reda.016 or reda.017."""

    data: bytes


class Announced(_Record):
    """A verified camt.014, reda.041 or admi.004."""

    data: bytes


class Booked(_Record):
    """Money has moved for good. `changes` are signed centavos by participant."""

    kind: str
    reference: str
    changes: list[tuple[str, int]]
    at: Instant


class Spent(_Record):
    """An imported payment, to count against its account's limits as of `at`."""

    order: Screening
    at: Instant


class Instructed(_Record):
    """An instruction whose signature has been checked."""

    client_id: str
    instruction_id: str
    issued_at: Instant
    message: str
    fields: dict[str, Any]


class ExchangeItem(_Record, tag="Said"):
    """One item of a message that moves no money. It has a MsgId if it came in, and an origin if it is to go out."""

    message: str
    fields: dict[str, Any]
    message_id: str | None
    origin: tuple[str, str] | None = None


class ExchangeDraft(_Record, tag="Bundle"):
    """The items of one message that moves no money, packed and not yet written as XML."""

    message: str
    message_id: str
    keys: list[str] = []
    items: list[dict[str, Any]] = []


class LiquidityReply(_Record):
    """The STR gateway's reply, with its signature checked."""

    settled: bool
    str_number: str | None
    situation: str
    at: Instant


class OrderImported(_Record):
    """An order id was used under the previous cabine."""


class RestoredTreasury(_Record):
    """The treasury's rows, as the mirror of a lost site has them. The participants and positions are by ISPB."""

    mirror_id: str
    state: LaneState
    outflow: Outflow | None
    participants: dict[str, Participant]
    positions: dict[str, Position]


class RestoredLimits(_Record):
    """The limits that one customer had chosen at a lost site."""

    choices: dict[str, Choice]


class StatementChecked(_Record):
    """The SPI's statement shows that the lost site did not pay a restored order, unless it `is_orphan`."""

    is_orphan: bool = False


class RequestFailed(_Record):
    """The SPI did not take a request that belongs to no operation."""

    no_such_entry: bool
    reason: str


class CommandReceived(_Record):
    """A command whose seal has been checked."""

    command: Command


class ProposalChecked(_Record):
    """The stage that would obey it has found nothing against it."""

    command: Command


class Start(_Record):
    """Has a schedule look at its settings again: a worker has taken its partition, or its subject is `done`."""

    done: str | None = None


class Reply(_Record):
    """A verified message that cites a MsgId of ours."""

    data: bytes


class Unanswerable(_Record):
    """The SPI did not take a message that carried this exchange, or this request about a participant."""

    reason: str


class Reschedule(_Record):
    """Moves the next time that one day's statement or closing balance is asked for. None ends the asking."""

    next_at: Instant | None


class Download(_Record):
    """Has the link make one attempt at a statement's file."""

    day: str
    file_name: str
    entries: int
    request_id: str
    asked_at: Instant
    # The command that asked for it, if one did.
    command_id: str | None = None
    # Whether the worker waits for a `DownloadEnded`. One of an earlier release does not know that record.
    awaited: bool = False


class DownloadEnded(_Record):
    """How an attempt ended. One that `failed` is worth another, and a file that is `unreadable` is not."""

    result: Literal["read", "failed", "unreadable"]
    reason: str = ""


class StatementLines(_Record):
    """Part of a statement. `total` and `read_at` are set in the last part, which comes only if the file was whole."""

    day: str
    request_id: str
    # When the SPI was asked for it.
    fetched_at: Instant
    # Only in records of an earlier release: ids with signed centavos, all settled.
    lines: list[tuple[str, int]]
    total: int | None = None
    rows: list[Line] = []
    read_at: Instant | None = None
    command_id: str | None = None

    @property
    def entries(self) -> list[Line]:
        """Its lines, whichever release wrote it."""
        return self.rows + [Line(id=name, cents=cents, kind=kind_of_id(name)) for name, cents in self.lines]
