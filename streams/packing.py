"""What a table with packs does besides: it lets them expire, and packs the finished rows that format 1 left."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cabine.streams import packs
from cabine.streams.processor import AnyTopic, Pace
from cabine.streams.rows import NEVER, row_key
from cabine.streams.state import State, timer_key

if TYPE_CHECKING:
    from cabine.streams.table import Table

# A pack is as much work as a tick's worth of ordinary rows.
_PACKS_AT_A_TIME = Pace(every_ms=0, limit=lambda elapsed_ms: 2)
_MIGRATED_AT_A_TIME = 500
# A row whose timer is nearer than this is left for that timer.
_MIGRATE_BEYOND_S = 86_400
# What finished just before the switch gets its distant timer only some minutes after it.
_SWEEP_AGAIN_MS = 600_000


def look_after(table: Table[Any], stage: AnyTopic) -> None:
    processor = table.processor
    processor.add_timers(
        packs.table_for(table.name), stage, lambda serial, as_of: _expire(table, serial, as_of), _PACKS_AT_A_TIME
    )
    processor.add_chore(
        f"migrate.{table.name}",
        stage,
        is_left=lambda state: _next_to_migrate(table, state) is not None,
        step=lambda: _migrate(table),
    )


def _expire(table: Table[Any], serial: str, as_of: int) -> None:
    """Deletes a pack. If the retention has been raised since it was made, its rows are packed again."""
    state = table.processor.state
    pack_key = row_key(packs.table_for(table.name), serial)
    rows = packs.rows_of(state.get(pack_key) or b"")
    expiries = {key: table.due_at(table.decode(value)) or 0 for key, value in rows.items()}
    for key in state.in_pack(pack_key, (key for key, expires_at in expiries.items() if expires_at > as_of)):
        state.pack(key, rows[key], expiries[key])
    state.delete(pack_key)


@dataclass
class _Sweep:
    """One pass over a table's distant timers."""

    # The last that it has looked at, or None once it has seen them all.
    cursor: bytes | None
    ended_at: int = NEVER


def _sweep_of(table: Table[Any], state: State) -> _Sweep:
    now = table.processor.clock()
    sweeps: dict[str, _Sweep] = state.memory.setdefault(_Sweep, {})
    if table.name not in sweeps or now - sweeps[table.name].ended_at >= _SWEEP_AGAIN_MS:
        sweeps[table.name] = _Sweep(timer_key(table.name, now // 1000 + _MIGRATE_BEYOND_S))
    return sweeps[table.name]


def _next_to_migrate(table: Table[Any], state: State) -> tuple[bytes, list[str]] | None:
    """In format 1 a finished row waits under a distant timer, so the timers list those rows in order of age.

    Each is deleted in the transaction that packs its rows. A new owner therefore needs no note of how far this got.
    """
    sweep = _sweep_of(table, state)
    if sweep.cursor is None:
        return None
    found = state.timer_after(table.name, sweep.cursor)
    if found is None:
        sweep.cursor = None
        sweep.ended_at = table.processor.clock()
    return found


def _migrate(table: Table[Any]) -> None:
    assert table.is_finished is not None
    state = table.processor.state
    looked_at = 0
    while looked_at < _MIGRATED_AT_A_TIME and (found := _next_to_migrate(table, state)):
        timer, keys = found
        _sweep_of(table, state).cursor = timer
        looked_at += len(keys)
        rows = {key: table[key] for key in keys if table.stored(key)}
        finished = {key: row for key, row in rows.items() if table.is_finished(row)}
        for key, row in finished.items():
            table.on_finished(key, row)
        if len(finished) == len(rows):
            state.delete(timer)
