"""The auditor's count of needless rejections: payments that ran out of time though all they needed was there.

A rejection that is somebody's verdict on the payment, such as a limit or a closed account, is not counted. One for lack
of time is needless unless the simulator was told to cause it, the bank's service really took too long, an outage met
the payment, or ICOM's bucket was being spent as fast as it refilled for all of the payment's time.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

_OF_THE_BANK = ("core_silent", "antifraud_unavailable")
_OF_TIME = (*_OF_THE_BANK, "out_of_time", "stale", "overloaded", "not_found")
_TIMEOUT_CODES = ("AB03", "AB11")
# How long a payment has to be sent, by default.
_PRIORITY_WINDOW_S = 30
_OTHER_WINDOW_S = 600
# The SPI gives it this much more to settle.
_SPI_EXTRA_S = 10
# Of a window, what no sender can use: the time to read the order, and to get it to ICOM.
_UNUSABLE_S = 4
# An answer that the service begins this close to its deadline may not arrive in time.
_ANSWER_MS = 500


@dataclass(frozen=True)
class Conditions:
    """What the lane's counterparties were able to do."""

    # From the ledger.
    doomed: Sequence[str]
    tokens_spent: Mapping[str, float]
    refill_per_second: float
    # How long the bank's services took over an operation, and the deadline for each cause of `_OF_THE_BANK`.
    delays_ms: Mapping[str, int]
    deadlines_ms: Mapping[str, int]
    # From when to when, in seconds since 1970, something was down that no payment can do without.
    outages: Sequence[tuple[float, float]]


def needless(rejections: Iterable[Json], conditions: Conditions) -> list[Json]:
    """Of the events that rejected an operation, those that had no need to."""
    doomed = set(conditions.doomed)
    return [
        event
        for event in rejections
        if _is_for_lack_of_time(event) and event["operation_id"] not in doomed and not _is_excused(event, conditions)
    ]


def _is_for_lack_of_time(event: Json) -> bool:
    return event["cause"] in _OF_TIME or (event["cause"] == "refused" and event["code"] in _TIMEOUT_CODES)


def _is_excused(event: Json, conditions: Conditions) -> bool:
    cause = event["cause"]
    delay_ms = conditions.delays_ms.get(event["operation_id"])
    if cause in _OF_THE_BANK and delay_ms and delay_ms >= conditions.deadlines_ms[cause] - _ANSWER_MS:
        return True
    began_s = (event["accepted_at"] or event["issued_at"] or event["created_at"]).timestamp()
    window_s = _PRIORITY_WINDOW_S if event["priority"] == "PAGPRI" else _OTHER_WINDOW_S
    ended_s = min(event["finished_at"].timestamp(), began_s + window_s + _SPI_EXTRA_S)
    if any(start_s <= ended_s and began_s <= end_s for start_s, end_s in conditions.outages):
        return True
    if event["direction"] == "incoming" or cause in _OF_THE_BANK:
        return False
    seconds = range(int(began_s), int(began_s) + window_s + 1)
    spent = sum(conditions.tokens_spent.get(str(second), 0) for second in seconds)
    return spent >= conditions.refill_per_second * (window_s - _UNUSABLE_S)
