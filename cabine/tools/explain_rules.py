"""Explains which of a lane's rules applies to an order, and why."""

from typing import Any

import msgspec

from cabine.agents.contracts import topics
from cabine.config import lanes
from cabine.config.settings import Settings
from cabine.pix import alcada
from cabine.pix.brake import LaneState
from cabine.pix.controls import Controls
from cabine.pix.facts import Party, Screening
from cabine.pix.time import Instant
from cabine.pix.transfers import Context, Payment, Return
from cabine.streams.layout import Follower


def in_force(settings: Settings, ispb: str) -> Controls:
    with Follower(lanes.attached(settings, ispb), topics.lane_state, LaneState()) as follower:
        stored = follower.latest.controls
    return msgspec.json.decode(stored, type=Controls) if stored else settings.lanes[ispb].controls


def explain(
    controls: Controls, kind: str, amount_cents: int, institution: str, client: str, context: Context, at: Instant
) -> dict[str, Any]:
    """For an account that has spent nothing in the period."""
    payer = Party(institution, "", None, "")
    order = Screening("", (Payment if kind == "payment" else Return)(amount_cents), payer, payer, client, context, 0)
    ruling = alcada.ruling(controls, order, {}, at)
    winner = ruling.rule if ruling else None
    rules = []
    for rule in controls.rules:
        why = alcada.mismatch(rule, order, at, controls.holidays)
        if why is None and winner is not None and rule is not winner:
            tie = alcada.precedence(rule) == alcada.precedence(winner)
            why = f"it fits, but {winner.name} " + ("comes first in the list" if tie else "is more particular")
        rules.append(
            {"rule": rule.name, "applies": rule is winner, "why": why or "it is the most particular that fits"}
        )
    if ruling is None:
        return {"rule": None, "decision": "passes", "why": "no rule fits", "approvals": 0, "rules": rules}
    return {
        "rule": ruling.rule.name,
        "decision": "rejected" if ruling.rejects else "held" if ruling.approvals_needed else "passes",
        "why": ruling.breach or "it is within the rule",
        "approvals": ruling.approvals_needed,
        "rules": rules,
    }
