"""Replay a failure with `pytest tests/simulation -s --seed N`."""

import ast
import logging
import re
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

from cabine.pix import batches
from tests.simulation import model
from tests.simulation.history import History
from tests.simulation.planted import BUGS

SHARDS = 4
# A check that no history exercises proves nothing, so the first so many must reach each of these, and more than once.
SEEDS_FOR_SITUATIONS = 2000
# These reach the rarest, and are tried early to save time.
LIKELY_SEEDS = (556, 785, 874, 1201)
SITUATIONS = [
    "a batch left",
    "a batch left after approval",
    "a batch left on its date",
    "a batch was incomplete",
    "a batch was mixed",
    *(f"a batch failed as {cause}" for cause in ("invalid_order", "expired", "limit", "position", "stopped")),
    "left with approval",
    "left days after it was scheduled",
    "left at night, counted, after being ordered",
    "left at night, counted, after being held",
    "left at night, counted, after being scheduled",
    "left at night, exempt, after being scheduled",
    "a limit lowered while an order waits",
    "a limit raised while an order waits",
    *(f"a waiting order rejected as {cause}" for cause in ("limit", "cancelled", "not_approved", "brake", "stopped")),
    *(f"the {name} limit read after a payment failed" for name in ("daily", "company_daily", "night", "rule")),
    "a cap stopped the lane",
    "left under a cap that had changed within its window",
    "left under a participant's daily cap",
    *(f"a position's {kind}" for kind in ("funding", "payment", "reversal", "credit")),
    *(f"an order rejected as {cause}" for cause in ("position", "suspended", "rule", "dismissed")),
    *(f"a stale {action} refused" for action in ("resume", "set-controls", "adjust-participant")),
    "an approval refused while stopped",
    *(f"parked as {cause}" for cause in ("unauthenticated", "error", "matches_orphan", "unknown_operation")),
    *(f"{action} done" for action in ("stop", "resume", "withdraw", "redrive", "dismiss", "attach-order")),
    "redrive refused",
    "dismiss refused",
]


@pytest.fixture(autouse=True)
def _small_pages(monkeypatch):
    """So that a history's small batches fill some."""
    monkeypatch.setattr(batches, "_MEMBERS_PER_PAGE", 2)


@pytest.fixture(autouse=True)
def _quiet():
    """A failing stage logs a traceback for each record, which would bury a replayed history."""
    logging.disable(logging.ERROR)
    yield
    logging.disable(logging.NOTSET)


@cache
def problems_and_situations(seed):
    history = History(seed)
    return history.run(), set(history.model.reached)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_promise_holds_and_every_operation_ends_once_the_faults_stop(request, shard):
    chosen = request.config.getoption("--seed")
    if chosen is None:
        for seed in range(shard, request.config.getoption("--histories"), SHARDS):
            problems, _ = problems_and_situations(seed)
            assert not problems, f"seed {seed}"
    elif shard == 0:
        history = History(chosen)
        problems = history.run()
        print(history.story())
        assert not problems


def test_the_histories_reach_every_situation_that_the_model_checks():
    reached = Counter()
    for seed in dict.fromkeys([*LIKELY_SEEDS, *range(SEEDS_FOR_SITUATIONS)]):
        problems, situations = problems_and_situations(seed)
        assert not problems, f"seed {seed}"
        reached.update(situations)
        if not (rare := {name: reached[name] for name in SITUATIONS if reached[name] < 3}):
            break
    assert not rare


def test_a_seed_replays_exactly():
    first, second = History(7), History(7)
    first.run(), second.run()
    assert first.world.trace == second.world.trace
    assert first.world.journal == second.world.journal
    assert first.lane.read("events") != []


def test_the_model_imports_only_the_standard_library():
    nodes = list(ast.walk(ast.parse(Path(model.__file__).read_text())))
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {"." * node.level + (node.module or "") for node in nodes if isinstance(node, ast.ImportFrom)}
    assert {name.partition(".")[0] for name in modules} <= sys.stdlib_module_names


@pytest.mark.parametrize("bug", BUGS.values(), ids=BUGS)
def test_it_catches_a_planted_bug(monkeypatch, bug):
    bug.plant(monkeypatch)
    seeds = [bug.likely_seed, *range(2000)]
    assert any(re.search(bug.symptom, problem) for seed in seeds for problem in History(seed).run())
