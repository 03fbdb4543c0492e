"""A batch: orders from one payer account that leave together, or fail together.

Its members' limits are kept by account, but nothing stops a core from sending members with different accounts, or one
that is rejected before it reaches the limits. So a batch is known in two places:

- Its `Roll`, by client and batch id, hears of every member first. It fails the batch as soon as it cannot be whole.
- Its `Batch`, beside the payer's account, knows which members are there and whether each is ready. pix/holds.py asks it
  when they may leave.
"""

from typing import Literal, NamedTuple

from cabine.pix.codes import Rejection
from cabine.pix.time import DAY, MINUTE, Instant
from cabine.pix.transfers import Stored

# How long a batch's id stays taken.
KEPT_MS = DAY
# A core sends a batch at once, so one that still lacks members after this long needs a person.
INCOMPLETE_AFTER_MS = 10 * MINUTE
# A stored batch counts by it, so only a new format may change it.
_MEMBERS_PER_PAGE = 10

FAILED = Rejection(by="cabine", cause="batch", detail="another order of its batch failed")
CLOSED = Rejection(by="cabine", cause="batch", detail="its batch has failed, or has all of its orders already")
MIXED = Rejection(by="cabine", cause="batch", detail="the orders of its batch are not all from one payer account")
UNEVEN = Rejection(by="cabine", cause="batch", detail="the orders of its batch differ in batch_size or send_at")

type State = Literal["gathering", "full", "closed"]
type Event = Literal["member_came", "member_lost", "member_failed", "all_passed"]

# A member is lost if it ends before it has joined, and fails if it ends afterwards. A gathering batch becomes full with
# its last member.
# fmt: off
TRANSITIONS: dict[tuple[State, Event], State] = {
    ("gathering", "member_came"):   "gathering",
    ("gathering", "member_lost"):   "closed",
    ("gathering", "member_failed"): "closed",
    ("full",      "member_failed"): "closed",
    ("full",      "all_passed"):    "closed",
}
# fmt: on


class Batch(Stored):
    size: int
    expires_at: Instant
    # The latest members, by hold key: whether it has all the approvals that it needs.
    members: dict[str, bool] = {}
    over: bool = False
    alert_at: Instant | None = None
    # Earlier members are in pages, so that each costs the same however large its batch. Format 1 has no pages.
    pages_key: str | None = None
    pages: int = 0
    held_in_pages: int = 0

    @property
    def count(self) -> int:
        return self.pages * _MEMBERS_PER_PAGE + len(self.members)

    @property
    def due_at(self) -> Instant:
        return self.alert_at if self.alert_at and self.state == "gathering" else self.expires_at

    @property
    def state(self) -> State:
        if self.over:
            return "closed"
        return "full" if self.count >= self.size else "gathering"

    @property
    def may_leave(self) -> bool:
        return self.state != "gathering" and not self.held_in_pages and all(self.members.values())

    def move(self, event: Event) -> bool:
        """Follows the table, and says whether it allows the event."""
        state = TRANSITIONS.get((self.state, event))
        if state == "closed":
            self.over = True
        return state is not None

    def note_judged(self, key: str, *, was_held: bool, is_held: bool) -> None:
        if key in self.members:
            self.members[key] = not is_held
        else:
            self.held_in_pages += is_held - was_held

    def turn_page(self) -> list[str] | None:
        """Takes out the latest members, if they fill a page. The caller stores them as its last."""
        if self.pages_key is None or len(self.members) < _MEMBERS_PER_PAGE:
            return None
        keys = list(self.members)
        self.pages += 1
        self.held_in_pages += sum(not is_approved for is_approved in self.members.values())
        self.members = {}
        return keys


class Page(Stored):
    keys: list[str]
    expires_at: Instant


class Member(NamedTuple):
    """What a batch's orders must agree on."""

    # None for a return of an unknown payment, which has no account.
    account_key: str | None
    size: int
    send_at: Instant
    is_rejected: bool


class Roll(Stored):
    """The count of a batch's members, over all payer accounts. The first member says what the rest must agree with."""

    expires_at: Instant
    account_key: str | None
    size: int
    send_at: Instant
    count: int = 0
    failure: Rejection | None = None


def count_member(roll: Roll | None, member: Member, now: Instant) -> Roll:
    """Counts one member in."""
    is_full = roll is not None and 0 < roll.size <= roll.count
    if roll is not None and is_full and member.account_key == roll.account_key:
        return roll
    # Once a batch has had all its members, another account may use its id.
    if roll is None or is_full:
        roll = Roll(expires_at=now + KEPT_MS, account_key=member.account_key, size=member.size, send_at=member.send_at)
    roll.count += 1
    roll.failure = roll.failure or _failure(roll, member, now)
    return roll


def _failure(roll: Roll, member: Member, now: Instant) -> Rejection | None:
    if member.is_rejected:
        return FAILED
    if member.account_key != roll.account_key:
        return MIXED
    # Dates that have passed are all the same: now.
    if member.size != roll.size or max(member.send_at, now) != max(roll.send_at, now):
        return UNEVEN
    return None
