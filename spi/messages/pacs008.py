"""pacs.008: payments."""

from cabine.pix.transfers import URGENCY, Payment
from cabine.spi.layout import AMOUNT, INSTANT, Derived, Field, Fixed, Layout, Many
from cabine.spi.messages.common import (
    GROUP_HEADER,
    MEMBER,
    PERSON,
    SERVICE_LEVEL,
    Grouped,
    MessageType,
    account,
    remittance,
    tax,
)


class Payments(Grouped):
    priority: str
    transactions: list[Payment]


_PAYMENT = Layout(
    Payment,
    Field("PmtId/InstrId", "root_id", optional=True),
    Field("PmtId/EndToEndId", "end_to_end_id"),
    Field("PmtId/TxId", "transaction_id", optional=True),
    Field("IntrBkSttlmAmt", "amount_cents", AMOUNT),
    Field("AccptncDtTm", "accepted_at", INSTANT),
    Fixed("ChrgBr", "SLEV"),
    Field("MndtRltdInf/Tp/LclInstrm/Prtry", "initiation_form"),
    Field("InitgPty/Id/OrgId/Othr/Id", "initiator_cnpj", optional=True),
    Field("Dbtr/Nm", "payer_name"),
    Field(f"Dbtr/{PERSON}", "payer_document"),
    *account("DbtrAcct", "payer"),
    Field(f"DbtrAgt/{MEMBER}", "payer_ispb"),
    Field(f"CdtrAgt/{MEMBER}", "receiver_ispb"),
    Field(f"Cdtr/{PERSON}", "receiver_document"),
    *account("CdtrAcct", "receiver"),
    Field("CdtrAcct/Prxy/Id", "pix_key", optional=True),
    Field("Purp/Cd", "purpose"),
    *tax("Tax"),
    *remittance("RmtInf"),
)

TYPE = MessageType(
    name="pacs.008",
    root="FIToFICstmrCdtTrf",
    versions=("1.15", "1.16"),
    layout=Layout(
        Payments,
        *GROUP_HEADER,
        Derived("GrpHdr/NbOfTxs", lambda values: str(len(values["transactions"]))),
        Fixed("GrpHdr/SttlmInf/SttlmMtd", "CLRG"),
        Derived("GrpHdr/PmtTpInf/InstrPrty", lambda values: URGENCY[values["priority"]]),
        Field("GrpHdr/PmtTpInf/SvcLvl/Prtry", "priority", SERVICE_LEVEL),
        Many("CdtTrfTxInf", "transactions", _PAYMENT, inherited=("priority",)),
    ),
    since={"root_id": "1.16"},
)
