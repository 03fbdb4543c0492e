"""Replay a failure with `pytest tests/simulation -s --seed N`."""

import pytest

from pix import alcada, codes, inquiry, limits, returns
from tests.simulation.history import History

SHARDS = 4


@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_promise_holds_and_every_operation_ends_once_the_faults_stop(request, shard):
    chosen = request.config.getoption("--seed")
    for seed in range(shard, request.config.getoption("--histories"), SHARDS) if chosen is None else [chosen][shard:]:
        history = History(seed)
        problems = history.run()
        if chosen is not None:
            events = [
                (e["occurred_at"], e["operation_id"], e["event"], e["status"]) for e in history.lane.read("events")
            ]
            print(history.switches, *sorted(history.trace + events, key=lambda line: line[0]), sep="\n")
        assert not problems, f"seed {seed}"


def test_a_seed_replays_exactly():
    first, second = History(7), History(7)
    first.run(), second.run()
    assert first.trace == second.trace
    assert first.lane.read("events") == second.lane.read("events") != []


def _forgets_paused_links(operation, timing):
    return (operation.received_at or operation.deadline_at) + timing.spi_limit_ms


@pytest.mark.parametrize(
    ("module", "name", "bug", "symptom"),
    [
        (inquiry, "conclusive_from", _forgets_paused_links, "has state rejected, but at the SPI settled"),
        (codes, "needs_confirming", lambda code: False, "has state rejected, but at the SPI settled"),
        (returns, "reserve", lambda step: None, "more than it paid"),
        (inquiry, "on_time", lambda step: setattr(step.operation, "ask_at", None), "has no outcome"),
        (
            limits.Account,
            "add",
            lambda self, amounts, sign, now, add=limits.Account.add: add(self, amounts, max(sign, 0), now),
            "stay charged",
        ),
        (alcada, "breach", lambda *arguments: None, "without approval"),
    ],
    ids=[
        "a paused link is forgotten",
        "a copy's RJCT is believed",
        "pending returns are not counted",
        "nobody asks",
        "a limit is not given back",
        "no rule holds an order",
    ],
)
def test_it_catches_a_planted_bug(monkeypatch, module, name, bug, symptom):
    monkeypatch.setattr(module, name, bug)
    assert any(symptom in problem for seed in range(2000) for problem in History(seed).run())
