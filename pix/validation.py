"""What makes an order sendable: the shapes of its fields, and the conditions between them that no XSD holds.

Each check yields its faults, and the first one rejects the order. No fault quotes a value: it may be personal data.
The checks named `*_faults` are those that pix/instruction_validation.py shares.
"""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from cabine.pix import documents, ids, keys, money, text
from cabine.pix.codes import Rejection, invalid
from cabine.pix.policy import CLOCK_SKEW_MS, Policy
from cabine.pix.time import Instant
from cabine.pix.transfers import (
    BRANCH_FIELDS,
    SHAPES,
    TEXT_LENGTHS,
    URGENCY,
    Context,
    Payment,
    Return,
    Transfer,
    padded_branch,
)


class _Form(NamedTuple):
    """What an initiation form asks of a payment."""

    has_key: bool
    transaction_id_lengths: range  # A length of 0 stands for none.


_NO_TRANSACTION_ID = range(1)
_FORMS = {
    "MANU": _Form(has_key=False, transaction_id_lengths=_NO_TRANSACTION_ID),
    "DICT": _Form(has_key=True, transaction_id_lengths=_NO_TRANSACTION_ID),
    "QRES": _Form(has_key=True, transaction_id_lengths=range(26)),
    "APES": _Form(has_key=True, transaction_id_lengths=range(26)),
    "QRDN": _Form(has_key=True, transaction_id_lengths=range(26, 36)),
    "APDN": _Form(has_key=True, transaction_id_lengths=range(26, 36)),
    "INIC": _Form(has_key=True, transaction_id_lengths=range(1, 26)),
    "AUTO": _Form(has_key=False, transaction_id_lengths=range(26, 36)),
}
_CASH_FIELDS = ("cash_agent_type", "cash_facilitator_ispb", "cash_cents", "purchase_cents")
_CASH_FIELDS_BY_PURPOSE = {"OTHR": _CASH_FIELDS[:3], "GSCB": _CASH_FIELDS}
_DOCUMENT_FIELDS = ("payer_document", "receiver_document", "initiator_cnpj")
_TAX_FIELDS = ("tax_document", "tax_cbs_cents", "tax_ibs_cents")
MAX_BATCH = 1000
# The SPI's code for a malformed field, where it is not CH16.
_CODES = {"end_to_end_id": "FF08", "payer_ispb": "RC09", "receiver_ispb": "RC10"}
_FROM_THE_PAYMENT = ("payer_ispb", "receiver_ispb")
_NATIONAL_TREASURY_CNPJ_ROOT = "00394460"


def completed(transfer: Transfer, minted_id: str, issued_at: Instant, policy: Policy) -> Transfer:
    """An order's transfer with its blanks filled in, its branches padded and its text fitted to the SPI's characters.

    An order is remembered by its body from before this, so a change here never makes a repeat look like another order.
    """
    changes: dict[str, Any] = {
        name: text.fit(value, length) or ("" if name == "payer_name" else None)
        for name, length in TEXT_LENGTHS.items()
        if (value := getattr(transfer, name, None))
    }
    if isinstance(transfer, Return):
        return replace(transfer, return_id=minted_id, **changes)
    for name in BRANCH_FIELDS:
        if branch := getattr(transfer, name):
            changes[name] = padded_branch(branch)
    return replace(
        transfer,
        end_to_end_id=transfer.end_to_end_id or minted_id,
        accepted_at=transfer.accepted_at or issued_at,
        payer_ispb=transfer.payer_ispb or policy.ispb,
        **changes,
    )


def first_fault(transfer: Transfer, now: Instant, policy: Policy, send_at: Instant | None = None) -> Rejection | None:
    """Why a completed order cannot be sent, or None if it can."""
    if isinstance(transfer, Return):
        return next(chain(_return(transfer), _shapes(transfer, skip=_FROM_THE_PAYMENT)), None)
    checks = (
        _shapes(transfer),
        _parties(transfer, policy),
        _dates(transfer, now, send_at=max(now, send_at or 0)),
        _initiation(transfer),
        _purpose(transfer),
        _cash(transfer),
        _tax(transfer),
    )
    return next(chain(*checks), None)


def context_fault(transfer: Transfer, context: Context) -> Rejection | None:
    """What is wrong with an order's batch or date, if anything."""
    has_only_one = (context.batch_id is None) != (context.batch_size is None)
    if has_only_one or not 1 <= (context.batch_size or 1) <= MAX_BATCH:
        return invalid("batch_size", f"goes with batch_id, and must be 1 to {MAX_BATCH}")
    if context.batch_size == 0 or len(context.batch_id or "") > 128:
        return invalid("batch_id", "must have at most 128 characters, and at least one order")
    if context.send_at is not None and transfer.priority != "PAGAGD":
        return invalid("send_at", "is only for priority PAGAGD")
    return None


def shape_fault(transfer: Transfer) -> Rejection | None:
    """Why an imported transfer cannot be stored and shown. Another cabine has sent it, so nothing else is checked."""
    return next(_shapes(transfer, skip=("payer_name",)), None)


def amount_faults(amount_cents: int) -> Iterator[Rejection]:
    if amount_cents <= 0:
        yield invalid("amount_cents", "must be more than zero", "AM01")


def document_faults(by_field: Mapping[str, str | None]) -> Iterator[Rejection]:
    for name, document in by_field.items():
        if document and not documents.checks_out(document):
            yield invalid(name, "has wrong check digits" if document.strip("0") else "is all zeros")


def salary_account_faults(receiver_account_type: str, *, payer_document: str) -> Iterator[Rejection]:
    if receiver_account_type == "SLRY" and not _is_national_treasury(payer_document):
        yield invalid("receiver_account_type", "may be SLRY only when the National Treasury pays")


