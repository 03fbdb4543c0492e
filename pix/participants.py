"""An indirect participant: its standing at the SPI, as one table, and its prefunded position."""

from typing import Literal

from cabine.pix import brasilia
from cabine.pix.codes import Rejection
from cabine.pix.time import HOUR, Instant
from cabine.pix.transfers import Stored

type Standing = Literal["unregistered", "registering", "queued", "active", "removing", "removed"]

# What moves it:
#   register, remove            our reda.014 and reda.031
#   registered, deregistered    the SPI's COMP for each, however late it comes. Also, for the second, its word that
#                               another settles for the participant, or that this lane does not
#   QUED, REJT                  its other answers
#   failed, unanswered          an admi.002, or a message that could not be sent; and no answer in time
# fmt: off
TRANSITIONS: dict[tuple[Standing, str], Standing] = {
    ("unregistered", "register"):     "registering",
    ("removed",      "register"):     "registering",
    ("registering",  "registered"):   "active",
    ("registering",  "QUED"):         "queued",
    ("registering",  "REJT"):         "unregistered",
    ("registering",  "failed"):       "unregistered",
    ("registering",  "unanswered"):   "unregistered",
    ("unregistered", "registered"):   "active",
    ("unregistered", "QUED"):         "queued",
    ("queued",       "registered"):   "active",
    ("queued",       "REJT"):         "unregistered",
    ("queued",       "failed"):       "unregistered",
    ("queued",       "unanswered"):   "unregistered",
    ("active",       "remove"):       "removing",
    ("active",       "deregistered"): "removed",
    ("removing",     "deregistered"): "removed",
    ("removing",     "REJT"):         "active",
    ("removing",     "failed"):       "active",
    ("removing",     "unanswered"):   "active",
}
# fmt: on
SETTLED_FOR: tuple[Standing, ...] = ("active", "removing")
# How long each standing waits for the SPI. A queued one's present settler has 24 hours to release it.
WAITS_MS: dict[Standing, int] = {"registering": HOUR, "removing": HOUR, "queued": 25 * HOUR}
# The participant is unknown, has no link to a settler, or has another one.
_NOT_OURS_REASONS = ("CAI4", "IND3", "IND4")


def trigger_of(request: str, answer: str, reason: str | None) -> str:
    """What the answer to a request to `register` or `remove` means for the participant."""
    if request == "register":
        return "registered" if answer == "COMP" else answer
    return "deregistered" if answer == "COMP" or (answer == "REJT" and reason in _NOT_OURS_REASONS) else answer


class Participant(Stored):
    standing: Standing = "unregistered"
    # The MsgId of our latest request about it, and the SPI's reason if that was refused.
    request_id: str | None = None
    reason: str | None = None
    # From a reda.017: when its present settler must have released it.
    deadline_at: Instant | None = None
    suspended: bool = False
    daily_cap_cents: int | None = None
    changed_at: Instant = 0
    # Counts changes, so that a proposal is confirmed only against the state that it was made for.
    version: int = 0
    # While it waits for the SPI: when to stop waiting.
    answer_by: Instant | None = None

    def move(self, trigger: str, reason: str | None, now: Instant) -> bool:
        """Follows the table, and says whether it allows the trigger."""
        standing = TRANSITIONS.get((self.standing, trigger))
        if standing is None:
            return False
        # The SPI may have removed it, and operators wanted it to pay no more.
        if (self.standing, trigger) == ("removing", "unanswered"):
            self.suspended = True
        self.standing = standing
        self.reason = reason
        self.deadline_at = None
        self.answer_by = now + WAITS_MS[standing] if standing in WAITS_MS else None
        return True


class Position(Stored):
    """An indirect participant's prefunded balance, and what it has paid on `day`."""

    balance_cents: int = 0
    day: str = ""
    paid_today_cents: int = 0

    def paid_on(self, instant: Instant) -> int:
        return self.paid_today_cents if self.day == str(brasilia.day_of(instant)) else 0

    def fault(self, participant: Participant, amount_cents: int, now: Instant) -> Rejection | None:
        """Why the participant may not pay this amount now, or None if it may."""
        cap_cents = participant.daily_cap_cents
        if participant.suspended or participant.standing != "active":
            return Rejection(
                by="cabine", cause="suspended", code="DS02", detail="the participant is suspended, or is being removed"
            )
        if amount_cents > self.balance_cents:
            return Rejection(
                by="cabine", cause="position", code="AM04", detail=f"the participant has {self.balance_cents} centavos"
            )
        if cap_cents is not None and self.paid_on(now) + amount_cents > cap_cents:
            return Rejection(
                by="cabine",
                cause="position",
                code="DS02",
                detail=f"the participant's cap is {cap_cents} centavos a day",
            )
        return None

    def count(self, amount_cents: int, paid_at: Instant, now: Instant) -> None:
        """Counts a payment against the day's cap. A negative amount gives back, but only to the day it was charged."""
        today = brasilia.day_of(now)
        if brasilia.day_of(paid_at) == today:
            self.paid_today_cents = self.paid_on(now) + amount_cents
            self.day = str(today)
