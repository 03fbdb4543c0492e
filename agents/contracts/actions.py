"""What operators can tell a lane to do. The API, the console and the command line are all generated from this file."""

import re
import secrets
from datetime import date
from typing import Annotated, Any, ClassVar, Literal, get_args

from msgspec import Meta, Struct, convert, structs, to_builtins

from cabine.pix import documents, ids
from cabine.pix.controls import Cents, Controls, Ispb, shaped
from cabine.pix.limits import Limit
from cabine.pix.time import Instant
from cabine.pix.transfers import Stored
from cabine.streams.parking import Parked

OperatorRole = Literal["view", "operate", "approve", "administer"]
ROLES: tuple[OperatorRole, ...] = get_args(OperatorRole)

OperationId = Annotated[str, shaped(ids.OPERATION_ID.pattern)]
Handle = Annotated[str, shaped("[0-9a-f]{20}")]
Words = Annotated[str, Meta(min_length=1, max_length=500)]
Moment = Annotated[
    str, Meta(max_length=40, description="Such as 2027-01-05 14:30: in Brasília, unless it has an offset.")
]

ACTIONS: dict[str, type[Action]] = {}
# The name of a command that is no action, but the API's own question. Its arguments are digests, by order key.
FIND_ORDERS = "find-orders"


class Action(Struct, forbid_unknown_fields=True):
    """A subclass's name, in kebab case, is the action's; its docstring is the help. One with none is only a base."""

    name: ClassVar[str]
    role: ClassVar[OperatorRole] = "operate"
    # Whether it waits, as a proposal, for a second operator with the same role to confirm it.
    takes_two: ClassVar[bool] = False
    # Whether a core may ask for it too.
    for_clients: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls.name = re.sub("(?<!^)(?=[A-Z])", "-", cls.__name__).lower()
        if cls.__doc__:
            ACTIONS[cls.name] = cls


class Ask(Action):
    """Ask the SPI now about one operation."""

    for_clients = True
    operation_id: Annotated[str, Meta(max_length=64)]


class OnParked(Action, kw_only=True):
    parked_id: Handle | None = None
    # In place of an id: all that were parked with this cause, from `since` and before `until`.
    cause: Annotated[str, Meta(min_length=1, max_length=64)] | None = None
    since: Moment | None = None
    until: Moment | None = None


class Redrive(OnParked, kw_only=True):
    """Give a parked record another try, by its id, or else all those of a cause or period."""


class Dismiss(OnParked, kw_only=True):
    """Give up on a parked record. An authentic, unsent order is rejected. A cause or period takes two operators."""

    reason: Words


class AttachOrder(Action):
    """Give a parked order the operation that the SPI already has under its id, with that operation's outcome."""

    role = "approve"
    takes_two = True
    parked_id: Handle
    statement: Words


class ReleaseOrphan(Action):
    """Publish an orphan's outcome, as the SPI reported it."""

    role = "approve"
    takes_two = True
    operation_id: OperationId
    statement: Words


class Close(Action):
    """End an operation that no answer will end, from the SPI's statement."""

    role = "approve"
    takes_two = True
    operation_id: OperationId
    settled: bool
    statement: Words
    accounting_date: date | None = None


class ResolveBreak(Action):
    """Take an operation's breaks off the queue, once dealt with. A disputed order then ends as the SPI says."""

    operation_id: OperationId
    reason: Words


class CheckBalance(Action):
    """Ask the SPI for the balance of the Conta PI now."""


class FetchStatement(Action):
    """Fetch the SPI's statement of one day in Brasília, and compare it with ours."""

    day: date


class OnHold(Action):
    operation_id: OperationId


class Approve(OnHold):
    """Approve a held order. Its maker cannot."""

    role = "approve"


class Refuse(OnHold):
    """Refuse a held order."""

    role = "approve"
    reason: Words


class Cancel(OnHold):
    """Cancel an order that is held or scheduled."""

    for_clients = True


class OnAccount(Action, kw_only=True):
    for_clients = True
    payer_document: Annotated[str, shaped(documents.DOCUMENT.pattern)]
    payer_account: Annotated[str, shaped("[0-9A-Z]{1,20}")]
    # The lane refuses the action without it. It is 0 for an account that has none.
    payer_branch: Annotated[str, shaped("[0-9]{1,4}")] | None = None
    payer_ispb: Ispb | None = None


class RemainingLimits(OnAccount):
    """Look up what an account has left of each limit."""

    role = "view"


