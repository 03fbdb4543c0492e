"""The SPI's side of the messages that move no money: it passes Pix Automático on, and keeps the register."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from cabine.sandbox.simulator.mail import Mail
from cabine.spi.messages import camt025, reda014, reda016, reda022, reda031, trck002
from cabine.spi.messages.common import AnyType

# The fields that may name the recipient. It is the first that is not the sender.
_RECIPIENTS = {
    "pain.009": ("payer_ispb",),
    "pain.011": ("payer_ispb", "receiver_ispb"),
    "pain.012": ("payer_ispb", "receiver_ispb"),
    "pain.013": ("payer_ispb",),
    "pain.014": ("receiver_ispb",),
    "camt.029": ("recipient_ispb",),
    "camt.055": ("recipient_ispb",),
}


class Relay:
    def __init__(self, mail: Mail, settlers: dict[str, str]) -> None:
        self._mail = mail
        self._settlers = settlers

    def handle(self, ispb: str, kind: AnyType, body: Any) -> bool:
        """Acts on a message, if it is one of these. Returns whether it was."""
        match body:
            case trck002.BookTransfers():
                receipts = [self._receipt(ispb, body.message_id, each) for each in body.transactions]
                self._mail.send(ispb, camt025.TYPE, partial(camt025.Receipts, transactions=receipts))
            case reda014.Registration():
                indirect = body.cnpj[:8]
                taken = self._settlers.setdefault(indirect, ispb) != ispb
                self._answer(ispb, body.message_id, status="QUED" if taken else "COMP", party=indirect)
            case reda031.Removal() if self._settlers.get(body.ispb) == ispb:
                del self._settlers[body.ispb]
                self._answer(ispb, body.message_id, status="COMP", party=body.ispb)
            case reda022.Contacts():
                self._answer(ispb, body.message_id, status="COMP", party=ispb)
            case _ if kind.name in _RECIPIENTS:
                for item in getattr(body, "transactions", [body]):
                    self._pass_on(kind, body, item)
            case _:
                return False
        return True

    def _receipt(self, ispb: str, report_id: str, transfer: trck002.BookTransfer) -> camt025.Receipt:
        ours = {self._settlers.get(transfer.payer_ispb), self._settlers.get(transfer.receiver_ispb)} == {ispb}
        return camt025.Receipt(
            report_id=report_id,
            operation_id=transfer.return_id or transfer.end_to_end_id,
            status="ACPT" if ours else "RJCT",
            reason=None if ours else "AGNT",
        )

    def _answer(self, ispb: str, request_id: str, status: str, party: str) -> None:
        answer = partial(reda016.PartyStatus, request_id=request_id, status=status, ispb=party, settler_ispb=ispb)
        self._mail.send(ispb, reda016.TYPE, answer)

    def _pass_on(self, kind: AnyType, body: Any, item: Any) -> None:
        """Sends one item to its recipient. One for a bank that the simulator plays goes nowhere, unanswered."""
        named = (getattr(item, field) for field in _RECIPIENTS[kind.name])
        recipient = next((each for each in named if each != getattr(item, "sender_ispb", None)), "")
        if settler := self._settlers.get(recipient):
            alone = body if item is body else replace(body, transactions=[item])
            self._mail.send(settler, kind, lambda name, now: replace(alone, message_id=name, created_at=now))
