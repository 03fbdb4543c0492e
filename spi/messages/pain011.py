"""pain.011: either participant cancels a recurrence."""

from cabine.pix.time import Instant
from cabine.spi.layout import Field, Layout, Many
from cabine.spi.messages.automatic import DOCUMENT, SENDER, FromParticipant, Mandate, history, mandate, one_of
from cabine.spi.messages.common import GROUP_HEADER, PERSON, MessageType


class MandateCancellation(Mandate, kw_only=True):
    sender_ispb: str
    requester_document: str
    reason: str
    cancelled_at: Instant | None = None


class MandateCancellations(FromParticipant):
    transactions: list[MandateCancellation]


_CANCELLATION = Layout(
    MandateCancellation,
    Field(f"CxlRsn/Orgtr/{PERSON}", "requester_document", DOCUMENT),
    Field("CxlRsn/Rsn/Prtry", "reason", one_of("ACCL CPCL DCSD ERSL FRUD NRES OTHS PCFD SJUD SLCR SLDB")),
    *mandate("OrgnlMndt/OrgnlMndt/", "IC"),
    history(CLTN="cancelled_at"),
)

TYPE = MessageType(
    name="pain.011",
    root="MndtCxlReq",
    versions=("1.3",),
    layout=Layout(
        MandateCancellations,
        *GROUP_HEADER,
        SENDER,
        Many("UndrlygCxlDtls", "transactions", _CANCELLATION, ("sender_ispb",)),
    ),
)
