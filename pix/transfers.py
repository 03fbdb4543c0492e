"""What moves money: a payment, or a return of one. Field names are those of the `orders` contract."""

import re

from msgspec import Struct

from cabine.pix import documents, ids, keys
from cabine.pix.time import Instant


class Stored(Struct, array_like=True, omit_defaults=True, gc=False):
    """Kept in topics and tables by position and class name. Add fields at the end, with a default; rename no class."""


class Payment(Stored, tag=True):
    """One transaction of a pacs.008. In an order, what is left empty is filled in by intake."""

    amount_cents: int
    end_to_end_id: str = ""
    accepted_at: Instant = 0
    payer_ispb: str = ""
    payer_name: str = ""
    payer_document: str = ""
    payer_branch: str | None = None
    payer_account: str = ""
    payer_account_type: str = "CACC"
    receiver_ispb: str = ""
    receiver_document: str = ""
    receiver_branch: str | None = None
    receiver_account: str = ""
    receiver_account_type: str = "CACC"
    initiation_form: str = "MANU"
    pix_key: str | None = None
    description: str | None = None
    transaction_id: str | None = None
    priority: str = "PAGPRI"
    purpose: str = "IPAY"
    initiator_cnpj: str | None = None
    root_id: str | None = None
    cash_agent_type: str | None = None
    cash_facilitator_ispb: str | None = None
    purchase_cents: int | None = None
    cash_cents: int | None = None
    tax_document: str | None = None
    tax_cbs_cents: int | None = None
    tax_ibs_cents: int | None = None

    @property
    def operation_id(self) -> str:
        return self.end_to_end_id


class Return(Stored, tag=True):
    """One transaction of a pacs.004. Its payer is whoever gives the money back."""

    amount_cents: int
    end_to_end_id: str = ""
    return_id: str = ""
    payer_ispb: str = ""
    receiver_ispb: str = ""
    return_reason: str = "MD06"
    priority: str = "HIGH"
    description: str | None = None
    return_reason_text: str | None = None

    @property
    def operation_id(self) -> str:
        return self.return_id


type Transfer = Payment | Return


class Context(Stored):
    """Who asks for a transfer, and how. None of it goes to the SPI."""

    user: str | None = None
    groups: list[str] = []
    channel: str | None = None
    user_agent: str | None = None
    ip: str | None = None
    unregistered_device: bool = False
    exempt_from_night_limit: bool = False
    batch_id: str | None = None
    batch_size: int | None = None
    send_at: Instant | None = None


def operation_key(end_to_end_id: str, operation_id: str) -> str:
    """An operation's key. A return's starts with its payment's, so that both live on one partition."""
    return end_to_end_id if operation_id == end_to_end_id else f"{end_to_end_id}/{operation_id}"


def key_of(transfer: Transfer) -> str:
    return operation_key(transfer.end_to_end_id, transfer.operation_id)


def padded_branch(branch: str) -> str:
    """A branch as it is sent: with four digits. What is not a branch is left for validation to reject."""
    return branch.zfill(4) if branch.isdecimal() else branch


def _one_of(*codes: str) -> tuple[re.Pattern[str], str]:
    return re.compile("|".join(codes)), "one of " + ", ".join(codes)


def _text(length: int) -> tuple[re.Pattern[str], str]:
    return re.compile(rf"(?s).{{1,{length}}}"), f"1 to {length} characters"


_ISPB = ids.ISPB, "an ISPB: 8 digits or capital letters"
_DOCUMENT = documents.DOCUMENT, "a CPF (11 digits) or CNPJ (14 characters), without punctuation"
_BRANCH = re.compile(r"[0-9]{1,4}"), "1 to 4 digits, without the check digit"
_ACCOUNT = re.compile(r"[0-9A-Z]{1,20}"), "1 to 20 digits or capital letters, with the check digit and no punctuation"
_ACCOUNT_TYPE = _one_of("CACC", "SVGS", "TRAN", "SLRY", "OTHR")

BRANCH_FIELDS = ("payer_branch", "receiver_branch")
TEXT_LENGTHS = {"payer_name": 140, "description": 140, "return_reason_text": 105}

# The shape of each text field, and how to say it. Orders and the SPI's messages are both held to these.
SHAPES: dict[str, tuple[re.Pattern[str], str]] = {
    "end_to_end_id": (ids.END_TO_END_ID, "an EndToEndId: E, an ISPB, yyyyMMddHHmm and 11 letters or digits"),
    "return_id": (ids.RETURN_ID, "a RtrId"),
    "root_id": (ids.OPERATION_ID, "an EndToEndId or RtrId"),
    "payer_ispb": _ISPB,
    "payer_document": _DOCUMENT,
    "payer_branch": _BRANCH,
    "payer_account": _ACCOUNT,
    "payer_account_type": _ACCOUNT_TYPE,
    "receiver_ispb": _ISPB,
    "receiver_document": _DOCUMENT,
    "receiver_branch": _BRANCH,
    "receiver_account": _ACCOUNT,
    "receiver_account_type": _ACCOUNT_TYPE,
    "initiation_form": _one_of("MANU", "DICT", "QRES", "QRDN", "APDN", "APES", "INIC", "AUTO"),
    "pix_key": _text(keys.MAX_LENGTH),
    "transaction_id": (re.compile(r"[a-zA-Z0-9]{1,35}"), "1 to 35 letters or digits"),
    "purpose": _one_of("IPAY", "OTHR", "GSCB", "REFU", "IPRT"),
    "initiator_cnpj": (documents.CNPJ, "a CNPJ (14 characters), without punctuation"),
    "cash_agent_type": _one_of("AGFSS", "AGTEC", "AGTOT"),
    "cash_facilitator_ispb": _ISPB,
    "tax_document": (re.compile(r"[a-zA-Z0-9]{1,50}"), "1 to 50 letters or digits"),
    "return_reason": _one_of("MD06", "SL02", "BE08", "FR01"),
    **{name: _text(length) for name, length in TEXT_LENGTHS.items()},
}

# Each service level of a payment, and the InstrPrty that goes with it. A return has only the latter.
URGENCY = {"PAGPRI": "HIGH", "PAGFRD": "NORM", "PAGAGD": "NORM"}
