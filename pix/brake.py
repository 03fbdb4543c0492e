"""The brake on the institution's own account: what stops an order, and the sliding windows of its caps."""

from pix.codes import Rejection
from pix.controls import Brake, Cap
from pix.time import SECOND, Instant
from pix.transfers import Stored

# A window is kept as this many slots. A slot counts until all of it has left, so a cap is never exceeded.
_SLOTS = 60

STOPPED = Rejection("cabine", "stopped", "DS02", "the lane's outgoing payments are stopped")


class LaneState(Stored, tag=True):
    """What operators have set. The treasury stage owns it, and every partition and the link keep a copy."""

    version: int = 0
    stopped: bool = False
    # When it was last stopped or resumed.
    braked_at: Instant = 0
    reason: str | None = None
    # As JSON. Until there are any, the settings' own apply.
    controls: bytes | None = None
    controls_set_at: Instant = 0
    # Whether the lane settles for each indirect participant that it has registered or removed.
    indirects: dict[str, bool] = {}


def fault(brake: Brake | None, stopped: bool, amount_cents: int, now: Instant) -> Rejection | None:
    if stopped:
        return STOPPED
    if brake and brake.largest_cents is not None and amount_cents > brake.largest_cents:
        return Rejection("cabine", "brake", "DS02", f"the lane's largest payment is {brake.largest_cents} centavos")
    if brake and brake.day_of(now) is None:
        return Rejection("cabine", "brake", "DS02", f"the lane pays only from {brake.start} to {brake.end}")
    return None


class Outflow(Stored):
    # By the window's seconds, then by slot: a count, and centavos.
    windows: dict[int, dict[int, tuple[int, int]]] = {}

    def used(self, cap: Cap, now: Instant) -> tuple[int, int]:
        first = _slot(cap.window_seconds, now - cap.window_seconds * SECOND)
        slots = [each for slot, each in self.windows.get(cap.window_seconds, {}).items() if slot >= first]
        return sum([count for count, _ in slots]), sum([cents for _, cents in slots])

    def passed(self, caps: list[Cap], amount_cents: int, now: Instant) -> str | None:
        """Which cap one more payment would pass, if any."""
        for cap in caps:
            count, cents = self.used(cap, now)
            if cap.count is not None and count + 1 > cap.count:
                return f"{cap.count} payments in {cap.window_seconds} s"
            if cap.amount_cents is not None and cents + amount_cents > cap.amount_cents:
                return f"{cap.amount_cents} centavos in {cap.window_seconds} s"
        return None

    def add(self, caps: list[Cap], amount_cents: int, now: Instant) -> None:
        windows = {}
        for seconds in {cap.window_seconds for cap in caps}:
            slot, slots = _slot(seconds, now), self.windows.get(seconds, {})
            if slot not in slots:
                slots = {each: used for each, used in slots.items() if each >= slot - _SLOTS - 1}
            count, cents = slots.get(slot, (0, 0))
            windows[seconds] = slots | {slot: (count + 1, cents + amount_cents)}
        self.windows = windows

    def give_back(self, amount_cents: int, added_at: Instant) -> None:
        for seconds, slots in self.windows.items():
            if used := slots.get(_slot(seconds, added_at)):
                slots[_slot(seconds, added_at)] = max(0, used[0] - 1), max(0, used[1] - amount_cents)


def _slot(window_seconds: int, instant: Instant) -> int:
    return instant * _SLOTS // (window_seconds * SECOND)
