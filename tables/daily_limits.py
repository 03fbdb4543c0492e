"""Daily limits: what each payer's account has spent, and the orders that wait there."""

from cabine.pix.batches import Batch, Page, Roll
from cabine.pix.holds import Hold
from cabine.pix.limits import Account
from cabine.tables.declaration import DeclaredTable, Trace


class DailyLimits:
    # By the payer's account.
    accounts = DeclaredTable("account", Account, due_at=lambda row, _: row.expires_at())
    # By the payer's account, and then by operation or by batch.
    holds = DeclaredTable("hold", Hold, due_at=lambda row, _: row.due_at)
    batches = DeclaredTable("batch", Batch, due_at=lambda row, _: row.due_at)
    batch_pages = DeclaredTable("batch-page", Page, due_at=lambda row, _: row.expires_at)
    # By client and batch id, and then by operation.
    rolls = DeclaredTable("roll", Roll, due_at=lambda row, _: row.expires_at)
    roll_members = DeclaredTable("called", Trace, due_at=lambda row, _: row.expires_at)