class SetCustomerLimit(OnAccount, kw_only=True):
    """Set one of a customer's own limits. Lowering applies at once, and raising after a wait."""

    limit: Limit
    # In centavos; for late_night, 1 or 0.
    value: Cents


class SetControls(Action):
    """Replace the lane's rules, limits and brake."""

    role = "administer"
    takes_two = True
    controls: Controls


class Stop(Action):
    """Stop all money from leaving the lane. Pix still come in."""

    role = "view"
    reason: Words


class Resume(Action):
    """Let money leave the lane again."""

    takes_two = True
    reason: Words


class OnParticipant(Action):
    role: ClassVar[OperatorRole] = "administer"
    takes_two = True
    ispb: Ispb


class RegisterParticipant(OnParticipant):
    """Ask the SPI to make this lane the settler of an indirect participant."""

    cnpj: Annotated[str, shaped(documents.CNPJ.pattern)]


class RemoveParticipant(OnParticipant):
    """Ask the SPI to stop settling for an indirect participant."""


class FundParticipant(OnParticipant):
    """Add to an indirect participant's position, or withdraw from it."""

    role = "approve"
    amount_cents: Cents
    withdrawal: bool = False


class AdjustParticipant(OnParticipant):
    """Set an indirect participant's daily cap, or lift its suspension."""

    suspended: bool
    daily_cap_cents: Cents | None = None


class SuspendParticipant(OnParticipant):
    """Stop an indirect participant from paying. It still receives."""

    role = "operate"
    takes_two = False


class ConfirmPosition(OnParticipant):
    """After the loss of a site: vouch for a restored position, once `fund-participant` has mended it."""

    role = "approve"


class DropRestored(Action):
    """After the loss of a site: reject a restored order that the core no longer wants."""

    client_id: Annotated[str, Meta(max_length=64)]
    order_id: Annotated[str, Meta(max_length=128)]
    reason: Words


class UpdateContacts(Action, kw_only=True):
    """Send BCB the institution's own contacts."""

    role = "administer"
    takes_two = True
    phone: Words
    mobile: Words | None = None
    fax: Words | None = None
    email: Words
    director_name: Words
    director_cpf: Words
    director_phone: Words
    director_mobile: Words | None = None
    director_email: Words
    keyword: Words


class RequestLiquidity(Action):
    """Move money into the Conta PI (LPI0001, LPI0002) or out of it (LPI0003, LPI0004), through the STR."""

    role = "approve"
    takes_two = True
    code: Literal["LPI0001", "LPI0002", "LPI0003", "LPI0004"]
    amount_cents: Cents
    institution_ispb: Ispb | None = None
    purpose: Words | None = None
    original_str_number: Words | None = None
    credited_branch: Words | None = None
    credited_account: Words | None = None
    credited_payment_account: Words | None = None
    credited_cnpj: Words | None = None


class Confirm(Action):
    """Be the second operator of a proposal. It takes the proposal's own role."""

    role = "view"
    proposal_id: Handle


class Withdraw(Action):
    """Drop a proposal. It takes the proposal's own role."""

    role = "view"
    proposal_id: Handle


class Selection(Stored):
    """The parked records that a cause and period took in, when dismissing them was proposed."""

    count: int
    amount_cents: int
    # How many of them show no amount.
    without_amount: int
    parked_before: Instant


class Command(Stored, tag=True):
    """An action, as the API passes it on under the lane's seal."""

    id: str
    name: str
    arguments: dict[str, Any]
    actor: str
    roles: list[str]
    issued_at: Instant
    # What the API looked up for it: the key of its operation, or its parked record.
    operation_key: str | None = None
    parked: Parked | None = None
    # Who proposed it, if `actor` is the second operator.
    proposer: str | None = None
    # For a proposal: the version of what it changes, as it was when the proposal was checked.
    version: str | None = None
    # Whether the API lists a break of this operation that is older than the lane's own table of breaks.
    break_is_listed: bool = False
    selection: Selection | None = None

    @classmethod
    def of(cls, action: Action, actor: str, roles: list[str], now: Instant, **attached: Any) -> Command:
        return cls(secrets.token_hex(10), action.name, to_builtins(action), actor, roles, now, **attached)

    @property
    def takes_two(self) -> bool:
        return ACTIONS[self.name].takes_two or self.selection is not None

    @property
    def selected(self) -> dict[str, int]:
        """What operators are shown of its selection, if it has one."""
        return structs.asdict(self.selection) if self.selection else {}

    @property
    def action(self) -> Action:
        return convert(self.arguments, ACTIONS[self.name])
