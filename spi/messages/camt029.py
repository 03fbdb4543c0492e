"""camt.029: the answer to the cancellation of a charge."""

from cabine.pix.time import Instant
from cabine.spi.layout import INSTANT, Derived, Field, Fixed, Layout
from cabine.spi.messages.automatic import ASSIGNMENT, Assigned, one_of, request_id
from cabine.spi.messages.common import MessageType


class CancellationAnswer(Assigned, kw_only=True):
    answers: str
    status: str
    reason: str | None = None
    decided_at: Instant


_AT = "CxlDtls/OrgnlPmtInfAndSts"

TYPE = MessageType(
    name="camt.029",
    root="RsltnOfInvstgtn",
    versions=("1.2",),
    layout=Layout(
        CancellationAnswer,
        *ASSIGNMENT,
        Fixed("Sts/Conf", "INFO"),
        Field(f"{_AT}/OrgnlPmtInfCxlId", "answers", request_id("CA")),
        Field(f"{_AT}/OrgnlPmtInfId", "transaction_id"),
        Field(f"{_AT}/PmtInfCxlSts", "status", one_of("ACCR RJCR")),
        Field(
            f"{_AT}/CxlStsRsnInf/Rsn/Prtry", "reason", one_of("AB09 AB10 CH16 CRNC DENC FBRD FF08 PRJL"), optional=True
        ),
        Field(f"{_AT}/TxInfAndSts/OrgnlEndToEndId", "end_to_end_id"),
        Derived(
            "SplmtryData/Envlp/CxlPrcgDtls/CxlPrcgTp", lambda values: "DHAC" if values["status"] == "ACCR" else "DHRC"
        ),
        Field("SplmtryData/Envlp/CxlPrcgDtls/PrcgDtTm", "decided_at", INSTANT),
    ),
)
