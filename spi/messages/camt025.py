"""camt.025: the SPI's receipt for each transaction of a trck.002."""

from msgspec import Struct

from cabine.spi.layout import Field, Layout, Many, text
from cabine.spi.messages.common import CODE, MESSAGE_HEADER, MESSAGE_ID, OPERATION_ID, Grouped, MessageType


class Receipt(Struct):
    report_id: str
    operation_id: str
    status: str
    reason: str | None = None
    remark: str | None = None


class Receipts(Grouped):
    transactions: list[Receipt]


_RECEIPT = Layout(
    Receipt,
    Field("OrgnlMsgId/MsgId", "report_id", MESSAGE_ID),
    Field("OrgnlPmtId/PrtryId", "operation_id", OPERATION_ID),
    Field("ReqHdlg/Sts/Cd", "status", CODE),
    Field("ReqHdlg/StsRsn/Rsn/Prtry", "reason", CODE, optional=True),
    Field("ReqHdlg/StsRsn/AddtlInf", "remark", text(105), optional=True),
)

TYPE = MessageType(
    name="camt.025",
    root="Rct",
    versions=("1.0",),
    layout=Layout(Receipts, *MESSAGE_HEADER, Many("RctDtls", "transactions", _RECEIPT)),
    secondary=True,
)
