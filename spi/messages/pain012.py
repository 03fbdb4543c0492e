"""pain.012: the answer about a recurrence, or the news that its payer has authorised it."""

from cabine.pix.time import Instant
from cabine.spi.layout import BOOLEAN, Field, Layout, Many, matching
from cabine.spi.messages.automatic import SENDER, FromParticipant, Mandate, history, mandate, one_of, request_id
from cabine.spi.messages.common import GROUP_HEADER, MessageType


class MandateAnswer(Mandate, kw_only=True):
    sender_ispb: str
    accepted: bool
    reason: str | None = None
    answers: str | None = None
    status: str | None = None
    payer_town: str | None = None
    updated_at: Instant | None = None
    journey_1_at: Instant | None = None
    journey_2_at: Instant | None = None
    journey_3_at: Instant | None = None
    journey_4_at: Instant | None = None


class MandateAnswers(FromParticipant):
    transactions: list[MandateAnswer]


_MANDATE = "OrgnlMndt/OrgnlMndt/"
_ANSWER = Layout(
    MandateAnswer,
    Field("AccptncRslt/Accptd", "accepted", BOOLEAN),
    Field(
        "AccptncRslt/RjctRsn/Prtry",
        "reason",
        one_of("AC0[146] AM05 AP0[1-9] AP1[0-5] CH16 MD01 MD20 SA01"),
        optional=True,
    ),
    *mandate(
        _MANDATE,
        "IS",
        town=(Field(f"{_MANDATE}Dbtr/PstlAdr/TwnNm", "payer_town", matching("[0-9]{7}"), optional=True),),
        reference=(Field(f"{_MANDATE}MndtRef", "answers", request_id("SC|IC|IS"), optional=True),),
    ),
    history(UPDT="updated_at", **{f"AUT{number}": f"journey_{number}_at" for number in range(1, 5)}),
    Field("SplmtryData/Envlp/MndtSts", "status", one_of("PDNG CFDB CCLD"), optional=True),
)

TYPE = MessageType(
    name="pain.012",
    root="MndtAccptncRpt",
    versions=("1.4",),
    layout=Layout(
        MandateAnswers, *GROUP_HEADER, SENDER, Many("UndrlygAccptncDtls", "transactions", _ANSWER, ("sender_ispb",))
    ),
)
