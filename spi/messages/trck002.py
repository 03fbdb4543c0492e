"""trck.002: reports Pix that were settled outside the SPI. It moves no money."""

from msgspec import Struct

from cabine.pix.time import Instant
from cabine.spi.layout import AMOUNT, INSTANT, Derived, Field, Fixed, Layout, Many
from cabine.spi.messages.common import GROUP_HEADER, MEMBER, PERSON, Grouped, MessageType, account


class BookTransfer(Struct, kw_only=True):
    end_to_end_id: str = ""
    return_id: str | None = None
    amount_cents: int
    settled_at: Instant
    initiation_form: str = "MANU"
    payer_ispb: str
    payer_document: str
    payer_branch: str | None = None
    payer_account: str
    payer_account_type: str = "CACC"
    receiver_ispb: str
    receiver_document: str
    receiver_branch: str | None = None
    receiver_account: str
    receiver_account_type: str = "CACC"
    pix_key: str | None = None


class BookTransfers(Grouped):
    transactions: list[BookTransfer]


_TRANSFER = Layout(
    BookTransfer,
    Field("PmtId/InstrId", "return_id", optional=True),
    Field("PmtId/EndToEndId", "end_to_end_id"),
    Field("PmtTpInf/LclInstrm/Prtry", "initiation_form"),
    Derived("PmtScnro/Prtry", lambda values: "BOK1" if values["payer_ispb"] == values["receiver_ispb"] else "BOK2"),
    Field("IntrBkSttlmAmt", "amount_cents", AMOUNT),
    Field("ReqdExctnDt/DtTm", "settled_at", INSTANT),
    Field(f"Dbtr/Pty/{PERSON}", "payer_document"),
    *account("DbtrAcct", "payer"),
    Field(f"DbtrAgt/{MEMBER}", "payer_ispb"),
    Field(f"CdtrAgt/{MEMBER}", "receiver_ispb"),
    Field(f"Cdtr/Pty/{PERSON}", "receiver_document"),
    *account("CdtrAcct", "receiver"),
    Field("CdtrAcct/Prxy/Id", "pix_key", optional=True),
)

TYPE = MessageType(
    name="trck.002",
    root="PmtStsTrckrRpt",
    versions=("1.1",),
    layout=Layout(
        BookTransfers,
        *GROUP_HEADER,
        Fixed("TrckrStsAndTx/TxSts/Sts", "ACCC"),
        Many("TrckrStsAndTx/Tx", "transactions", _TRANSFER),
    ),
    secondary=True,
)
