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

# Given the MsgId and the time, a message's body.
Compose = Callable[[str, Instant], Struct]


def line(ispb: str, secondary: bool) -> str:
    """One participant's end of one channel."""
    return f"{ispb}/secondary" if secondary else ispb


def _line_of(ispb: str, transfer: Transfer) -> str:
    return line(ispb, transfer.priority == "PAGAGD")


class Mail:
    def __init__(self, signer: Signer, switches: Switches, entropy: Callable[[int], bytes]) -> None:
        self.signer, self._switches, self._entropy = signer, switches, entropy
        self._transactions: dict[tuple[str, str, str], list[Any]] = defaultdict(list)
        self._whole: list[tuple[str, AnyType, Compose]] = []

    def send(self, ispb: str, kind: AnyType, compose: Compose) -> None:
        self._whole.append((line(ispb, True) if kind.secondary else ispb, kind, compose))

    def forward(self, ispb: str, transfer: Transfer) -> None:
        name = "pacs.008" if isinstance(transfer, Payment) else "pacs.004"
        self._transactions[_line_of(ispb, transfer), name, transfer.priority].append(transfer)

    def status(self, ispb: str, entry: Entry, code: str | None = None) -> None:
        """The entry's own state or, given a code, a rejection whatever that state is."""
        names = entry.transfer.operation_id, entry.transfer.end_to_end_id
        if code := code or entry.code:
            status = pacs002.Status(*names, "RJCT", [pacs002.Reason(code)])
        else:
            word = "ACSC" if ispb == entry.payer else "ACCC"
            status = pacs002.Status(*names, word, [], entry.settled_at, entry.accounting_date)
        self._transactions[_line_of(ispb, entry.transfer), "pacs.002", ""].append(status)

    def refuse(self, ispb: str, reference: str, reason: str, description: str) -> None:
        self.send(ispb, admi002.TYPE, lambda _, now: admi002.Refusal(reference, reason, now, None, description))

    def entry(self, ispb: str, query_id: str, entry: Entry) -> None:
        transfer, paid = entry.transfer, ispb == entry.payer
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
        """Each message, with the line that it goes to."""
        size = self._switches.transactions_per_message
        for (ispb, name, priority), items in self._transactions.items():
            for start in range(0, len(items), size):
                chunk = items[start : start + size]
                if name == "pacs.008":
                    self.send(ispb, pacs008.TYPE, partial(pacs008.Payments, priority=priority, transactions=chunk))
                elif name == "pacs.004":
                    self.send(ispb, pacs004.TYPE, partial(pacs004.Returns, transactions=chunk))
                else:
                    self.send(ispb, pacs002.TYPE, partial(pacs002.Statuses, transactions=chunk))
        whole, self._whole = self._whole, []
        self._transactions.clear()
        for ispb, kind, compose in whole:
            for _ in range(2 if self._switches.deliver_twice else 1):
                message_id = ids.mint_message_id(ids.SPI_ISPB, now, self._entropy(11))
                body = compose(message_id, now)
                yield (
                    ispb,
                    self.signer.sign(
                        envelope.write(kind, kind.versions[-1], body, ids.SPI_ISPB, ispb[:8], message_id, now)
                    ),
                )
