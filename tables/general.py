"""The other tables: what is under way with the SPI, the STR or another participant, and is no payment."""

from cabine.pix.policy import Timing
from cabine.pix.time import MINUTE, Instant
from cabine.pix.transfers import Stored
from cabine.tables.declaration import DeclaredTable


class Request(Stored, tag=True):
    """A message of ours that belongs to no operation."""

    purpose: str
    subject: str
    asked_at: Instant
    # The command that asked for it, encoded, if one did.
    command: bytes | None = None


class PendingDownload(Stored):
    """A statement's file that the SPI has named, and that the link has not yet read."""

    request: Request
    file_name: str
    entries: int
    due_at: Instant
    # Whether an attempt is with the link.
    awaited: bool = False
    failures: int = 0
    # Why the last attempt failed.
    reason: str = ""


class Liquidity(Stored):
    """A request to move money into the Conta PI, or out of it, through the STR."""

    code: str
    # Negative if it leaves the Conta PI.
    cents: int
    state: str
    due_at: Instant


class Member(Stored):
    """A participant of the SPI, as the SPI has announced it."""

    # Each with the time of the message that gave it.
    fields: dict[str, tuple[Instant, str]] = {}


class Exchange(Stored):
    """A request or an answer of Pix Automático, or the report of a book transfer."""

    seen_at: Instant
    # The client and instruction id, if the core sent it.
    origin: tuple[str, str] | None
    # For a request with no answer yet: when to alert.
    warn_at: Instant | None = None
    failed: bool = False

    def due_at(self, timing: Timing) -> Instant:
        return self.seen_at + timing.retention_ms if self.warn_at is None else self.warn_at


class General:
    # By our MsgId.
    requests = DeclaredTable("request", Request, due_at=lambda row, _: row.asked_at + 2 * MINUTE)
    downloads = DeclaredTable("download", PendingDownload, due_at=lambda row, _: row.due_at)
    # By the id of a request, and then the message's name.
    exchanges = DeclaredTable("exchange", Exchange, due_at=Exchange.due_at)
    # By control number.
    liquidity = DeclaredTable("lpi", Liquidity, due_at=lambda row, _: row.due_at)
    # By ISPB.
    members = DeclaredTable("member", Member)
