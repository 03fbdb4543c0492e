"""Operation status: a row for each payment and each return, in either direction, and what is kept beside it."""

from cabine.pix import funnel
from cabine.pix.facts import Evidence
from cabine.pix.operation import Operation
from cabine.pix.time import Instant
from cabine.pix.transfers import Stored
from cabine.tables.declaration import DeclaredTable


class EarlyEvidence(Stored):
    """What the SPI has said of an operation that has no row yet."""

    facts: list[Evidence]
    give_up_at: Instant


class Break(Stored):
    at: Instant
    text: str


class Breaks(Stored):
    """An operation's reconciliation breaks that nobody has resolved, oldest first."""

    found: list[Break] = []


class OperationStatus:
    """Keyed by EndToEndId, and then by RtrId for a return, so that a return lives beside its payment."""

    operations = DeclaredTable("op", Operation, due_at=funnel.due_at, is_finished=funnel.only_waits_to_expire)
    early_evidence = DeclaredTable("early", EarlyEvidence, due_at=lambda row, _: row.give_up_at)
    breaks = DeclaredTable("break", Breaks)
