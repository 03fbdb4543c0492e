"""camt.054: entries in the Conta PI, in answer to a camt.060."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from cabine.pix.time import Instant
from cabine.pix.transfers import Payment, Return, Transfer
from cabine.spi.layout import AMOUNT, DATE, INSTANT, Field, Fixed, Layout, Many, matching, text
from cabine.spi.messages.common import (
    CODE,
    GROUP_HEADER,
    ISPB,
    MEMBER,
    OPERATION_ID,
    PERSON,
    SERVICE_LEVEL,
    URGENCY,
    Grouped,
    MessageType,
    account,
    remittance,
    tax,
)


class Entry(Struct):
    query_id: str
    owner_ispb: str
    amount_cents: int
    side: str
    status: str
    domain: str
    family: str
    subfamily: str
    source: str
    end_to_end_id: str
    accounting_date: str | None = None
    settled_at: Instant | None = None
    code: str | None = None
    instruction_id: str | None = None
    str_control_number: str | None = None
    counterparty_type: str | None = None
    counterparty_ispb: str | None = None
    urgency: str | None = None
    # The rest have the names of a transfer's fields.
    transaction_id: str | None = None
    priority: str | None = None
    initiator_cnpj: str | None = None
    payer_name: str | None = None
    payer_document: str | None = None
    payer_account: str | None = None
    payer_branch: str | None = None
    payer_account_type: str | None = None
    payer_ispb: str | None = None
    receiver_document: str | None = None
    receiver_account: str | None = None
    receiver_branch: str | None = None
    receiver_account_type: str | None = None
    receiver_ispb: str | None = None
    pix_key: str | None = None
    initiation_form: str | None = None
    purpose: str | None = None
    description: str | None = None
    cash_agent_type: str | None = None
    cash_facilitator_ispb: str | None = None
    purchase_cents: int | None = None
    cash_cents: int | None = None
    accepted_at: Instant | None = None
    tax_document: str | None = None
    tax_cbs_cents: int | None = None
    tax_ibs_cents: int | None = None
    return_reason: str | None = None
    return_reason_text: str | None = None

    @property
    def transfer(self) -> Transfer | None:
        """The payment or return that the entry is about. Others, such as an LPI deposit, concern no customer."""
        source = self.source.upper()
        if source == "PACS.008":
            return self._as(Payment, root_id=self.instruction_id)
        if source == "PACS.004" and self.instruction_id:
            return self._as(Return, return_id=self.instruction_id, priority=self.urgency)
        return None

    def _as[T: (Payment, Return)](self, kind: type[T], **more: Any) -> T:
        values = asdict(self) | more
        return kind(**{name: values[name] for name in kind.__struct_fields__ if values[name] is not None})


class Entries(Grouped):
    transactions: list[Entry]


_TX = "Ntry/NtryDtls/TxDtls"

_ENTRY = Layout(
    Entry,
    Field("Id", "query_id", text(32)),
    Field("Acct/Id/Othr/Id", "owner_ispb", ISPB),
    Field("Ntry/Amt", "amount_cents", AMOUNT),
    Field("Ntry/CdtDbtInd", "side", matching("CRDT|DBIT")),
    Field("Ntry/Sts/Cd", "status", CODE),
    Field("Ntry/BookgDt/Dt", "accounting_date", DATE, optional=True),
    Field("Ntry/ValDt/DtTm", "settled_at", INSTANT, optional=True),
    Field("Ntry/BkTxCd/Domn/Cd", "domain", CODE),
    Field("Ntry/BkTxCd/Domn/Fmly/Cd", "family", CODE),
    Field("Ntry/BkTxCd/Domn/Fmly/SubFmlyCd", "subfamily", CODE),
    Field("Ntry/AddtlInfInd/MsgNmId", "source", text(35)),
    Field(f"{_TX}/Refs/InstrId", "instruction_id", OPERATION_ID, optional=True),
    Field(f"{_TX}/Refs/EndToEndId", "end_to_end_id", matching("[EL][a-zA-Z0-9]{31}")),
    Field(f"{_TX}/Refs/TxId", "transaction_id", text(35), optional=True),
    Field(f"{_TX}/Refs/ClrSysRef", "str_control_number", text(20), optional=True),
    Fixed(f"{_TX}/Refs/Prtry/Tp", "ServiceLevel"),
    Field(f"{_TX}/Refs/Prtry/Ref", "priority", SERVICE_LEVEL, optional=True),
    Field(f"{_TX}/RltdPties/InitgPty/Pty/Id/OrgId/Othr/Id", "initiator_cnpj", optional=True),
    Field(f"{_TX}/RltdPties/Dbtr/Pty/Nm", "payer_name", optional=True),
    Field(f"{_TX}/RltdPties/Dbtr/Pty/{PERSON}", "payer_document", optional=True),
    *account(f"{_TX}/RltdPties/DbtrAcct", "payer", optional=True),
    Field(f"{_TX}/RltdPties/Cdtr/Pty/{PERSON}", "receiver_document", optional=True),
    *account(f"{_TX}/RltdPties/CdtrAcct", "receiver", optional=True),
    Field(f"{_TX}/RltdPties/CdtrAcct/Prxy/Id", "pix_key", optional=True),
    Field(f"{_TX}/RltdAgts/DbtrAgt/{MEMBER}", "payer_ispb", optional=True),
    Field(f"{_TX}/RltdAgts/CdtrAgt/{MEMBER}", "receiver_ispb", optional=True),
    Field(f"{_TX}/RltdAgts/Prtry/Tp", "counterparty_type", text(35), optional=True),
    Field(f"{_TX}/RltdAgts/Prtry/Agt/{MEMBER}", "counterparty_ispb", ISPB, optional=True),
    Field(f"{_TX}/LclInstrm/Prtry", "initiation_form", optional=True),
    Field(f"{_TX}/Purp/Cd", "purpose", optional=True),
    *remittance(f"{_TX}/RmtInf"),
    Field(f"{_TX}/RltdDts/AccptncDtTm", "accepted_at", INSTANT, optional=True),
    *tax(f"{_TX}/Tax"),
    Field(f"{_TX}/RtrInf/Rsn/Cd", "return_reason", optional=True),
    Field(f"{_TX}/RtrInf/AddtlInf", "return_reason_text", optional=True),
    Field(f"{_TX}/AddtlTxInf", "urgency", URGENCY, optional=True),
    Field("Ntry/AddtlNtryInf", "code", text(4), optional=True),
)

TYPE = MessageType(
    name="camt.054",
    root="BkToCstmrDbtCdtNtfctn",
    versions=("1.16",),
    layout=Layout(Entries, *GROUP_HEADER, Many("Ntfctn", "transactions", _ENTRY)),
)
