"""What operators and customers set once and count on for years, for the drills that must not lose it."""

from msgspec import convert

from cabine.agents.contracts import actions
from cabine.pix.controls import Controls
from cabine.sandbox.bank.operators import Operators
from cabine.sandbox.drills.controls import ACCOUNT, rule_for_racer
from cabine.sandbox.system import INDIRECT_ISPB
from cabine.sandbox.traffic import Json, Traffic

SETTINGS: Json = {"indirect_participants": [INDIRECT_ISPB]}
POSITION_CENTS = 7777_00
_ACCOUNT = ACCOUNT | {"payer_branch": "1"}


def set_up(traffic: Traffic) -> Json:
    """Sets controls under which the user `racer` needs an approver, a customer's limit and a position. Returns them."""
    controls = convert(rule_for_racer(maximum_cents=0, approvals=1)["controls"], Controls)
    with Operators(traffic) as operators:
        for action in (
            actions.SetControls(controls),
            actions.SetCustomerLimit(limit="daily", value=123_45, **_ACCOUNT),
            actions.FundParticipant(INDIRECT_ISPB, POSITION_CENTS),
        ):
            traffic.expect(operators.do(action)["state"] == "done", f"`{action.name}` to be done")
    found = look_up(traffic)
    is_set = (found["source"], found["daily_cents"], found["position_cents"]) == ("operators", 123_45, POSITION_CENTS)
    traffic.expect(is_set, f"the controls, the limit and the position to be set, not {found}")
    return found


def look_up(traffic: Traffic) -> Json:
    """Asks the lane's own tables. A centavo is added to the position and taken back, since that answers with it."""
    with Operators(traffic) as operators:
        operators.do(actions.FundParticipant(INDIRECT_ISPB, 1))
        position = operators.do(actions.FundParticipant(INDIRECT_ISPB, 1, withdrawal=True))
        limits = operators.do(actions.RemainingLimits(**_ACCOUNT))
        shown = operators.views("lane").get("state", {})
    return {
        "controls": shown.get("controls"),
        "source": shown.get("source"),
        "daily_cents": limits.get("remaining_cents", {}).get("daily"),
        "position_cents": position.get("balance_cents"),
    }


def expect_unchanged(traffic: Traffic, before: Json) -> None:
    now = look_up(traffic)
    traffic.expect(now == before, f"the controls, the limit and the position to be as they were, not {now}")