def key_faults(pix_key: str | None, *, initiation_form: str) -> Iterator[Rejection]:
    has_key = _FORMS[initiation_form].has_key
    if has_key != (pix_key is not None):
        yield invalid("pix_key", f"is {'required' if has_key else 'not allowed'} with {initiation_form}")
    # A key is an address, so unlike a name it cannot be respelled.
    if pix_key and not keys.is_valid(pix_key):
        yield invalid("pix_key", "must be a CPF, CNPJ, phone with + and country, e-mail or random key, as DICT has it")


def transaction_id_faults(transaction_id: str | None, *, initiation_form: str) -> Iterator[Rejection]:
    lengths = _FORMS[initiation_form].transaction_id_lengths
    if len(transaction_id or "") not in lengths:
        reason = f"must have {lengths[0]} to {lengths[-1]} characters" if lengths[-1] else "is not allowed"
        yield invalid("transaction_id", f"{reason} with {initiation_form}")


def _shapes(transfer: Transfer, skip: tuple[str, ...] = ()) -> Iterator[Rejection]:
    yield from amount_faults(transfer.amount_cents)
    for name, value in asdict(transfer).items():
        if value is None or name in skip:
            continue
        if shape := SHAPES.get(name):
            pattern, in_words = shape
            if not pattern.fullmatch(value):
                yield invalid(name, f"must be {in_words}" if value else "is required", _CODES.get(name, "CH16"))
        elif name.endswith("_cents") and not 0 <= value <= money.MAX_CENTS:
            yield invalid(name, "must not be negative, nor have more than 18 digits")


def _return(transfer: Return) -> Iterator[Rejection]:
    if ids.RETURN_ID.fullmatch(transfer.end_to_end_id):
        yield invalid("end_to_end_id", "names a return, which cannot be returned", "AG13")
    if transfer.priority not in URGENCY.values():
        yield invalid("priority", "must be HIGH or NORM for a return")


def _parties(payment: Payment, policy: Policy) -> Iterator[Rejection]:
    if payment.payer_ispb not in policy.participants:
        yield invalid("payer_ispb", "is not this lane, nor one of its indirect participants", "AGNT")
    if payment.receiver_ispb in policy.participants:
        yield invalid("receiver_ispb", "is in this lane: settle it in the core, as a book transfer", "AG12")
    yield from document_faults({name: getattr(payment, name) for name in _DOCUMENT_FIELDS})
    yield from salary_account_faults(payment.receiver_account_type, payer_document=payment.payer_document)


def _is_national_treasury(document: str) -> bool:
    return len(document) == documents.CNPJ_LENGTH and document.startswith(_NATIONAL_TREASURY_CNPJ_ROOT)


def _dates(payment: Payment, now: Instant, send_at: Instant) -> Iterator[Rejection]:
    if not 0 < payment.accepted_at <= now + CLOCK_SKEW_MS:
        yield invalid("accepted_at", "must be in the past, in milliseconds since 1970", "DT02")
    # All of the 24 hours are needed: an id stamped 15:00 UTC must serve for its whole day in Brasília.
    minted_at = ids.time_of(payment.end_to_end_id)
    if minted_at is None or not minted_at - ids.ID_LIFETIME_MS <= send_at < minted_at + ids.ID_LIFETIME_MS:
        yield invalid("end_to_end_id", "must carry a UTC time within 12 hours of when it is sent", "FF08")
    if payment.root_id and ids.time_of(payment.root_id) is None:
        yield invalid("root_id", "carries an impossible date")


def _initiation(payment: Payment) -> Iterator[Rejection]:
    yield from key_faults(payment.pix_key, initiation_form=payment.initiation_form)
    yield from transaction_id_faults(payment.transaction_id, initiation_form=payment.initiation_form)
    if payment.initiation_form == "INIC" and payment.initiator_cnpj is None:
        yield invalid("initiator_cnpj", "is required with INIC")


def _purpose(payment: Payment) -> Iterator[Rejection]:
    if payment.priority not in URGENCY:
        yield invalid("priority", "must be one of " + ", ".join(URGENCY))
    if payment.initiation_form == "AUTO" and payment.purpose != "IPAY":
        yield invalid("purpose", "must be IPAY with AUTO")
    if payment.purpose in ("REFU", "IPRT"):
        if payment.priority != "PAGPRI":
            yield invalid("priority", f"must be PAGPRI with {payment.purpose}")
        if payment.initiation_form != "MANU":
            yield invalid("initiation_form", f"must be MANU with {payment.purpose}")
    if payment.purpose == "IPRT" and payment.root_id is None:
        yield invalid("root_id", "is required with IPRT")


def _cash(payment: Payment) -> Iterator[Rejection]:
    required = _CASH_FIELDS_BY_PURPOSE.get(payment.purpose, ())
    for name in _CASH_FIELDS:
        if (name in required) != (getattr(payment, name) is not None):
            reason = "is required" if name in required else "is not allowed"
            yield invalid(name, f"{reason} with purpose {payment.purpose}", "FF07")
    if required and (payment.cash_cents or 0) + (payment.purchase_cents or 0) != payment.amount_cents:
        yield invalid("cash_cents", "and purchase_cents must add up to amount_cents", "AM12")


def _tax(payment: Payment) -> Iterator[Rejection]:
    missing = [name for name in _TAX_FIELDS if getattr(payment, name) is None]
    if 0 < len(missing) < len(_TAX_FIELDS):
        yield invalid(missing[0], "is required with the other tax fields")
    if (payment.tax_cbs_cents or 0) + (payment.tax_ibs_cents or 0) > payment.amount_cents:
        yield invalid("tax_cbs_cents", "and tax_ibs_cents must not exceed amount_cents", "AM23")
