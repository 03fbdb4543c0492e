"""How a drill is declared."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from cabine.sandbox.simulator.switches import Switches
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Json, Traffic

# Takes the traffic, and whether to run the short form. It may return figures of its own.
Script = Callable[[Traffic, bool], Json | None]


def usual_rate(small: bool) -> int:
    """Orders a second. Half as many payments come in."""
    return 20 if small else 150


@dataclass(frozen=True)
class Drill:
    name: str
    summary: str
    options: Callable[[bool], Options]
    script: Script

    def run(self, traffic: Traffic, small: bool) -> Json:
        rate = usual_rate(small)
        if small:
            # A lane's CPU goes on commits, so payments that come together cost a fraction of a steady trickle.
            traffic.together_ms = 1000
        traffic.flow(outgoing=rate, incoming=rate / 2)
        traffic.wait(lambda: len(traffic.outcomes) >= rate, "payments to flow before the fault")
        figures = self.script(traffic, small) or {}
        result = traffic.finish()
        # A short form that cuts the SPI's time limit also cuts what a busy machine has to work in.
        has_its_time = traffic.sandbox.options.switches.limit_ms == Switches().limit_ms
        if result["needlessly_rejected"] and (has_its_time or not small):
            result["problems"].append(f"expected no needless rejection, not {result['needless_causes']}")
        return {"drill": self.name} | result | figures


DRILLS: dict[str, Drill] = {}


def drill(options: Callable[[bool], Options] = lambda small: Options()) -> Callable[[Script], Script]:
    """Declares a drill. The function's name is the drill's, and its docstring's first line the summary."""

    def register(script: Script) -> Script:
        name = script.__name__.rstrip("_").replace("_", "-")
        DRILLS[name] = Drill(name, (script.__doc__ or "").splitlines()[0], options, script)
        return script

    return register


def flows_again(traffic: Traffic, after: str, timeout_s: float = 60) -> None:
    """Waits for the outcomes of payments that are made only now, each way."""
    names = [traffic.pay() for _ in range(8)] + [traffic.receive()]
    traffic.wait(lambda: all(name in traffic.outcomes for name in names), f"payments to flow after {after}", timeout_s)


def count_causes(traffic: Traffic, names: list[str], timeout_s: float = 60) -> Counter[str]:
    """Waits for each outcome, and counts them by their cause or, where there is none, their state."""
    outcomes = (traffic.outcome(name, timeout_s) for name in names)
    return Counter(each.get("cause") or each["state"] for each in outcomes)


def expect_pause_under(traffic: Traffic, most_s: int, *, small: bool) -> None:
    """Checks the longest pause so far. The short form checks no timing."""
    pause_s = traffic.longest_pause_ms / 1000
    traffic.expect(small or pause_s < most_s, f"a pause under {most_s} s, not {pause_s} s")


def all_settle(traffic: Traffic) -> None:
    """Drains, and checks that nothing was rejected. The audit alone accepts a verdict on a payment."""
    traffic.drain()
    rejected = Counter(each["code"] for each in traffic.outcomes.values() if each["state"] == "rejected")
    traffic.expect(not rejected, f"no rejection, but there were {dict(rejected)}")
