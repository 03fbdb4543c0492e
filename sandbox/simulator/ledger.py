"""The simulator's books: each Conta PI, and every operation that it has seen."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

from cabine.pix.time import HOUR, Instant, to_datetime
from cabine.pix.transfers import Transfer

OPENING_BALANCE_CENTS = 10**13


@dataclass(slots=True)
class Entry:
    """A payment or return, as the SPI knows it."""

    transfer: Transfer
    # The connected participant that settles for each side, or None for a bank that the simulator plays.
    payer: str | None
    receiver: str | None
    # The word that forces its fate: see docs/sandbox.md.
    script: str
    deadline: Instant = 0
    state: Literal["pending", "settled", "rejected"] = "pending"
    opened_at: Instant = 0
    code: str | None = None
    settled_at: Instant | None = None
    accounting_date: str | None = None
    # The receiver's first pacs.002.
    answer: tuple[str, str | None] | None = None
    rejected_at: Instant | None = None

    def reject(self, code: str, now: Instant) -> None:
        self.state = "rejected"
        self.code = code
        self.rejected_at = now


@dataclass(frozen=True)
class Movement:
    """Money that entered or left a Conta PI other than by a Pix."""

    ispb: str
    # Negative if it left.
    cents: int
    at: Instant
    # The message that caused it, such as LPI0001.
    source: str
    # The remuneration has none.
    str_number: str | None


def accounting_date(at: Instant) -> str:
    """The day in Brasília or, at a weekend, the next Monday."""
    day = to_datetime(at - 3 * HOUR).date()
    monday = day + timedelta(days=7 - day.weekday())
    return str(day if day.weekday() < 5 else monday)


@dataclass
class Ledger:
    balances: dict[str, int]
    entries: dict[str, Entry] = field(default_factory=dict)
    blocked: dict[str, int] = field(default_factory=dict)
    # What ARQ serves, by path: whose it is, and its bytes.
    files: dict[str, tuple[str, bytes]] = field(default_factory=dict)
    movements: list[Movement] = field(default_factory=list)
    # What statements get wrong, by operation id or STR number: cells by their heading, or None to leave the row out.
    misprints: dict[str, dict[str, str] | None] = field(default_factory=dict)
    # The operations whose script has them time out, or never arrive.
    doomed: set[str] = field(default_factory=set)
    # What a participant did against the protocol.
    violations: list[str] = field(default_factory=list)

    def block(self, entry: Entry) -> bool:
        """Sets the amount aside in the payer's Conta PI. Returns whether it had that much."""
        if entry.payer is not None:
            blocked = self.blocked.get(entry.payer, 0) + entry.transfer.amount_cents
            if blocked > self.balances[entry.payer]:
                return False
            self.blocked[entry.payer] = blocked
        return True

    def close(self, entry: Entry, code: str | None, now: Instant) -> None:
        """Settles a blocked entry or, given a code, rejects it."""
        amount = entry.transfer.amount_cents
        if entry.payer is not None:
            self.blocked[entry.payer] -= amount
        if code is not None:
            entry.reject(code, now)
            return
        entry.state = "settled"
        entry.settled_at = now
        entry.accounting_date = accounting_date(now)
        if entry.payer is not None:
            self.balances[entry.payer] -= amount
        if entry.receiver is not None:
            self.balances[entry.receiver] += amount

    def transfer_by_str(self, ispb: str, cents: int, now: Instant) -> dict[str, Any]:
        """Moves money into a Conta PI or, if negative, out of it. Returns the STR's reply."""
        if self.balances[ispb] - self.blocked.get(ispb, 0) + cents < 0:
            return {"settled": False, "str_number": None, "situation": "Saldo insuficiente", "at": now}
        number = f"STR{to_datetime(now - 3 * HOUR):%Y%m%d}{len(self.movements) + 1:09d}"
        self.move(Movement(ispb, cents, at=now, source="LPI0001" if cents > 0 else "LPI0003", str_number=number))
        return {"settled": True, "str_number": number, "situation": "Efetivado", "at": now}

    def move(self, movement: Movement) -> None:
        self.movements.append(movement)
        self.balances[movement.ispb] += movement.cents

    def balance_before(self, ispb: str, instant: Instant) -> int:
        return self.balances[ispb] - sum(cents for at, cents in self._changes(ispb) if at >= instant)

    def _changes(self, ispb: str) -> Iterator[tuple[Instant, int]]:
        yield from ((each.at, each.cents) for each in self.movements if each.ispb == ispb)
        for entry in self.entries.values():
            if entry.settled_at is not None and ispb in (entry.payer, entry.receiver):
                yield entry.settled_at, entry.transfer.amount_cents * (-1 if entry.payer == ispb else 1)

    def statement(self, ispb: str) -> dict[str, Any]:
        """One participant's entries and balance, as plain data for the auditor."""
        entries = [
            {
                "id": operation_id,
                "direction": "outgoing" if entry.payer == ispb else "incoming",
                "amount_cents": entry.transfer.amount_cents,
                "state": entry.state,
                "accounting_date": entry.accounting_date,
            }
            for operation_id, entry in self.entries.items()
            if ispb in (entry.payer, entry.receiver)
        ]
        not_by_pix = sum(each.cents for each in self.movements if each.ispb == ispb)
        change = self.balances[ispb] - OPENING_BALANCE_CENTS - not_by_pix
        return {
            "entries": entries,
            "balance_change_cents": change,
            "violations": self.violations,
            "doomed": sorted(self.doomed),
        }
