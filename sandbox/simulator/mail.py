"""What the simulator has to say to each participant, gathered into signed messages."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from cabine.pix import ids
from cabine.pix.time import Instant
from cabine.pix.transfers import URGENCY, Payment, Transfer
from cabine.sandbox.simulator.ledger import Entry
from cabine.sandbox.simulator.switches import Switches
from cabine.spi import envelope
from cabine.spi.messages import admi002, camt054, pacs002, pacs004, pacs008
from cabine.spi.messages.common import AnyType
from cabine.spi.signature import Signer

GENERIC_ERROR = "Erro no processamento do SPI"
# Given the MsgId and the time, a message's body.
Compose = Callable[[str, Instant], Struct]


def mailbox(ispb: str, *, secondary: bool) -> str:
    """The name of one participant's end of one channel. On the primary channel, it is the ISPB."""
    return f"{ispb}/secondary" if secondary else ispb


def owner_of(box: str) -> str:
    return box.partition("/")[0]


def _mailbox_for(ispb: str, transfer: Transfer) -> str:
    return mailbox(ispb, secondary=transfer.priority == "PAGAGD")


class Mail:
    def __init__(self, signer: Signer, switches: Switches, entropy: Callable[[int], bytes]) -> None:
        self.signer = signer
        self._switches = switches
        self._entropy = entropy
        # What may share a message, by mailbox, message type and priority.
        self._transactions: dict[tuple[str, str, str], list[Any]] = defaultdict(list)
        self._messages: list[tuple[str, AnyType, Compose]] = []

    def send(self, to: str, kind: AnyType, compose: Compose) -> None:
        """Queues a message for a mailbox. Given a bare ISPB, the message's type picks the channel."""
        self._messages.append((mailbox(to, secondary=kind.secondary), kind, compose))

    def forward(self, ispb: str, transfer: Transfer) -> None:
        """Passes a payment or return on to its receiver."""
        name = "pacs.008" if isinstance(transfer, Payment) else "pacs.004"
        self._transactions[_mailbox_for(ispb, transfer), name, transfer.priority].append(transfer)

    def status(self, ispb: str, entry: Entry, code: str | None = None) -> None:
        """Sends a pacs.002 with the entry's own state or, given a code, a rejection whatever that state is."""
        transfer = entry.transfer
        if code := code or entry.code:
            status = pacs002.Status(transfer.operation_id, transfer.end_to_end_id, "RJCT", [pacs002.Reason(code)])
        else:
            status = pacs002.Status(
                operation_id=transfer.operation_id,
                end_to_end_id=transfer.end_to_end_id,
                status="ACSC" if ispb == entry.payer else "ACCC",
                settled_at=entry.settled_at,
                accounting_date=entry.accounting_date,
            )
        self._transactions[_mailbox_for(ispb, transfer), "pacs.002", ""].append(status)

    def refuse(self, ispb: str, reference: str, reason: str, description: str) -> None:
        """Sends an admi.002."""
        refusal = partial(admi002.Refusal, reference=reference, reason=reason, description=description)
        self.send(ispb, admi002.TYPE, lambda _, now: refusal(refused_at=now))

    def entry(self, ispb: str, query_id: str, entry: Entry) -> None:
        """Sends a camt.054, in answer to a query."""
        transfer = entry.transfer
        paid = ispb == entry.payer
        fields = {name: value for name, value in asdict(transfer).items() if name in camt054.Entry.__struct_fields__}
        if isinstance(transfer, Payment):
            fields.update(source="PACS.008", subfamily="DMCT", urgency=URGENCY[transfer.priority])
        else:
            fields.update(source="PACS.004", subfamily="RRTN", urgency=transfer.priority, priority=None)
            fields["instruction_id"] = transfer.return_id
        found = camt054.Entry(
            query_id=query_id,
            owner_ispb=ispb,
            side="DBIT" if paid else "CRDT",
            status="BOOK" if entry.state == "settled" else "INFO",
            domain="PMNT",
            family="IRCT" if paid else "RRCT",
            accounting_date=entry.accounting_date,
            settled_at=entry.settled_at,
            code=entry.code,
            **fields,
        )
        self.send(ispb, camt054.TYPE, partial(camt054.Entries, transactions=[found]))

    def collect(self, now: Instant) -> Iterator[tuple[str, bytes]]:
        """Takes out all that waits: each signed message, with the mailbox that it goes to."""
        self._pack_transactions()
        waiting = self._messages
        self._messages = []
        for box, kind, compose in waiting:
            for _ in range(2 if self._switches.deliver_twice else 1):
                message_id = ids.mint_message_id(ids.SPI_ISPB, now, self._entropy(11))
                unsigned = envelope.write(
                    kind,
                    version=kind.versions[-1],
                    body=compose(message_id, now),
                    sender=ids.SPI_ISPB,
                    recipient=owner_of(box),
                    message_id=message_id,
                    at=now,
                )
                yield box, self.signer.sign(unsigned)

    def _pack_transactions(self) -> None:
        size = self._switches.transactions_per_message
        for (box, name, priority), items in self._transactions.items():
            for start in range(0, len(items), size):
                chunk = items[start : start + size]
                if name == "pacs.008":
                    self.send(box, pacs008.TYPE, partial(pacs008.Payments, priority=priority, transactions=chunk))
                elif name == "pacs.004":
                    self.send(box, pacs004.TYPE, partial(pacs004.Returns, transactions=chunk))
                else:
                    self.send(box, pacs002.TYPE, partial(pacs002.Statuses, transactions=chunk))
        self._transactions.clear()
