"""The `cabine` command. Each subcommand imports what it needs when it runs, so that the others start quickly."""

import click

from cabine.cli import config, export, keys, lane, lanes, messages, operators, recover, rules


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="cabine")
def main() -> None:
    """The gateway between a bank's core and the SPI, the settlement system of Pix."""


for module in (lane, export, lanes, keys, config, operators, recover, rules, messages):
    for command in module.COMMANDS:
        main.add_command(command)
