"""camt.060: a question about one operation (camt.054), a balance (camt.053) or a statement (camt.052)."""

from cabine.spi.layout import DATE, Field, Fixed, Layout, matching
from cabine.spi.messages.common import GROUP_HEADER, ISPB, MEMBER, Grouped, MessageType

_TIME = matching(r"[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{3}Z")


class Question(Grouped):
    wanted: str
    owner_ispb: str
    operation_id: str | None = None
    from_date: str | None = None
    to_date: str | None = None
    from_time: str | None = None
    to_time: str | None = None
    report_type: str | None = None


TYPE = MessageType(
    name="camt.060",
    root="AcctRptgReq",
    versions=("1.9",),
    layout=Layout(
        Question,
        *GROUP_HEADER,
        Field("RptgReq/Id", "operation_id", matching("[a-zA-Z0-9]{20,32}"), optional=True),
        Field("RptgReq/ReqdMsgNmId", "wanted", matching(r"camt\.05[234]")),
        Field(f"RptgReq/AcctOwnr/Agt/{MEMBER}", "owner_ispb", ISPB),
        Field("RptgReq/RptgPrd/FrToDt/FrDt", "from_date", DATE, optional=True),
        Field("RptgReq/RptgPrd/FrToDt/ToDt", "to_date", DATE, optional=True),
        Field("RptgReq/RptgPrd/FrToTm/FrTm", "from_time", _TIME, optional=True),
        Field("RptgReq/RptgPrd/FrToTm/ToTm", "to_time", _TIME, optional=True),
        Fixed("RptgReq/RptgPrd/Tp", "ALLL"),
        Field("RptgReq/ReqdBalTp/CdOrPrtry/Prtry", "report_type", matching("[A-Z]{3}"), optional=True),
    ),
)
