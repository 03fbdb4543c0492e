"""What the subcommands share: their options, their errors and their last line."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cabine.errors import UserError

if TYPE_CHECKING:
    from rich.progress import Progress

Callback = Callable[..., None]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)

config_option = click.option(
    "--config", type=FILE, envvar="CABINE_CONFIG", required=True, show_envvar=True, help="The settings."
)


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("json"))


def report(result: dict[str, Any], text: str) -> None:
    """A command's last words: `text` for people, or one line of JSON."""
    click.echo(json.dumps(result, default=str) if wants_json() else text)


def command(name: str) -> Callable[[Callback], click.Command]:
    """A subcommand that takes --json, and shows a user's mistake without a traceback."""

    def decorate(function: Callback) -> click.Command:
        @click.command(name)
        @click.option("--json", "as_json", is_flag=True, help="End the output with one line of JSON.")
        @wraps(function)
        def run(as_json: bool, **arguments: Any) -> None:
            click.get_current_context().meta["json"] = as_json
            try:
                function(**arguments)
            except Exception as error:
                from cabine.streams.errors import Misconfigured

                if not isinstance(error, UserError | Misconfigured):
                    raise
                click.echo(f"Error: {error}", err=True)
                if as_json:
                    report({"error": str(error)}, "")
                raise SystemExit(2) from None

        return run

    return decorate


def with_settings(function: Callback) -> Callback:
    """Takes --config, and passes the loaded `settings` instead."""

    @config_option
    @wraps(function)
    def run(config: Path, **arguments: Any) -> None:
        from cabine.config import settings

        function(settings=settings.load(config), **arguments)

    return run


def with_lane(function: Callback) -> Callback:
    """Takes --config and --lane, and passes `settings` and the lane's `ispb` instead."""

    @with_settings
    @click.option("--lane", "ispb", envvar="CABINE_LANE", metavar="ISPB", help="Needed if the settings have several.")
    @wraps(function)
    def run(settings: Any, ispb: str | None, **arguments: Any) -> None:
        function(settings=settings, ispb=settings.pick(ispb), **arguments)

    return run


@contextmanager
def progress() -> Iterator[Progress]:
    """Bars on standard error."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bars:
        yield bars


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """One bar, and a function that tells it how much is done, and of how much."""
    with progress() as bars:
        bar = bars.add_task(description)
        yield lambda done, total: bars.update(bar, completed=done, total=total)
