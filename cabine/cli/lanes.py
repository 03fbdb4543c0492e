"""`cabine lanes`: adding, inspecting, draining, scaling and upgrading lanes."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from cabine.cli.common import command, config_option, progress_bar, report, with_settings

if TYPE_CHECKING:
    from cabine.config.settings import Settings


@command("list")
@with_settings
def listing(settings: Settings) -> None:
    """Show each lane's partitions, format and phase."""
    from cabine.tools import lane_admin

    found = [lane_admin.summary(settings, ispb) for ispb in settings.lanes]
    lines = ["{lane}  {partitions:>3} partitions  {phase}  format {format}".format(**each) for each in found]
    report({"lanes": found}, "\n".join(lines))


@command("add")
@click.argument("ispb")
@config_option
@click.option("--like", required=True, metavar="ISPB", help="The lane whose addresses and controls it copies.")
@click.option("--partitions", type=click.IntRange(1, 256), default=1, show_default=True)
def add(ispb: str, config: Path, like: str, partitions: int) -> None:
    """Append a lane to the settings, make its keys, and create its topics."""
    from cabine.tools import lane_admin

    needed = lane_admin.add(config, ispb, like=like, partitions=partitions)
    heading = f"Added lane {ispb}. Before it starts, it needs its `credit_check` set, and these files:"
    report({"lane": ispb, "needed": needed}, "\n  ".join([heading, *needed]))


@command("inspect")
@click.argument("ispb")
@with_settings
@click.option("--seconds", type=click.FloatRange(0.1, 600), default=2, show_default=True, help="To measure load over.")
def inspect(settings: Settings, ispb: str, seconds: float) -> None:
    """Show a lane's lag and load, per partition."""
    from cabine.tools import lane_admin

    summary = lane_admin.summary(settings, settings.pick(ispb))
    rows = lane_admin.partitions(settings, ispb, seconds)
    lines = ["{lane} is {phase}, on generation {generation}.".format(**summary), "partition  lag  writes a second"]
    lines += ["{partition:>9}{lag:>5}{writes_per_second:>17}".format(**row) for row in rows]
    report(summary | {"by_partition": rows}, "\n".join(lines))


@command("drain")
@click.argument("ispb")
@with_settings
@click.option("--undo", is_flag=True, help="Take orders again.")
def drain(settings: Settings, ispb: str, undo: bool) -> None:
    """Leave new orders waiting on their topic, while those under way finish and Pix still come in."""
    from cabine.tools import lane_admin

    lane_admin.drain(settings, settings.pick(ispb), draining=not undo)
    report({"draining": not undo}, "It takes orders again." if undo else "It takes no more orders until `--undo`.")


@command("scale")
@click.argument("ispb")
@with_settings
@click.option("--partitions", type=click.IntRange(1, 256), required=True)
@click.option("--dry-run", is_flag=True, help="Say what would be done.")
def scale(settings: Settings, ispb: str, partitions: int, dry_run: bool) -> None:
    """Change a lane's partition count while it runs. After a crash, run it again."""
    from cabine.tools import lane_admin

    found = lane_admin.summary(settings, settings.pick(ispb))
    if dry_run:
        found |= {"to": partitions, "records": lane_admin.changelog_records(settings, ispb)}
        text = "It would go from {partitions} to {to} partitions, reading up to {records} records.".format(**found)
        report(found, text)
        return
    with progress_bar("Copying") as on_progress:
        paused_s = lane_admin.scaler(settings, ispb, on_progress).scale(partitions, settings.kafka.replicas)
    text = f"It has {partitions} partitions, and paused for {paused_s} s."
    report({"partitions": partitions, "paused_s": paused_s}, text)


_BEFORE_GROWING = """This cannot be undone: Kafka never takes a partition away.

First make sure that every reader of `settled`, `rejected` and `events`, the core above all:
  - subscribes to the topics, and does not assign itself a fixed list of partitions;
  - has `auto.offset.reset=earliest`, or it would skip a new partition's first credits.

Then run this again with --readers-are-ready."""


@command("grow-outcomes")
@click.argument("ispb")
@with_settings
@click.option("--partitions", type=click.IntRange(2, 256), required=True)
@click.option("--readers-are-ready", is_flag=True, help="Without it, only say what the core must do first.")
def grow_outcomes(settings: Settings, ispb: str, partitions: int, readers_are_ready: bool) -> None:
    """Give `settled`, `rejected` and `events` more partitions, for good."""
    from cabine.tools import lane_admin

    if readers_are_ready:
        lane_admin.grow_outcomes(settings, settings.pick(ispb), partitions)
    counts = lane_admin.outcome_partitions(settings, settings.pick(ispb))
    text = f"They have {partitions} partitions." if readers_are_ready else f"Nothing is changed. {_BEFORE_GROWING}"
    report({"changed": readers_are_ready, "partitions": counts, "text": text}, text)


@command("skip-expired")
@click.argument("ispb")
@with_settings
@click.option("--topic", required=True, help="The topic that the worker's error names.")
def skip_expired(settings: Settings, ispb: str, topic: str) -> None:
    """Go on without what Kafka has deleted of an input, unread."""
    from cabine.tools import lane_admin

    lane_admin.skip_expired(settings, settings.pick(ispb), topic)
    report({"skipped": topic}, f"The lane will pass what has expired of {topic}.")


@command("switch-format")
@click.argument("ispb")
@with_settings
def switch_format(settings: Settings, ispb: str) -> None:
    """Have an upgraded lane write this release's format. No earlier release can run it afterwards."""
    from cabine.tools import lane_admin

    version = lane_admin.switch_format(settings, settings.pick(ispb))
    report({"format": version}, f"The lane writes format {version}. docs/upgrading.md has the steps that are left.")


_SUBCOMMANDS = [listing, add, inspect, drain, scale, grow_outcomes, skip_expired, switch_format]
COMMANDS = (click.Group("lanes", _SUBCOMMANDS, help="Add, inspect, drain, scale and upgrade lanes."),)
