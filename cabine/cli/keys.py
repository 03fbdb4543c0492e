"""`cabine keys`: the seal keys."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cabine.cli.common import command, progress_bar, report, with_lane

if TYPE_CHECKING:
    from cabine.config.settings import Settings


@command("derive")
@click.argument("role", type=click.Choice(["edges", "link"]))
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@with_lane
def derive(settings: Settings, ispb: str, role: str, file: Path) -> None:
    """Write the keys with which a role can seal what is its own, and nothing else. It needs no Kafka."""
    from cabine.config import lanes

    lanes.write_role_keys(settings, ispb, role, file)
    report({"role": role, "file": file}, f"Wrote {file}. It is the secret for `seal.roles.{role}`.")


@command("rotate")
@with_lane
def rotate(settings: Settings, ispb: str) -> None:
    """Seal under the active key all that the lane still needs, while it runs. After a crash, run it again."""
    from cabine.tools import keys

    with progress_bar("Sealing") as on_progress:
        paused_s = keys.rotate(settings, ispb, on_progress)
    _report_standings(settings, ispb, {"paused_s": paused_s})


@command("status")
@with_lane
def status(settings: Settings, ispb: str) -> None:
    """Say which seal keys can be retired, and which deleted."""
    _report_standings(settings, ispb, {})


def _report_standings(settings: Settings, ispb: str, figures: dict[str, Any]) -> None:
    from cabine.tools import keys

    found = keys.standings(settings, ispb)
    lines = [f"{each.key:<12}{each.state:<12}{each.text}" for each in found]
    report(figures | {"keys": [each._asdict() for each in found]}, "\n".join(lines))
    if any(each.state == "missing" for each in found):
        raise SystemExit(1)


COMMANDS = (click.Group("keys", [derive, rotate, status], help="Derive, rotate and retire a lane's seal keys."),)
