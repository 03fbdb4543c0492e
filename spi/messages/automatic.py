"""What the messages of Pix Automático share. "Receiver" is who charges, and "payer" who is charged."""

from msgspec import Struct

from cabine.pix import documents
from cabine.pix.time import Instant
from cabine.spi.layout import AMOUNT, BOOLEAN, DATE, INSTANT, ByCode, Field, Fixed, Kind, Part, matching, text
from cabine.spi.messages.common import CODE, ISPB, MEMBER, MESSAGE_ID, PERSON, Grouped

_TAIL = "[0-9A-Z]{8}[0-9]{8}[a-zA-Z0-9]{11}"
RECURRENCE_ID = matching("[RC][RN]" + _TAIL)
DOCUMENT = matching(documents.DOCUMENT)
ACCOUNT = matching("[0-9]{1,20}")


def request_id(prefixes: str) -> Kind:
    return matching(f"({prefixes}){_TAIL}")


def one_of(codes: str) -> Kind:
    return matching(codes.replace(" ", "|"))


class Mandate(Struct, kw_only=True):
    recurrence_id: str
    request_id: str = ""
    frequency: str
    first_date: str
    last_date: str | None = None
    tracked: bool = False
    amount_cents: int | None = None
    receiver_name: str
    receiver_document: str
    receiver_ispb: str
    payer_document: str
    payer_account: str
    payer_branch: str | None = None
    payer_ispb: str
    debtor_name: str | None = None
    debtor_document: str | None = None
    contract: str
    description: str | None = None
    recurrence_created_at: Instant | None = None


class FromParticipant(Grouped):
    sender_ispb: str


SENDER = Field(f"GrpHdr/InstgAgt/{MEMBER}", "sender_ispb", ISPB)


def debtor(path: str) -> tuple[Part, ...]:
    """Who owes the money, if it is not the payer."""
    return (
        Field(f"{path}UltmtDbtr/Nm", "debtor_name", text(140), optional=True),
        Field(f"{path}UltmtDbtr/{PERSON}", "debtor_document", DOCUMENT, optional=True),
    )


def mandate(
    path: str,
    prefix: str,
    adjustment: tuple[Part, ...] = (),
    town: tuple[Part, ...] = (),
    reference: tuple[Part, ...] = (),
) -> tuple[Part, ...]:
    return (
        Field(f"{path}MndtId", "recurrence_id", RECURRENCE_ID),
        Field(f"{path}MndtReqId", "request_id", request_id(prefix)),
        Fixed(f"{path}Ocrncs/SeqTp", "RCUR"),
        Field(f"{path}Ocrncs/Frqcy/Tp", "frequency", one_of("WEEK MNTH QURT MIAN YEAR")),
        Field(f"{path}Ocrncs/FrstColltnDt", "first_date", DATE),
        Field(f"{path}Ocrncs/FnlColltnDt", "last_date", DATE, optional=True),
        Field(f"{path}TrckgInd", "tracked", BOOLEAN),
        Field(f"{path}ColltnAmt", "amount_cents", AMOUNT, optional=True),
        *adjustment,
        Field(f"{path}Cdtr/Nm", "receiver_name", text(140)),
        Field(f"{path}Cdtr/{PERSON}", "receiver_document"),
        Field(f"{path}CdtrAgt/{MEMBER}", "receiver_ispb"),
        *town,
        Field(f"{path}Dbtr/{PERSON}", "payer_document"),
        Field(f"{path}DbtrAcct/Id/Othr/Id", "payer_account", ACCOUNT),
        Field(f"{path}DbtrAcct/Id/Othr/Issr", "payer_branch", optional=True),
        Field(f"{path}DbtrAgt/{MEMBER}", "payer_ispb"),
        *debtor(path),
        *reference,
        Field(f"{path}RfrdDoc/Nb", "contract", text(35)),
        Field(f"{path}RfrdDoc/CdtrRef", "description", text(35), optional=True),
    )


def history(**names: str) -> Part:
    """The instants of a recurrence's life, each under its code."""
    parts = Field("MndtPrcgTp", "code", CODE), Field("PrcgDtTm", "value", INSTANT)
    return ByCode("SplmtryData/Envlp/MndtPrcgDtls", {"CRTN": "recurrence_created_at"} | names, parts)


class Assigned(Struct, kw_only=True):
    """A message about one cancellation, which is therefore its own only transaction."""

    message_id: str = ""
    created_at: Instant = 0
    sender_ispb: str
    recipient_ispb: str
    transaction_id: str
    end_to_end_id: str

    @property
    def transactions(self) -> list[Assigned]:
        return [self]


ASSIGNMENT = (
    Field("Assgnmt/Id", "message_id", MESSAGE_ID),
    Field(f"Assgnmt/Assgnr/Agt/{MEMBER}", "sender_ispb", ISPB),
    Field(f"Assgnmt/Assgne/Agt/{MEMBER}", "recipient_ispb", ISPB),
    Field("Assgnmt/CreDtTm", "created_at", INSTANT),
)
