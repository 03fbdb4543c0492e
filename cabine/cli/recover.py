"""`cabine recover`: the steps back from the loss of a whole site."""

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cabine.cli.common import FILE, command, progress, report, with_lane
from cabine.errors import UserError

if TYPE_CHECKING:
    from cabine.config.settings import Settings


@command("state")
@with_lane
@click.option("--mirror", "alias", default="first", show_default=True, help="What precedes the mirrored topics' names.")
@click.option("--generation", type=click.IntRange(1), help="That of the changelog to read. Default: the lane's last.")
def state(settings: Settings, ispb: str, alias: str, generation: int | None) -> None:
    """Stop the lane, and restore its controls, limits, positions and waiting orders from the mirrored changelog."""
    from cabine.config import lanes
    from cabine.tools import mirror

    lane = lanes.attached(settings, ispb)
    restored = mirror.Mirror(lane, alias, generation).read()
    is_first_time = mirror.load(lane, restored)
    counts = {
        "positions": len(restored.treasury.positions),
        "accounts": len(restored.limits),
        "orders": len(restored.orders),
    }
    text = "The mirror has {positions} positions, {accounts} accounts' limits and {orders} waiting orders. "
    text += "The lane is stopped." if is_first_time else "The lane had been restored: only what it lacked was added."
    report(counts, text.format(**counts))


@command("outcomes")
@with_lane
@click.option("--hours", type=click.IntRange(1), help="Only the last so many, where an earlier run took the rest.")
def outcomes(settings: Settings, ispb: str, hours: int | None) -> None:
    """Rebuild the tables from the mirrored `settled` and `rejected`. Run it before the link starts."""
    from cabine.config import lanes
    from cabine.pix.time import HOUR
    from cabine.streams.clock import wall_clock
    from cabine.tools import importer, recovery

    lane = lanes.attached(settings, ispb)
    kept_ms = settings.lanes[ispb].timing.resolved().retention_ms - HOUR
    since = wall_clock() - min(kept_ms, hours * HOUR if hours else kept_ms)
    with progress() as bars:
        count = importer.load(lane, bars.track(recovery.mirrored(lane, since), description="Rebuilding"), wait=True)
    report({"operations": count}, f"The lane knows {count} operations again. Start its link.")


@command("statement")
@click.argument("files", nargs=-1, required=True, metavar="[CLIENT=]FILE...")
@with_lane
@click.option("--days", type=click.IntRange(1, 30), default=2, show_default=True, help="Statements, back from today's.")
def statement(settings: Settings, ispb: str, files: tuple[str, ...], days: int) -> None:
    """Find what settled after the mirror's end. Each file has a client's recent orders; none is sent."""
    from cabine.client import chosen_client
    from cabine.config import lanes, stages
    from cabine.pix import brasilia
    from cabine.pix.transfers import Transfer
    from cabine.streams.clock import wall_clock
    from cabine.tools import recovery
    from cabine.tools.order_files import order_file

    lane_settings = settings.lanes[ispb]
    sent: dict[tuple[str, str], Transfer] = {}
    for argument in files:
        client, _, name = argument.rpartition("=")
        client_id = chosen_client(lane_settings, client or None)
        path = Path(str(FILE.convert(name, param=None, ctx=None)))
        for order_id, transfer in order_file.read(path).items():
            sent[client_id, order_id] = transfer
    lane = lanes.attached(settings, ispb)
    if lane_settings.conta_pi.statement is None:
        raise UserError("this lane's settings have no `conta_pi.statement`, so it cannot fetch one")
    period = [brasilia.day_of(wall_clock()) - timedelta(days=number) for number in range(days)]
    statements = {day: recovery.statement(lane, day) for day in period}
    restored = recovery.restored_orders(lane)
    gap = recovery.gap(lane, stages.policy(settings, ispb), statements, {**sent, **restored})
    recovery.mend(lane, gap, lane_settings.icom.queries_per_second)
    unpaid = recovery.clear_restored(lane, restored, gap)
    lines = [
        f"{len(gap.orders)} orders had been paid, and will get their outcomes. "
        f"{len(gap.credits)} credits will be in `orphans`. "
        f"{unpaid} restored orders had not been paid."
    ]
    if gap.unknown_debits:
        lines += ["Send no order again yet: these payments match none in the files.", *gap.unknown_debits]
    if gap.orphaned_orders:
        lines += ["Never send these orders again: they were paid, and the lane has them as orphans."]
        lines += gap.orphaned_orders
    safe = not (gap.unknown_debits or gap.orphaned_orders)
    if safe:
        lines.append("The core may now send again the orders that have no outcome.")
    report(gap._asdict() | {"orders": len(gap.orders), "restored_unpaid": unpaid}, "\n".join(lines))
    if not safe:
        raise SystemExit(1)


COMMANDS = (click.Group("recover", [state, outcomes, statement], help="Come back from the loss of a whole site."),)
