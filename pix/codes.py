"""The SPI's reject codes, and the record of why an operation was rejected."""

from typing import Literal

from cabine.pix.transfers import Stored

RAISED_BY_SPI = {
    "AB03": "Settlement timed out",
    "AB11": "The payer's participant took too long to send it",
    "AG12": "Payer and receiver have the same settler, so it is a book transfer",
    "AG13": "A return cannot be returned",
    "AGNT": "The sender does not settle for the payer's participant",
    "AM01": "The amount is zero",
    "AM04": "The Conta PI is short of funds",
    "AM12": "The parts of a Pix Saque or Troco do not add up to its amount",
    "AM18": "Wrong number of transactions",
    "AM23": "The taxes exceed the amount",
    "BE05": "The payment initiator is not registered",
    "CH16": "The content breaks a business rule",
    "DS02": "Stopped by the sender's own block or minimum balance",
    "DS0G": "The signer may not debit that Conta PI",
    "DS27": "The participant is not registered, or not yet active",
    "DT02": "Invalid date or time",
    "DT05": "The deadline for returns has passed",
    "ED05": "Error in processing",
    "FF07": "The purpose and the cash details disagree",
    "FF08": "Malformed or out-of-date operation id",
    "MD01": "Unknown Pix Saque facilitator",
    "RC09": "Invalid ISPB for the payer's participant",
    "RC10": "Invalid ISPB for the receiver's participant",
    "RR06": "Tax details are not allowed here",
}

RAISED_BY_RECEIVER = {
    "AB09": "Error at the receiver's participant",
    "AC03": "Unknown or invalid branch or account",
    "AC06": "The account is blocked",
    "AC07": "The account is closed",
    "AC14": "Wrong account type",
    "AG01": "The account is tied to illegal betting",
    "AG03": "The account does not take this kind of transaction",
    "AM02": "Above the limit for the account type",
    "AM09": "The returns would exceed the payment",
    "BE01": "The CPF or CNPJ is not the account holder's",
    "BE15": "Invalid TxId",
    "BE17": "The QR code was refused",
    "CH11": "Wrong CPF or CNPJ for the receiver",
    "CN01": "The recurring instalment was cancelled",
    "DS04": "The order was refused",
    "DU03": "The charge was already paid by other means",
    "DUPL": "This TxId was already paid to this receiver",
    "FRAD": "Suspected fraud",
    "INDT": "It does not match the QR code or the scheduled charge",
    "RR04": "The payer is under UN sanctions",
    "SL02": "The payment is not a Pix Saque or Troco",
    "UPAY": "There is no active recurrence",
}

MEANINGS = RAISED_BY_SPI | RAISED_BY_RECEIVER

# The SPI may give these to a resent copy of an operation whose first copy settled.
_ABOUT_A_COPY = frozenset({"AB11", "DT02", "FF08", "ED05", "CH16", "DS0G"})

type Rejecter = Literal["cabine", "core", "spi", "receiver", "operators", "antifraud"]


class Rejection(Stored):
    """Who rejected an operation, and why: Cabine's word for the cause, the SPI's code, and a sentence."""

    by: Rejecter
    cause: str
    code: str | None = None
    detail: str | None = None
    field: str | None = None


def needs_confirming(code: str | None) -> bool:
    """Whether a RJCT with this code may not be the operation's outcome, so that the SPI must be asked."""
    return code in _ABOUT_A_COPY or code not in MEANINGS


def reported(code: str | None, detail: str | None) -> Rejection:
    """A rejection that the SPI told us of, whether it or the receiver's participant raised it."""
    return Rejection(by="receiver" if code in RAISED_BY_RECEIVER else "spi", cause="refused", code=code, detail=detail)


def invalid(field: str, reason: str, code: str = "CH16") -> Rejection:
    """Our own refusal of an order, under the code that the SPI would have given it."""
    return Rejection(by="cabine", cause="invalid_order", code=code, detail=f"{field} {reason}", field=field)
