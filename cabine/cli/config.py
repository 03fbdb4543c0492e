"""The commands that work on the settings alone, with no Kafka and no secret."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cabine.cli.common import FILE, command, report, with_settings

if TYPE_CHECKING:
    from cabine.config.settings import Settings


@command("check")
@click.argument("file", type=FILE)
def check(file: Path) -> None:
    """Find the mistakes in a settings file. It reads no other file, and no secret."""
    from cabine.config import settings

    found = list(settings.load(file).lanes)
    report({"lanes": found}, f"{file} is in order. Its lanes: {', '.join(found)}.")


@command("acls")
@with_settings
@click.option("--cluster", required=True, metavar="NAME", help="That of Strimzi's Kafka object.")
@click.option(
    "--generations",
    type=click.IntRange(1, 200),
    default=10,
    show_default=True,
    help="How many to cover. Each scaling and each rotation takes one.",
)
def acls(settings: Settings, cluster: str, generations: int) -> None:
    """Print the rights of `kafka_users` as Strimzi's KafkaUser objects, for `kubectl apply`."""
    from cabine.tools import strimzi

    listed = {"apiVersion": "v1", "kind": "List", "items": strimzi.kafka_users(settings, cluster, generations)}
    report(listed, json.dumps(listed, indent=2))


COMMANDS = (click.Group("config", [check], help="Check a settings file."), acls)
