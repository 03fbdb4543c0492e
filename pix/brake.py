"""The brake on the institution's own account: what stops an order, and the sliding windows of its caps."""

from cabine.pix.codes import Rejection
from cabine.pix.controls import LONGEST_WINDOW_SECONDS, Brake, Cap
from cabine.pix.time import SECOND, Instant
from cabine.pix.transfers import Stored

# A window is kept as this many slots. A slot counts until all of it has left, so a cap is never exceeded.
_SLOTS = 60
# These windows are kept whatever the caps are, so that a cap with a new window finds what has already left.
_STANDING_WINDOWS_SECONDS = (3600, 86_400, LONGEST_WINDOW_SECONDS)

STOPPED = Rejection(by="cabine", cause="stopped", code="DS02", detail="the lane's outgoing payments are stopped")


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
    # These count changes, so that a proposal is confirmed only against the state that it was made for.
    brake_version: int = 0
    controls_version: int = 0
    # After the loss of a site: the mirror that it was restored from, and whose positions operators have yet to confirm.
    restored_from: str | None = None
    unconfirmed: list[str] = []


def closure(brake: Brake | None, stopped: bool, now: Instant) -> Rejection | None:
    """Why nothing may leave the lane just now: it is stopped, or outside its operating hours."""
    if stopped:
        return STOPPED
    if brake and brake.day_of(now) is None:
        return Rejection(
            by="cabine", cause="brake", code="DS02", detail=f"the lane pays only from {brake.start} to {brake.end}"
        )
    return None


def fault(brake: Brake | None, stopped: bool, amount_cents: int, now: Instant) -> Rejection | None:
    """Why this amount may not leave now. The caps are the treasury's to check."""
    if not stopped and brake and brake.largest_cents is not None and amount_cents > brake.largest_cents:
        return Rejection(
            by="cabine",
            cause="brake",
            code="DS02",
            detail=f"the lane's largest payment is {brake.largest_cents} centavos",
        )
    return closure(brake, stopped, now)


class Outflow(Stored):
    """What has left the lane lately."""

    # By the window's seconds, then by slot: a count, and centavos.
    windows: dict[int, dict[int, tuple[int, int]]] = {}
    # For a window that was opened after money had left: since when it has been counting.
    opened_at: dict[int, Instant] = {}

    def used(self, cap: Cap, now: Instant) -> tuple[int, int]:
        """The count and the centavos in a cap's window, from the finest window that has counted all of that time."""
        start = now - cap.window_seconds * SECOND
        whole = [
            seconds
            for seconds in self.windows
            if seconds >= cap.window_seconds and self.opened_at.get(seconds, 0) < start
        ]
        sums = [self._since(seconds, start) for seconds in ([min(whole)] if whole else self.windows)]
        return max((count for count, _ in sums), default=0), max((cents for _, cents in sums), default=0)

    def exceeded_cap(self, caps: list[Cap], amounts_cents: list[int], now: Instant) -> str | None:
        """Which cap these payments would pass together, if any."""
        for cap in caps:
            count, cents = self.used(cap, now)
            if cap.count is not None and count + len(amounts_cents) > cap.count:
                return f"{cap.count} payments in {cap.window_seconds} s"
            if cap.amount_cents is not None and cents + sum(amounts_cents) > cap.amount_cents:
                return f"{cap.amount_cents} centavos in {cap.window_seconds} s"
        return None

    def add(self, caps: list[Cap], amounts_cents: list[int], now: Instant) -> None:
        """Counts payments that leave now, in every window."""
        self._keep_windows_for(caps, now)
        for seconds, slots in self.windows.items():
            slot = _slot(seconds, now)
            if slot not in slots:
                for old in [each for each in slots if each < slot - _SLOTS - 1]:
                    del slots[old]
            count, cents = slots.get(slot, (0, 0))
            slots[slot] = count + len(amounts_cents), cents + sum(amounts_cents)

    def give_back(self, amount_cents: int, added_at: Instant) -> None:
        """Takes a payment that has failed out of the windows that counted it."""
        for seconds, slots in self.windows.items():
            slot = _slot(seconds, added_at)
            if slot in slots and added_at >= self.opened_at.get(seconds, 0):
                count, cents = slots[slot]
                slots[slot] = max(0, count - 1), max(0, cents - amount_cents)

    def _since(self, seconds: int, start: Instant) -> tuple[int, int]:
        """The count and the centavos in one window, from `start` on."""
        first = _slot(seconds, start)
        slots = [each for slot, each in self.windows[seconds].items() if slot >= first]
        return sum([count for count, _ in slots]), sum([cents for _, cents in slots])

    def _keep_windows_for(self, caps: list[Cap], now: Instant) -> None:
        wanted = {*_STANDING_WINDOWS_SECONDS, *(cap.window_seconds for cap in caps)}
        money_has_left = bool(self.windows)
        for seconds in sorted(wanted - self.windows.keys()):
            self.windows[seconds] = {}
            if money_has_left:
                self.opened_at[seconds] = now
        # A former cap's window goes only once the standing ones know all that it does.
        for seconds in self.windows.keys() - wanted:
            if self.opened_at.get(LONGEST_WINDOW_SECONDS, 0) < now - seconds * SECOND:
                del self.windows[seconds]
                self.opened_at.pop(seconds, None)


def _slot(window_seconds: int, instant: Instant) -> int:
    return instant * _SLOTS // (window_seconds * SECOND)
