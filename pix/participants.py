"""An indirect participant: its standing at the SPI, as one table, and its prefunded position."""

from typing import Literal, TypeAlias

from pix import brasilia
from pix.codes import Rejection
from pix.time import Instant
from pix.transfers import Stored

Standing: TypeAlias = Literal["unregistered", "registering", "queued", "active", "removing", "removed"]

# What moves it: our reda.014 (register) or reda.031 (remove); the SPI's reda.016 (COMP, QUED, REJT); an admi.002 or a
# message that could not be sent (failed); and the SPI's word that another now settles for it (transferred).
# fmt: off
TRANSITIONS: dict[tuple[Standing, str], Standing] = {
    ("unregistered", "register"):    "registering",
    ("removed",      "register"):    "registering",
    ("registering",  "COMP"):        "active",
    ("registering",  "QUED"):        "queued",
    ("registering",  "REJT"):        "unregistered",
    ("registering",  "failed"):      "unregistered",
    ("unregistered", "COMP"):        "active",
    ("queued",       "COMP"):        "active",
    ("queued",       "REJT"):        "unregistered",
    ("active",       "remove"):      "removing",
    ("active",       "transferred"): "removed",
    ("removing",     "COMP"):        "removed",
    ("removing",     "REJT"):        "active",
    ("removing",     "failed"):      "active",
}
# fmt: on
SETTLED_FOR: tuple[Standing, ...] = ("active", "removing")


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


class Position(Stored):
    balance_cents: int = 0
    day: str = ""
    paid_today_cents: int = 0

    def paid_on(self, instant: Instant) -> int:
        return self.paid_today_cents if self.day == str(brasilia.day_of(instant)) else 0

    def fault(self, participant: Participant, amount_cents: int, now: Instant) -> Rejection | None:
        cap_cents = participant.daily_cap_cents
        if participant.suspended or participant.standing != "active":
            return Rejection("cabine", "suspended", "DS02", "the participant is suspended, or is being removed")
        if amount_cents > self.balance_cents:
            return Rejection("cabine", "position", "AM04", f"the participant has {self.balance_cents} centavos")
        if cap_cents is not None and self.paid_on(now) + amount_cents > cap_cents:
            return Rejection("cabine", "position", "DS02", f"the participant's cap is {cap_cents} centavos a day")
        return None

    def count(self, amount_cents: int, paid_at: Instant, now: Instant) -> None:
        """Against the day's cap. A negative amount gives back, but only to the day that was charged."""
        if (day := str(brasilia.day_of(paid_at))) == str(brasilia.day_of(now)):
            self.day, self.paid_today_cents = day, self.paid_on(now) + amount_cents
