"""An order that was held or scheduled when its site was lost, as the second site has it from the mirror.

The mirror lags, so the order may since have been paid or cancelled. It therefore neither leaves nor expires until the
SPI's statement has been seen not to have it, and the core has sent it again. It is then judged anew, under its own id.
"""

from msgspec.structs import replace

from cabine.pix.codes import Rejection
from cabine.pix.facts import Ordered, OrderReference
from cabine.pix.lifecycle import Status
from cabine.pix.operation import Operation
from cabine.pix.time import Instant
from cabine.pix.transfers import Context, Payment, Stored, Transfer


class RestoredOrder(Stored, tag=True):
    order: OrderReference
    transfer: Transfer
    context: Context | None
    # That of the order as the core sent it.
    body_digest: bytes
    is_checked: bool = False
    is_confirmed: bool = False
    look_at: Instant = 0

    @classmethod
    def of(cls, operation: Operation, body_digest: bytes) -> RestoredOrder:
        """One that waited for its date leaves its batch, which had been whole and may since have lost a member."""
        assert operation.order is not None
        context = operation.context
        if context and operation.status is Status.SCHEDULED:
            context = replace(context, batch_id=None, batch_size=None)
        return cls(operation.order, operation.transfer, context, body_digest)

    def waits_for(self, *, stopped: bool) -> str | None:
        """The first thing that keeps it from going on. A stop would reject it, so it waits for that to end too."""
        if not self.is_checked:
            return "statement"
        if not self.is_confirmed:
            return "core"
        return "resume" if stopped else None

    def as_ordered(self, now: Instant, fault: Rejection | None = None) -> Ordered:
        """The order as if it had come now, but with the id that it has always had."""
        transfer = self.transfer
        if isinstance(transfer, Payment) and transfer.priority == "PAGPRI":
            transfer = replace(transfer, accepted_at=now)
        return Ordered(replace(self.order, issued_at=now), transfer, transfer.operation_id, fault, self.context)
