"""Explains which of a lane's rules applies to an order, and why."""

from typing import Any

import msgspec

from cabine.agents.contracts import topics
from cabine.config import lanes
from cabine.config.settings import Settings
from cabine.pix import alcada, rule_index
from cabine.pix.brake import LaneState
from cabine.pix.controls import Controls, Rule
from cabine.pix.facts import Party, Screening
from cabine.pix.time import Instant
from cabine.pix.transfers import Context, Payment, Return
from cabine.streams.layout import Follower


def in_force(settings: Settings, ispb: str) -> Controls:
    """The controls that operators last set, or else those in the settings."""
    with Follower(lanes.attached(settings, ispb), topics.lane_state, LaneState()) as follower:
        stored = follower.latest.controls
    return msgspec.json.decode(stored, type=Controls) if stored else settings.lanes[ispb].controls


def explain(
    controls: Controls, *, kind: str, amount_cents: int, institution: str, client: str, context: Context, at: Instant
) -> dict[str, Any]:
    """The decision on such an order, and each rule's part in it, for an account that has spent nothing yet."""
    payer = Party(ispb=institution, document="", branch=None, account="")
    order = Screening(
        operation_key="",
        transfer=Payment(amount_cents) if kind == "payment" else Return(amount_cents),
        payer=payer,
        receiver=payer,
        client_id=client,
        context=context,
        deadline_at=0,
    )
    ruling = alcada.ruling(controls, order, {}, at)
    winner = ruling.rule if ruling else None
    rules = [
        {
            "rule": rule.name,
            "applies": rule is winner,
            "why": rule_index.mismatch(rule, order, at, controls.holidays) or _among_those_that_fit(rule, winner),
        }
        for rule in controls.rules
    ]
    if ruling is None:
        return {"rule": None, "decision": "passes", "why": "no rule fits", "approvals": 0, "rules": rules}
    return {
        "rule": ruling.rule.name,
        "decision": _decision(ruling),
        "why": ruling.breach or "it is within the rule",
        "approvals": ruling.approvals_needed,
        "rules": rules,
    }


def _among_those_that_fit(rule: Rule, winner: Rule | None) -> str:
    """Why a rule that fits the order applies, or does not."""
    if winner is None or rule is winner:
        return "it is the most particular that fits"
    if rule_index.precedence(rule) == rule_index.precedence(winner):
        return f"it fits, but {winner.name} comes first in the list"
    return f"it fits, but {winner.name} is more particular"


def _decision(ruling: alcada.Ruling) -> str:
    if ruling.rejects:
        return "rejected"
    return "held" if ruling.approvals_needed else "passes"
