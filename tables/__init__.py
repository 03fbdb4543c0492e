"""A lane's tables. Each file declares some of them, beside their rows.

A handler uses a table as `task.tables.operations[key]`. A decorator names it as `Tables.operations`.
"""

from typing import TYPE_CHECKING

from cabine.pix.policy import Timing
from cabine.tables.certificates import Certificates
from cabine.tables.daily_limits import DailyLimits
from cabine.tables.declaration import DeclaredTable
from cabine.tables.general import General
from cabine.tables.inbound_dedup import InboundDedup
from cabine.tables.operation_status import OperationStatus
from cabine.tables.timers import Timers
from cabine.tables.treasury import Treasury

if TYPE_CHECKING:
    # Only a worker pays for importing Faust.
    from cabine.streams.app import App


class Tables(OperationStatus, DailyLimits, InboundDedup, Timers, Treasury, General, Certificates):
    def __init__(self, app: App, timing: Timing) -> None:
        """Makes a Faust table of each declared one."""
        for attribute in dir(Tables):
            if isinstance(declared := getattr(Tables, attribute), DeclaredTable):
                setattr(self, attribute, declared.create(app, timing))
