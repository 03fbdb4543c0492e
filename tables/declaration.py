"""How a table is declared."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, overload

from cabine.pix.policy import Timing
from cabine.pix.time import Instant
from cabine.pix.transfers import Stored

if TYPE_CHECKING:
    from cabine.streams.app import App
    from cabine.streams.table import Table


def _never(row: Any, timing: Timing) -> None:
    return None


@dataclass(eq=False)
class DeclaredTable[Row]:
    """A table, before it belongs to any app.

    `name` is the prefix of its keys in RocksDB and in the changelog, so it never changes. `due_at` says when a row
    next needs the table's `on_due` handler, if ever. A row with no such time stays until a handler deletes it.
    A row that `is_finished` only waits to expire at that time, and is packed meanwhile: see streams/packs.py.
    """

    name: str
    row_type: type[Row]
    due_at: Callable[[Row, Timing], Instant | None] = _never
    is_finished: Callable[[Row, Timing], bool] | None = None

    def create(self, app: App, timing: Timing) -> Table[Row]:
        due_at = self.due_at
        is_finished = self.is_finished
        return app.table(
            self.name,
            self.row_type,
            due_at=lambda row: due_at(row, timing),
            is_finished=(lambda row: is_finished(row, timing)) if is_finished else None,
        )

    if TYPE_CHECKING:
        # The class `Tables` has the declarations, and an instance of it has the tables.
        @overload
        def __get__(self, tables: None, owner: type) -> Self: ...
        @overload
        def __get__(self, tables: object, owner: type) -> Table[Row]: ...
        def __get__(self, tables: object, owner: type) -> Any: ...


class Trace(Stored):
    """A row that shows that a record has been handled, for as long as a replay of it could be."""

    expires_at: Instant
