"""The time, and the guard that keeps a wrong one from being acted on.

A clock that leaps ahead would expire rows, and take "no such entry" for final while a link may still post. One that
falls behind would post what has been rejected. So a process works only once its clock has agreed with Kafka's, and ends
at the first reading after a leap.
"""

import time

from cabine.streams.errors import Misconfigured, crash

# A worker this far ahead and a link this far behind still fit in the 40 s that follow every `send_by`.
TOLERANCE_MS = 15_000

# The wall clock less the monotonic one, which nobody can set, when it was last found right.
_offset_ms: int | None = None


def wall_clock() -> int:
    now = time.time_ns() // 1_000_000
    if _offset_ms is not None and abs(leap_ms := now - _monotonic_ms() - _offset_ms) > TOLERANCE_MS:
        crash(Misconfigured(f"this machine's clock has leapt by {leap_ms // 1000} s"))
    return now


def guard(right_now: int) -> None:
    """From here on, the clock must keep within the tolerance of one that now says `right_now`."""
    global _offset_ms
    _offset_ms = right_now - _monotonic_ms()


def _monotonic_ms() -> int:
    return time.monotonic_ns() // 1_000_000
