"""What the messages have in common, and the declaration of a message type."""

from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from cabine.pix import ids
from cabine.pix.time import Instant
from cabine.spi.layout import AMOUNT, INSTANT, ByCode, Field, Fixed, Layout, Part, matching

ISPB = matching(ids.ISPB)
MESSAGE_ID = matching(ids.MESSAGE_ID)
OPERATION_ID = matching(ids.OPERATION_ID)
SERVICE_LEVEL = matching("PAGPRI|PAGFRD|PAGAGD")
URGENCY = matching("HIGH|NORM")
# Not a list: a code that BCB adds must not make the whole message unreadable.
CODE = matching("[A-Z0-9]{1,4}")

MEMBER = "FinInstnId/ClrSysMmbId/MmbId"
PERSON = "Id/PrvtId/Othr/Id"


class Grouped(Struct):
    """The two fields that a document's own header has, and that message bodies inherit."""

    message_id: str
    created_at: Instant


GROUP_HEADER = (Field("GrpHdr/MsgId", "message_id", MESSAGE_ID), Field("GrpHdr/CreDtTm", "created_at", INSTANT))
MESSAGE_HEADER = (Field("MsgHdr/MsgId", "message_id", MESSAGE_ID), Field("MsgHdr/CreDtTm", "created_at", INSTANT))


@dataclass(frozen=True)
class MessageType[T: Struct]:
    name: str
    root: str
    # The versions that we can write, oldest first. Any version is read, as far as its fields are ones we know.
    versions: tuple[str, ...]
    layout: Layout[T]
    # Fields and codes that the oldest of those versions lacks, each with the first version that has it.
    since: dict[str, str] = field(default_factory=dict)
    # Whether it always goes on ICOM's secondary channel.
    secondary: bool = False

    def has(self, feature: str, version: str) -> bool:
        """Whether that version has the field or code."""
        return self.versions.index(version) >= self.versions.index(self.since.get(feature, self.versions[0]))


AnyType = MessageType[Any]


def party(path: str, name: str = "ispb", optional: bool = False) -> tuple[Part, ...]:
    return Field(f"{path}/Id/PrtryId/Id", name, ISPB, optional), Fixed(f"{path}/Id/PrtryId/Issr", "BCB")


def account(path: str, side: str, optional: bool = False) -> tuple[Part, ...]:
    return (
        Field(f"{path}/Id/Othr/Id", f"{side}_account", optional=optional),
        Field(f"{path}/Id/Othr/Issr", f"{side}_branch", optional=True),
        Field(f"{path}/Tp/Cd", f"{side}_account_type", optional=optional),
    )


def remittance(path: str) -> tuple[Part, ...]:
    return (
        Field(f"{path}/Ustrd", "description", optional=True),
        Field(f"{path}/Strd/RfrdDocInf/Tp/CdOrPrtry/Prtry", "cash_agent_type", optional=True),
        Field(f"{path}/Strd/RfrdDocInf/Tp/Issr", "cash_facilitator_ispb", optional=True),
        ByCode(
            f"{path}/Strd/RfrdDocAmt/AdjstmntAmtAndRsn",
            {"VLCP": "purchase_cents", "VLDN": "cash_cents"},
            (Field("Amt", "value", AMOUNT), Field("Rsn", "code", CODE)),
        ),
    )


def tax(path: str) -> tuple[Part, ...]:
    return (
        Field(f"{path}/RefNb", "tax_document", optional=True),
        ByCode(
            f"{path}/Rcrd",
            {"CBSSPLIT": "tax_cbs_cents", "IBSSPLIT": "tax_ibs_cents"},
            (Field("Tp", "code", matching("[A-Z]+")), Fixed("Ctgy", "INF"), Field("TaxAmt/TtlAmt", "value", AMOUNT)),
        ),
    )
