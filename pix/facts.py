"""Everything that can happen to an operation. The funnel takes them in any order, any number of times."""

from typing import Literal

from cabine.pix.codes import Rejection
from cabine.pix.time import Instant
from cabine.pix.transfers import Context, Stored, Transfer

type Direction = Literal["outgoing", "incoming"]
# What one of our messages was to the operations in it.
type Role = Literal["transfer", "answer", "query", "request", "exchange", "party"]
# A check that an order must pass before it is sent: see pix/screening.py.
type Gate = Literal["antifraud", "limits", "treasury", "budget"]
# When ICOM's budget lets an order leave.
type Turn = Literal["now", "later", "never"]


class Inadmissible(Exception):
    """A fact that must neither be acted on nor dropped. Its arguments are a cause and a sentence."""


class _Fact(Stored, tag=True):
    pass


class OrderReference(Stored):
    """The order that an operation came from, as its client knows it."""

    client_id: str
    order_id: str
    issued_at: Instant
    digest: str = ""


class Ordered(_Fact):
    """An authentic order, seen for the first time."""

    order: OrderReference
    transfer: Transfer
    # The id that intake derived for the order. The transfer has it too, unless the order brought its own.
    minted_id: str
    # Why the order is invalid, if it is. It still becomes an operation, so that its rejection is published.
    fault: Rejection | None = None
    context: Context | None = None


class Imported(_Fact):
    """An operation of the cabine that this one replaced. With no `outcome` it is still open."""

    transfer: Transfer
    direction: Direction
    outcome: Literal["settled", "rejected"] | None
    created_at: Instant
    accounting_date: str | None = None
    order: OrderReference | None = None
    # Whether its outcome is on this lane's topics already, as after the loss of a site.
    published: bool = False


class Party(Stored):
    """A payer's or a receiver's account."""

    ispb: str
    document: str
    branch: str | None
    account: str


class Screening(_Fact):
    """An order as it is put to a gate, which answers with `Screened` or `Held`. The funnel never takes one."""

    operation_key: str
    transfer: Transfer
    payer: Party
    receiver: Party
    client_id: str
    context: Context
    deadline_at: Instant

    @property
    def kind(self) -> str:
        """`payment` or `return`."""
        return type(self.transfer).__name__.lower()


class Screened(_Fact):
    """A gate's verdict. `released_at` is set if the order has been waiting."""

    gate: Gate
    rejection: Rejection | None = None
    released_at: Instant | None = None
    # Whether approvers have released it.
    approved: bool = False
    # The treasury has counted the order too, together with the rest of its batch.
    drawn: bool = False


class Held(_Fact):
    """The order waits: for approvers, for the rest of its batch, or for its date. `number` rises with each."""

    why: str
    number: int


class Received(_Fact):
    """A transaction of a pacs.008 or pacs.004 from the SPI."""

    transfer: Transfer
    message_id: str
    resource_id: str
    received_at: Instant
    # When the SPI made the message.
    available_at: Instant | None = None


class CreditChecked(_Fact):
    """The core's verdict on a credit. No code means that it accepts."""

    code: str | None
    # Set if the core was asked and gave no verdict in its time: why not.
    silence: str | None = None


class Evidence(_Fact):
    """The SPI's word on an operation, from a pacs.002 or a camt.054."""

    # `doubtful` is a rejection that may be about a resent copy, and so must be confirmed.
    verdict: Literal["settled", "rejected", "doubtful", "undecided"]
    message_id: str
    resource_id: str
    received_at: Instant
    direction: Direction | None = None
    settled_at: Instant | None = None
    accounting_date: str | None = None
    rejection: Rejection | None = None
    # Only a camt.054 has these two.
    query_id: str | None = None
    entry: Transfer | None = None


class Taken(_Fact):
    """A link is about to post the operation. It checks `send_by` only after Kafka has this."""

    # Names this link's round of attempts, here and in `SendReported`.
    taker: str


class SendReported(_Fact):
    """How a link's attempts went. After `posted` or `gave_up` that taker makes no more."""

    result: Literal["posted", "failed", "gave_up"]
    message_id: str
    role: Role
    taker: str
    at: Instant
    resource_id: str | None = None
    detail: str | None = None


class MessageRefused(_Fact):
    """An admi.002 about a message of ours that carried the operation."""

    # The MsgId of our message, and what it was to the operation.
    refused_id: str
    role: Role
    # The ids of the admi.002 itself.
    message_id: str
    resource_id: str
    no_such_entry: bool


class PaymentDecided(_Fact):
    """Tells a return that was waiting for its payment to look again."""


type Fact = (
    Ordered
    | Imported
    | Screened
    | Held
    | Received
    | CreditChecked
    | Evidence
    | Taken
    | SendReported
    | MessageRefused
    | PaymentDecided
)
