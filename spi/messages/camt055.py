"""camt.055: either participant cancels a scheduled charge."""

from cabine.pix.time import Instant
from cabine.spi.layout import INSTANT, Field, Layout
from cabine.spi.messages.automatic import ASSIGNMENT, DOCUMENT, Assigned, one_of, request_id
from cabine.spi.messages.common import PERSON, MessageType


class ChargeCancellation(Assigned, kw_only=True):
    request_id: str = ""
    requester_document: str
    reason: str
    instant_kind: str
    requested_at: Instant


_AT = "Undrlyg/OrgnlPmtInfAndCxl"

TYPE = MessageType(
    name="camt.055",
    root="CstmrPmtCxlReq",
    versions=("1.1",),
    layout=Layout(
        ChargeCancellation,
        *ASSIGNMENT,
        Field(f"{_AT}/PmtCxlId", "request_id", request_id("CA")),
        Field(f"{_AT}/OrgnlPmtInfId", "transaction_id"),
        Field(f"{_AT}/CxlRsnInf/Orgtr/{PERSON}", "requester_document", DOCUMENT),
        Field(f"{_AT}/CxlRsnInf/Rsn/Prtry", "reason", one_of("ACCT BLCK CCLD FAIL OTHR SLBD SLCR")),
        Field(f"{_AT}/TxInf/OrgnlEndToEndId", "end_to_end_id"),
        Field(f"{_AT}/TxInf/SplmtryData/Envlp/CxlPrcgDtls/CxlPrcgTp", "instant_kind", one_of("DHIP DHSR")),
        Field(f"{_AT}/TxInf/SplmtryData/Envlp/CxlPrcgDtls/PrcgDtTm", "requested_at", INSTANT),
    ),
)
