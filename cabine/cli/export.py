"""`cabine export`: a topic as Parquet."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from cabine.cli.common import command, progress_bar, report, with_lane
from cabine.errors import UserError

if TYPE_CHECKING:
    from cabine.config.settings import Settings


@command("export")
@click.argument("destination")
@with_lane
@click.option("--topic", type=click.Choice(["events", "archive", "audit"]), default="events", show_default=True)
@click.option("--verify", is_flag=True, help="Check the seal of each event, as is always done for the other topics.")
@click.option("--check", is_flag=True, help="Write nothing, and read back a whole export of `archive` or `audit`.")
def export(settings: Settings, ispb: str, destination: str, topic: str, verify: bool, check: bool) -> None:
    """Write a topic as Parquet, going on from the last export to the same folder or object store."""
    from cabine.agents.contracts import topics
    from cabine.config import lanes
    from cabine.tools.archive_export import ArchiveExport
    from cabine.tools.export import Export

    is_events = topic == topics.events.name
    if is_events and (check or "://" in destination):
        raise UserError("`--check` and object stores are for `--topic archive` and `--topic audit`")
    lane = lanes.for_reading(settings, ispb, topics.BY_NAME[topic], with_keys=verify or not is_events)
    with progress_bar("Checking" if check else "Exporting") as on_progress:
        if is_events:
            counts = Export(lane, Path(destination), verify=verify).run(on_progress)
            text = "Exported {events} events, and added {settled} settlements to the totals."
        else:
            archive = ArchiveExport(lane, topics.BY_NAME[topic], destination)
            counts = archive.check(on_progress) if check else archive.run(on_progress)
            text = "Checked" if check else "Exported"
            text += " {records} records. The last of its {steps} manifests has the SHA-256 {last_sha256}."
    problems = list(counts.get("problems", ()))
    if counts.get("unsealed"):
        problems.append(f"{counts['unsealed']} records that the lane did not write were left out.")
    report(counts, "\n".join([text.format(**counts), *problems]))
    if problems:
        raise SystemExit(1)


COMMANDS = (export,)
