"""The commands that run a lane, or work on one that is running."""

import json
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cabine.cli.common import FILE, command, progress, report, wants_json, with_lane, with_settings

if TYPE_CHECKING:
    from cabine.config.settings import Settings

_with_probes = click.option(
    "--probes", envvar="CABINE_PROBES", metavar="[HOST:]PORT", help="Serve /healthz, /readyz and /metrics there."
)


@command("topics")
@with_settings
def topics(settings: Settings) -> None:
    """Create the topics that the lanes lack, check the rest, and set their ACLs."""
    from cabine.config import lanes

    created = []
    for ispb in settings.lanes:
        created += lanes.create(settings, ispb)
        lanes.check_replication(settings, lanes.attached(settings, ispb))
    report({"created": created}, "\n".join(f"Created {name}" for name in created) or "Every topic exists already.")


@command("worker")
@with_lane
@click.option("--data-dir", type=click.Path(file_okay=False, path_type=Path), help="Overrides the settings' data_dir.")
@_with_probes
def worker(settings: Settings, ispb: str, data_dir: Path | None, probes: str | None) -> None:
    """Run a lane's stages."""
    from cabine.processes import main_loop, worker

    main_loop.serve(partial(worker.run, settings, ispb, data_dir), probes)


@command("link")
@with_lane
@click.option("--no-edges", is_flag=True, help="Leave the calls to the bank's own services to `cabine edges`.")
@_with_probes
def link(settings: Settings, ispb: str, no_edges: bool, probes: str | None) -> None:
    """Run a lane's link to ICOM, and its other edges."""
    from cabine.processes import edges, main_loop

    main_loop.serve(partial(edges.run, settings, ispb, bank=not no_edges), probes)


@command("edges")
@with_lane
@_with_probes
def edges(settings: Settings, ispb: str, probes: str | None) -> None:
    """Run a lane's credit check, antifraud and notifier, without the link's keys."""
    from cabine.processes import edges, main_loop

    main_loop.serve(partial(edges.run, settings, ispb, icom=False), probes)


@command("api")
@with_settings
@_with_probes
def api(settings: Settings, probes: str | None) -> None:
    """Serve the HTTP API and the console, for every lane."""
    from cabine.processes import api, main_loop

    main_loop.serve(partial(api.run, settings), probes)


@command("send")
@click.argument("file", type=FILE)
@with_lane
@click.option("--client", help="Whose key signs the orders. Needed if the lane has several clients.")
@click.option(
    "--rate", type=click.FloatRange(0, min_open=True), help="Orders a second. Default: what ICOM's bucket gives."
)
@click.option("--dry-run", is_flag=True, help="Print the orders as they were read, and send nothing.")
def send(settings: Settings, ispb: str, file: Path, client: str | None, rate: float | None, dry_run: bool) -> None:
    """Submit the orders in a CSV, Excel or JSON Lines file, as a core would."""
    from cabine.tools.order_files import order_file

    orders = order_file.read(file)
    if dry_run:
        click.echo("\n".join(json.dumps(order_file.as_row(*order), ensure_ascii=False) for order in orders.items()))
    else:
        from cabine.client import OrderClient
        from cabine.streams.clock import wall_clock

        sender = OrderClient(settings, ispb, client)
        started_s = time.monotonic()
        # An order has 30 seconds to leave, so a long file must not run ahead of the link.
        rate = rate or settings.lanes[ispb].icom.bucket_refill_per_second
        with progress() as bars:
            for number, (order_id, transfer) in enumerate(bars.track(orders.items(), description="Sending")):
                if (early_s := started_s + number / rate - time.monotonic()) > 0:
                    time.sleep(early_s)
                sender.submit(order_id, transfer, wall_clock())
            sender.flush()
    total_cents = sum(transfer.amount_cents for transfer in orders.values())
    text = f"{len(orders)} orders, {total_cents} centavos in all. "
    text += "Nothing was sent." if dry_run else "Their outcomes go to `cabine tail settled` and `cabine tail rejected`."
    report({"orders": len(orders), "sent": 0 if dry_run else len(orders), "total_cents": total_cents}, text)


@command("import")
@click.argument("file", type=FILE)
@with_lane
def import_operations(settings: Settings, ispb: str, file: Path) -> None:
    """Load the previous cabine's operations, so that returns, dedup and today's limits know of them."""
    from cabine.config import lanes
    from cabine.streams.clock import wall_clock
    from cabine.tools import importer

    lane_settings = settings.lanes[ispb]
    facts = importer.read(
        file,
        ours=[ispb, *lane_settings.indirect_participants],
        now=wall_clock(),
        retention_ms=lane_settings.timing.resolved().retention_ms,
    )
    with progress() as bars:
        importer.load(lanes.attached(settings, ispb), bars.track(facts, description="Importing"))
    text = f"{len(facts)} operations are on their way. `cabine lanes inspect` shows the lag."
    report({"operations": len(facts)}, text)


@command("tail")
@click.argument("topic")
@with_lane
@click.option("-n", "--last", type=click.IntRange(0), help="Only each partition's last records. Default: all.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing records as they come.")
@click.option("--verify", is_flag=True, help="Check each record's seal. That takes the lane's seal keys.")
def tail(settings: Settings, ispb: str, topic: str, last: int | None, follow: bool, verify: bool) -> None:
    """Print a public topic, or `parked`, as one line of JSON for each record."""
    from cabine.tools import tail

    printed = 0
    unsealed = 0
    for record in tail.records(settings, ispb, topic, last=last, follow=follow, verify=verify):
        click.echo(json.dumps(record, ensure_ascii=False, default=tail.spell))
        printed += 1
        unsealed += "unsealed" in record
    if wants_json() and not printed:
        report({}, "")
    if unsealed:
        click.echo(f"{unsealed} records do not bear the lane's seal. Each is printed as `unsealed`.", err=True)
        raise SystemExit(1)


@command("doctor")
@with_lane
@click.option("--timeout", type=click.FloatRange(1, 600), default=15, show_default=True, help="Seconds for the echo.")
def doctor(settings: Settings, ispb: str, timeout: float) -> None:
    """Check a lane's topics, certificates, catalogue and clock, and echo the SPI through it."""
    from cabine.tools import doctor

    findings = []
    for finding in doctor.examine(settings, ispb, timeout):
        findings.append(finding._asdict())
        click.echo(f"{finding.state:<8}{finding.check:<14}{finding.text}")
        if finding.mend:
            click.echo(f"{'':<22}{finding.mend}")
    healthy = all(finding["state"] != "failed" for finding in findings)
    report({"healthy": healthy, "findings": findings}, "The lane is healthy." if healthy else "The lane needs mending.")
    if not healthy:
        raise SystemExit(1)


COMMANDS = (topics, worker, link, edges, api, doctor, send, import_operations, tail)
