"""Inbound dedup: what has come already from the core, from operators and from the SPI.

A Pix that comes again under another MsgId is found by its own row, in `operation_status`.
"""

from cabine.pix import proposals
from cabine.pix.facts import Role
from cabine.pix.policy import Timing
from cabine.pix.restored import RestoredOrder
from cabine.pix.time import DAY, Instant
from cabine.pix.transfers import Stored
from cabine.tables.declaration import DeclaredTable, Trace

# An admi.002 comes within seconds of its message.
_REFERENCE_RETENTION_MS = 2 * DAY


class OrderRow(Stored):
    """An order or an instruction that a core has sent."""

    body_digest: bytes
    # The latest issue time seen, so that the row outlasts every copy that could be replayed.
    issued_at: Instant
    # Its operation is over, and has last changed at `ended_at`. Until then an order's row never expires.
    forgotten: bool = False
    ended_at: Instant = 0

    def kept_until(self, timing: Timing) -> Instant:
        return max(self.issued_at, self.ended_at) + timing.retention_ms


class SeenMessage(Stored):
    digest: bytes
    seen_at: Instant


class SeenCommand(Stored):
    seen_at: Instant
    # The command itself, while it waits for a second operator.
    proposal: bytes | None = None
    is_checking: bool = False

    @property
    def state(self) -> proposals.State:
        if self.is_checking:
            return "checking"
        return "open" if self.proposal else "closed"


class SentMessage(Stored, tag=True):
    """A message of ours, as an admi.002 would need it."""

    message_id: str
    role: Role
    operation_keys: list[str]


class Refusal(Stored, tag=True):
    """An admi.002, on its way to the message that it refers to."""

    message_id: str
    resource_id: str
    no_such_entry: bool
    reason: str


class Reference(Stored):
    """What an admi.002 can refer to. Either side may come first, and waits for the other."""

    since: Instant
    sent: SentMessage | None = None
    refusals: list[Refusal] = []

    def kept_until(self, timing: Timing) -> Instant:
        if self.sent:
            return self.since + min(_REFERENCE_RETENTION_MS, timing.retention_ms)
        return self.since + timing.evidence_wait_ms


class InboundDedup:
    # From the core: by client, and order id or instruction id.
    orders = DeclaredTable(
        "order",
        OrderRow,
        due_at=lambda row, timing: row.kept_until(timing) if row.forgotten else None,
        is_finished=lambda row, _: row.forgotten,
    )
    # Orders from a lost site that may not go on yet, under the same keys.
    restored = DeclaredTable("restored", RestoredOrder, due_at=lambda row, _: row.look_at)
    instructions = DeclaredTable("instruction", OrderRow, due_at=OrderRow.kept_until)

    # From operators: by command id. A proposal lapses with its row.
    commands = DeclaredTable("command", SeenCommand, due_at=lambda row, _: row.seen_at + proposals.LIFETIME_MS)
    # By the key under which a command was obeyed, and then its name and id.
    obeyed = DeclaredTable("obeyed", Trace, due_at=lambda row, _: row.expires_at)

    # From the SPI: by its MsgId.
    seen_messages = DeclaredTable(
        "seen",
        SeenMessage,
        due_at=lambda row, timing: row.seen_at + timing.retention_ms,
        is_finished=lambda row, _: True,
    )
    # By our MsgId, or by R and the PI-ResourceId.
    references = DeclaredTable("ref", Reference, due_at=Reference.kept_until)
