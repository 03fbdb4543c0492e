"""reda.017: the deadline by which an indirect participant's present settler must release it."""

from cabine.pix.time import Instant
from cabine.spi.layout import INSTANT, Field, Fixed, Layout
from cabine.spi.messages.common import MESSAGE_HEADER, Grouped, MessageType, party


class Deadline(Grouped):
    ispb: str
    deadline_at: Instant


_AT = "RptOrErr/PtyRpt"

TYPE = MessageType(
    name="reda.017",
    root="PtyRpt",
    versions=("1.2",),
    layout=Layout(
        Deadline,
        *MESSAGE_HEADER,
        *party(f"{_AT}/PtyId/Id"),
        Fixed(f"{_AT}/PtyOrErr/SysPty/MktSpcfcAttr/Nm", "PRAZOCONFI"),
        Field(f"{_AT}/PtyOrErr/SysPty/MktSpcfcAttr/Val", "deadline_at", INSTANT),
    ),
)
