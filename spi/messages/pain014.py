"""pain.014: the payer's participant accepts or refuses a scheduled charge."""

from msgspec import Struct

from cabine.pix.time import Instant
from cabine.spi.layout import INSTANT, Field, Fixed, Layout, Many
from cabine.spi.messages.automatic import one_of
from cabine.spi.messages.common import GROUP_HEADER, MEMBER, PERSON, Grouped, MessageType

_REASONS = "AB10 AC05 AC06 AM02 AM09 CRNC DENC DTED DTNT FCD1 FCD2 GRER IRNT MIDI MSUC NIEC NIPA NITX QUNT UDEI"


class ChargeAnswer(Struct, kw_only=True):
    transaction_id: str
    end_to_end_id: str
    status: str
    reason: str | None = None
    decided_at: Instant
    receiver_ispb: str
    receiver_document: str


class ChargeAnswers(Grouped):
    transactions: list[ChargeAnswer]


_ANSWER = Layout(
    ChargeAnswer,
    Field("OrgnlPmtInfId", "transaction_id"),
    Field("TxInfAndSts/OrgnlEndToEndId", "end_to_end_id"),
    Field("TxInfAndSts/TxSts", "status", one_of("ACSP RJCT")),
    Field("TxInfAndSts/StsRsnInf/Rsn/Prtry", "reason", one_of(_REASONS), optional=True),
    Field("TxInfAndSts/DbtrDcsnDtTm", "decided_at", INSTANT),
    Field(f"TxInfAndSts/OrgnlTxRef/CdtrAgt/{MEMBER}", "receiver_ispb"),
    Field(f"TxInfAndSts/OrgnlTxRef/Cdtr/{PERSON}", "receiver_document"),
)

TYPE = MessageType(
    name="pain.014",
    root="CdtrPmtActvtnReqStsRpt",
    versions=("2.4",),
    layout=Layout(
        ChargeAnswers,
        *GROUP_HEADER,
        Fixed("GrpHdr/InitgPty/Id/OrgId/Othr/Id", "0" * 14),
        Fixed("OrgnlGrpInfAndSts/OrgnlMsgId", "0" * 32),
        Fixed("OrgnlGrpInfAndSts/OrgnlMsgNmId", "0" * 8),
        Many("OrgnlPmtInfAndSts", "transactions", _ANSWER),
    ),
    secondary=True,
)
