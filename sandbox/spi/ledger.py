"""The simulator's books: each Conta PI, and every operation that it has seen."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

from pix.time import HOUR, Instant, to_datetime
from pix.transfers import Transfer

OPENING_BALANCE_CENTS = 10**13


@dataclass(slots=True)
class Entry:
    transfer: Transfer
    # The connected participant that settles for each side, or None for a bank that the simulator plays.
    payer: str | None
    receiver: str | None
    # The word that forces its fate: see docs/sandbox.md.
    script: str
    deadline: Instant
    state: Literal["pending", "settled", "rejected"] = "pending"
    opened_at: Instant = 0
    code: str | None = None
    settled_at: Instant | None = None
    accounting_date: str | None = None
    # The receiver's first pacs.002.
    answer: tuple[str, str | None] | None = None


@dataclass
class Ledger:
    balances: dict[str, int]
    entries: dict[str, Entry] = field(default_factory=dict)
    blocked: dict[str, int] = field(default_factory=dict)
    # What ARQ serves, by path: whose it is, and its bytes.
    files: dict[str, tuple[str, bytes]] = field(default_factory=dict)
    # What the STR moved, by its number: whose Conta PI, how much, and when.
    liquidity: dict[str, tuple[str, int, Instant]] = field(default_factory=dict)
    # What a participant did against the protocol.
    violations: list[str] = field(default_factory=list)

    def block(self, entry: Entry) -> bool:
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
            entry.state, entry.code = "rejected", code
            return
        day = to_datetime(now - 3 * HOUR).date()
        monday = day + timedelta(days=7 - day.weekday())
        entry.state, entry.settled_at, entry.accounting_date = "settled", now, str(day if day.weekday() < 5 else monday)
        for ispb, change in ((entry.payer, -amount), (entry.receiver, amount)):
            if ispb is not None:
                self.balances[ispb] += change

    def transfer_by_str(self, ispb: str, cents: int, now: Instant) -> dict[str, Any]:
        """The STR's reply."""
        if self.balances[ispb] - self.blocked.get(ispb, 0) + cents < 0:
            return {"settled": False, "str_number": None, "situation": "Saldo insuficiente", "at": now}
        number = f"STR{len(self.liquidity) + 1:017d}"
        self.liquidity[number] = ispb, cents, now
        self.balances[ispb] += cents
        return {"settled": True, "str_number": number, "situation": "Efetivado", "at": now}

    def statement(self, ispb: str) -> dict[str, Any]:
        """Plain data, for the auditor."""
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
        by_str = sum(cents for owner, cents, _ in self.liquidity.values() if owner == ispb)
        change = self.balances[ispb] - OPENING_BALANCE_CENTS - by_str
        return {"entries": entries, "balance_change_cents": change, "violations": self.violations}
