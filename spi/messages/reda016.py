"""reda.016: the SPI's answer to a reda.014, reda.022 or reda.031."""

from cabine.spi.layout import Field, Layout
from cabine.spi.messages.common import CODE, MESSAGE_HEADER, MESSAGE_ID, Grouped, MessageType, party


class PartyStatus(Grouped):
    request_id: str
    status: str
    reason: str | None = None
    ispb: str | None = None
    settler_ispb: str | None = None


TYPE = MessageType(
    name="reda.016",
    root="PtyStsAdvc",
    versions=("1.5",),
    layout=Layout(
        PartyStatus,
        *MESSAGE_HEADER,
        Field("MsgHdr/OrgnlBizInstr/MsgId", "request_id", MESSAGE_ID),
        Field("PtySts/Sts", "status", CODE),
        Field("PtySts/StsRsn/Rsn/Prtry", "reason", CODE, optional=True),
        *party("PtySts/SysPtyId/Id", optional=True),
        *party("PtySts/SysPtyId/RspnsblPtyId", "settler_ispb", optional=True),
    ),
)
