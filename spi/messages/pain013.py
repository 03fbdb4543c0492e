"""pain.013: the receiver's participant schedules one charge of a recurrence."""

from msgspec import Struct

from cabine.pix.time import Instant
from cabine.spi.layout import AMOUNT, DATE, INSTANT, Derived, Field, Fixed, Layout, Many
from cabine.spi.messages.automatic import ACCOUNT, RECURRENCE_ID, debtor, one_of
from cabine.spi.messages.common import GROUP_HEADER, MEMBER, PERSON, Grouped, MessageType


class TaxLine(Struct):
    tax: str
    category: str
    amount_cents: int


class Charge(Struct, kw_only=True):
    recurrence_id: str
    transaction_id: str
    end_to_end_id: str = ""
    amount_cents: int
    execute_at: Instant | None = None
    due_date: str
    attempt: str = "AGND"
    payer_document: str
    payer_ispb: str
    debtor_name: str | None = None
    debtor_document: str | None = None
    receiver_ispb: str
    receiver_document: str
    receiver_account: str
    receiver_branch: str | None = None
    receiver_account_type: str = "CACC"
    tax_document: str | None = None
    taxes: list[TaxLine] = []
    description: str | None = None


class Charges(Grouped):
    transactions: list[Charge]


_TAX = Layout(
    TaxLine,
    Field("Tp", "tax", one_of("CBSSPLIT IBSSPLIT")),
    Field("Ctgy", "category", one_of("COR INF")),
    Field("TaxAmt/TtlAmt", "amount_cents", AMOUNT),
)
_CHARGE = Layout(
    Charge,
    Field("PmtInfId", "transaction_id"),
    Fixed("PmtMtd", "TRF"),
    Field("ReqdExctnDt/DtTm", "execute_at", INSTANT, optional=True),
    Field("XpryDt/Dt", "due_date", DATE),
    Field(f"Dbtr/{PERSON}", "payer_document"),
    Field(f"DbtrAgt/{MEMBER}", "payer_ispb"),
    *debtor(""),
    Field("CdtTrfTx/PmtId/EndToEndId", "end_to_end_id"),
    Fixed("CdtTrfTx/PmtTpInf/InstrPrty", "NORM"),
    Fixed("CdtTrfTx/PmtTpInf/SvcLvl/Prtry", "PAGAGD"),
    Fixed("CdtTrfTx/PmtTpInf/LclInstrm/Prtry", "AUTO"),
    Field("CdtTrfTx/Amt/InstdAmt", "amount_cents", AMOUNT),
    Fixed("CdtTrfTx/ChrgBr", "SLEV"),
    Field("CdtTrfTx/MndtRltdInf/MndtId", "recurrence_id", RECURRENCE_ID),
    Field(f"CdtTrfTx/CdtrAgt/{MEMBER}", "receiver_ispb"),
    Field(f"CdtTrfTx/Cdtr/{PERSON}", "receiver_document"),
    Field("CdtTrfTx/CdtrAcct/Id/Othr/Id", "receiver_account", ACCOUNT),
    Field("CdtTrfTx/CdtrAcct/Id/Othr/Issr", "receiver_branch", optional=True),
    Field("CdtTrfTx/CdtrAcct/Tp/Cd", "receiver_account_type", one_of("CACC SVGS TRAN")),
    Field("CdtTrfTx/Purp/Prtry", "attempt", one_of("AGND NTAG RIFL")),
    Field("CdtTrfTx/Tax/RefNb", "tax_document", optional=True),
    Many("CdtTrfTx/Tax/Rcrd", "taxes", _TAX, optional=True),
    Field("CdtTrfTx/RmtInf/Ustrd", "description", optional=True),
)

TYPE = MessageType(
    name="pain.013",
    root="CdtrPmtActvtnReq",
    versions=("2.2",),
    layout=Layout(
        Charges,
        *GROUP_HEADER,
        Derived("GrpHdr/NbOfTxs", lambda values: str(len(values["transactions"]))),
        Fixed("GrpHdr/InitgPty/Id/OrgId/Othr/Id", "0" * 14),
        Many("PmtInf", "transactions", _CHARGE),
    ),
    secondary=True,
)
