"""The command that explains one of the SPI's messages."""

from pathlib import Path

import click

from cabine.cli.common import FILE, FOLDER, command, report


@command("inspect")
@click.argument("file", type=FILE)
@click.option("--trust", type=FILE, multiple=True, metavar="PEM", help="Certificates that may have signed it.")
@click.option("--catalog", type=FOLDER, envvar="CABINE_CATALOG", show_envvar=True, help="A folder of BCB's XSDs.")
def inspect(file: Path, trust: tuple[Path, ...], catalog: Path | None) -> None:
    """Explain an SPI message, and check its signature."""
    from cabine.spi.xml import BadMessage
    from cabine.tools import inspect

    try:
        found = inspect.message(file, list(trust), catalog)
    except BadMessage as error:
        report({"error": str(error), "refused": error.cause}, f"Refused as {error.cause}: {error}.")
        raise SystemExit(1) from None
    report(found, inspect.in_words(found))


COMMANDS = (inspect,)
