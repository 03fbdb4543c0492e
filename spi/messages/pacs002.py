"""pacs.002: the status of payments and returns."""

from msgspec import Struct

from cabine.pix.time import Instant
from cabine.spi.layout import DATE, INSTANT, Field, Layout, Many, PlainText, matching
from cabine.spi.messages.common import CODE, GROUP_HEADER, OPERATION_ID, Grouped, MessageType


class Reason(Struct):
    code: str | None = None
    remarks: list[str] = []


class Status(Struct):
    operation_id: str
    end_to_end_id: str
    status: str
    reasons: list[Reason] = []
    settled_at: Instant | None = None
    accounting_date: str | None = None

    @property
    def code(self) -> str | None:
        return next((reason.code for reason in self.reasons if reason.code), None)

    @property
    def remark(self) -> str | None:
        return next((remark for reason in self.reasons for remark in reason.remarks), None)


class Statuses(Grouped):
    transactions: list[Status]


_REASON = Layout(
    Reason,
    Field("Rsn/Cd", "code", CODE, optional=True),
    Many("AddtlInf", "remarks", PlainText(), optional=True),
)

_STATUS = Layout(
    Status,
    Field("OrgnlInstrId", "operation_id", OPERATION_ID),
    Field("OrgnlEndToEndId", "end_to_end_id"),
    Field("TxSts", "status", matching("ACSP|ACSC|ACCC|RJCT")),
    Many("StsRsnInf", "reasons", _REASON, optional=True),
    Field("FctvIntrBkSttlmDt/DtTm", "settled_at", INSTANT, optional=True),
    Field("OrgnlTxRef/IntrBkSttlmDt", "accounting_date", DATE, optional=True),
)

TYPE = MessageType(
    name="pacs.002",
    root="FIToFIPmtStsRpt",
    versions=("1.17", "1.18"),
    layout=Layout(Statuses, *GROUP_HEADER, Many("TxInfAndSts", "transactions", _STATUS)),
    since={"AG01": "1.18"},
)
