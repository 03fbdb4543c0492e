"""The commands that start a sandbox."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from cabine.cli.common import command, progress, report, wants_json
from cabine.errors import UserError

if TYPE_CHECKING:
    from cabine.sandbox.system import Options, Sandbox
    from cabine.sandbox.traffic import Traffic


@contextmanager
def _running(options: Options, stop_status: int = 130) -> Iterator[Sandbox]:
    """A running sandbox. A signal to stop cleans it up, and exits with `stop_status`."""
    from cabine.sandbox.system import Sandbox
    from cabine.spi.catalog import WHERE_TO_GET

    def stop(*arguments: object) -> None:
        # A second Ctrl-C must not cut the cleaning up short.
        for number in stop_signals:
            signal.signal(number, signal.SIG_IGN)
        raise SystemExit(stop_status)

    def stop_again(dropped: sys.UnraisableHookArgs) -> None:
        """Raises the exit again, since Python drops an exception inside a finalizer or a fork's hook."""
        if dropped.exc_type is SystemExit:
            signal.signal(signal.SIGALRM, stop)
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        else:
            sys.__unraisablehook__(dropped)

    sys.unraisablehook = stop_again
    stop_signals = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    for number in stop_signals:
        signal.signal(number, stop)
    system = Sandbox(options)
    if system.catalog is None:
        click.echo(f"Running without BCB's XSDs: set CABINE_CATALOG to a folder of them. {WHERE_TO_GET}.", err=True)
    click.echo("Starting Kafka, the SPI simulator, a demo core and Cabine, on loopback.", err=True)
    with system:
        yield system


@contextmanager
def _watched(traffic: Traffic) -> Iterator[None]:
    """Shows a progress bar of the outcomes."""
    with progress() as bars:
        bar = bars.add_task("Outcomes")
        traffic.on_tick = lambda: bars.update(
            bar, completed=len(traffic.outcomes), total=len(traffic.orders) + len(traffic.incoming)
        )
        yield


def _keep_logs(system: Sandbox) -> None:
    click.echo(f"The logs are kept in {system.keep_logs()}", err=True)


def _conclude(result: dict[str, Any]) -> None:
    """Reports the audit, and exits with 1 if it failed."""
    lines = [
        "Audit: {orders} orders and {incoming} incoming; {settled} settled and {rejected} rejected.".format(**result),
        "Lost: {lost}. Duplicated: {duplicated}. Conta PI difference: {balance_difference_cents}.".format(**result),
        "Needlessly rejected: {needlessly_rejected}. Longest pause: {longest_pause_s} s.".format(**result),
        *result["problems"],
        "The audit FAILED." if result["problems"] else "The audit is clean.",
    ]
    report(result, "\n".join(lines))
    if result["problems"]:
        raise SystemExit(1)


def _show_timeline(title: str, events: list[dict[str, Any]]) -> None:
    if events:
        click.echo(f"\n{title}: {events[0]['operation_id']}")
    for event in events:
        elapsed_ms = (event["occurred_at"] - events[0]["occurred_at"]).total_seconds() * 1000
        click.echo(f"  {elapsed_ms:>6.0f} ms  {event['event']:<20} {event['status']:<10} {event['message_id'] or ''}")


@command("demo")
@click.option("--payments", type=click.IntRange(1, 1_000_000), default=200, show_default=True, help="Each way.")
def demo(payments: int) -> None:
    """Pay both ways in a sandbox, and audit it."""
    from cabine.sandbox import demo
    from cabine.sandbox.traffic import Traffic

    with _running(demo.OPTIONS) as system, Traffic(system) as traffic:
        with _watched(traffic):
            shown = demo.run(traffic, payments)
        result = traffic.finish(timeout_s=0)
        events = traffic.read("events")
        with Traffic(system, system.options.lanes[1]) as second:
            shown |= demo.run_second_lane(second)
            result["second_lane"] = second.finish(timeout_s=0)
            events += second.read("events")
        result["problems"] += result["second_lane"]["problems"]
    for title, operation_id in shown.items():
        _show_timeline(title, [event for event in events if event["operation_id"] == operation_id])
    click.echo()
    _conclude(result)


@command("sandbox")
def sandbox() -> None:
    """Run a sandbox until SIGTERM or Ctrl-C."""
    from cabine.sandbox.system import Options

    with _running(Options(api=True), stop_status=0) as system:
        found = {
            "kafka": system.kafka.bootstrap,
            "lanes": list(system.options.lanes),
            "config": str(system.config),
            "api": system.api_url,
            "api_key": system.api_key(system.ispb),
            "simulator": system.control_url,
        }
        lines = [f"{name}: {' '.join(value) if isinstance(value, list) else value}" for name, value in found.items()]
        lines += ["", f"The console is at {system.api_url}/console/", f"Next: export CABINE_CONFIG={system.config}"]
        report(found, "\n".join(lines))
        while True:
            system.tend()
            time.sleep(0.5)


@command("drill")
@click.argument("name", required=False)
@click.option("--list", "listing", is_flag=True, help="Name the drills.")
@click.option("--small", is_flag=True, help="The short form, which the tests run.")
@click.option("--seed", type=int, default=1, show_default=True, help="Of the payments, and of the soak's faults.")
def drill(name: str | None, listing: bool, small: bool, seed: int) -> None:
    """Run a named fault under load in a sandbox, and audit it."""
    from cabine.sandbox.drills import DRILLS
    from cabine.sandbox.traffic import Traffic

    if listing:
        report({"drills": list(DRILLS)}, "\n".join(f"{each.name:<24}{each.summary}" for each in DRILLS.values()))
        return
    if name not in DRILLS:
        raise UserError(f"name a drill: {', '.join(DRILLS)}")
    chosen = DRILLS[name]
    click.echo(f"{name}: {chosen.summary}", err=True)
    with _running(chosen.options(small)) as system:
        try:
            with Traffic(system, seed=seed) as traffic, _watched(traffic):
                result = chosen.run(traffic, small)
        except Exception:
            _keep_logs(system)
            raise
        if result["problems"]:
            _keep_logs(system)
    _conclude(result)


@command("load")
@click.option("--rate", type=click.FloatRange(0, 100_000), required=True, help="Orders a second.")
@click.option("--seconds", type=click.FloatRange(0, 86_400, min_open=True), required=True)
@click.option("--incoming", type=click.FloatRange(0, 100_000), default=0, help="Incoming payments a second.")
def load(rate: float, seconds: float, incoming: float) -> None:
    """Put a sandbox under open-loop load, time it and audit it."""
    from cabine.sandbox import load
    from cabine.sandbox.traffic import Traffic

    with _running(load.options(rate=rate, incoming=incoming)) as system, Traffic(system) as traffic, _watched(traffic):
        result = load.run(traffic, rate=rate, incoming=incoming, seconds=seconds)
    if not wants_json():
        click.echo(
            "{rate} orders and {incoming_rate} incoming a second: p50 {p50_ms} ms, p99 {p99_ms} ms.".format(**result)
        )
    _conclude(result)


COMMANDS = (demo, sandbox, drill, load)
