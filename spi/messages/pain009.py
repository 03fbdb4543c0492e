"""pain.009: the receiver's participant asks the payer to authorise a recurrence."""

from cabine.pix.time import Instant
from cabine.spi.layout import AMOUNT, BOOLEAN, Field, Layout, Many
from cabine.spi.messages.automatic import Mandate, history, mandate
from cabine.spi.messages.common import GROUP_HEADER, Grouped, MessageType


class MandateRequest(Mandate, kw_only=True):
    adjusts_dates: bool | None = None
    floor_cents: int | None = None
    requested_at: Instant | None = None
    expires_at: Instant | None = None


class MandateRequests(Grouped):
    transactions: list[MandateRequest]


_ADJUSTMENT = (
    Field("Adjstmnt/DtAdjstmntRuleInd", "adjusts_dates", BOOLEAN, optional=True),
    Field("Adjstmnt/Amt", "floor_cents", AMOUNT, optional=True),
)
_REQUEST = Layout(MandateRequest, *mandate("", "SC", _ADJUSTMENT), history(CRAT="requested_at", EXPR="expires_at"))

TYPE = MessageType(
    name="pain.009",
    root="MndtInitnReq",
    versions=("1.1",),
    layout=Layout(MandateRequests, *GROUP_HEADER, Many("Mndt", "transactions", _REQUEST)),
)
