"""A proposal, as one table: an action that takes two operators, from the first one's word to the second's.

The stage that would obey the action checks it twice. When it is made, the stage tries it and undoes it, and notes the
version of what it changes. When it is confirmed, the stage obeys only if that version still stands, so nothing that
the two operators have not seen is ever overwritten.
"""

from typing import Literal

from cabine.pix.facts import Inadmissible
from cabine.pix.time import DAY, Instant

LIFETIME_MS = DAY

type State = Literal["checking", "open", "closed"]
type Event = Literal["checked", "confirmed", "withdrawn"]

# One that fails its first check stays `checking`, where nobody can confirm it, until it is forgotten.
# fmt: off
TRANSITIONS: dict[tuple[State, Event], State] = {
    ("checking", "checked"):   "open",
    ("open",     "confirmed"): "closed",
    ("open",     "withdrawn"): "closed",
}
# fmt: on


def after(state: State, event: Event, made_at: Instant, now: Instant) -> State | None:
    """The next state, or None if the event is not allowed. A lapsed proposal allows none, even before its timer."""
    return TRANSITIONS.get((state, event)) if now < made_at + LIFETIME_MS else None


def check_operator(event: Event, *, role: str, proposer: str, operator: str, operator_roles: list[str]) -> None:
    """Raises unless this operator may confirm, or withdraw, a proposal that takes `role`."""
    if role not in operator_roles:
        raise Inadmissible("not_allowed", f"this proposal takes the role `{role}`")
    if event == "confirmed" and operator == proposer:
        raise Inadmissible("not_allowed", "whoever proposed it cannot confirm it")


def check_version(*, proposed_for: str | None, current: str | None) -> None:
    """Raises if what a proposal changes is no longer as it was when the proposal was made."""
    if proposed_for != current:
        raise Inadmissible("not_allowed", "what it would change has changed since it was proposed: propose it again")
