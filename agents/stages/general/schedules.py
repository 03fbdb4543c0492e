"""When the lane asks the SPI about the Conta PI of its own accord.

schedule/balance            every few minutes
schedule/statement          once a day, gives each day that has ended a row of its own:
schedule/statement/<day>    asks every hour, until that day's file has been read
schedule/closing            the same two kinds of row, for each day's closing balance
"""

from collections.abc import Callable
from datetime import date, timedelta
from typing import NamedTuple

from cabine.agents.contracts import topics
from cabine.agents.contracts.records import Reschedule, Start
from cabine.agents.stages.stage import Stage
from cabine.pix import brasilia
from cabine.pix.time import DAY, HOUR, MINUTE, Instant
from cabine.streams.processor import Emission
from cabine.tables.rows import Request, Schedule

_ASK_AGAIN_MS = HOUR
# So that a clock that is a little fast does not ask about a day that the SPI has not closed.
_CLOSING_AFTER_MS = MINUTE
_STATEMENTS_OWED_DAYS = 7


class _Daily(NamedTuple):
    after_midnight_ms: int
    # For how many days a day is still asked about. A lane that was down catches up as far back as this.
    owed_days: int


def _day_key(purpose: str, day: str) -> str:
    return f"schedule/{purpose}/{day}"


def reschedule(request: Request, next_at: Instant | None) -> Emission:
    """The record that has the request's day asked about again at that instant or, with None, no more."""
    return topics.general, _day_key(request.purpose, request.subject), Reschedule(next_at)


class Schedules:
    def __init__(self, stage: Stage, ask: Callable[[str, str], object]) -> None:
        """`ask` takes a request's purpose and subject."""
        self._stage = stage
        self._ask = ask
        self._rows = stage.tables.schedules
        conta_pi = stage.setup.conta_pi
        self._balance_every_ms = conta_pi.balance_every_ms
        self._daily: dict[str, _Daily] = {}
        if conta_pi.balance_every_ms:
            self._daily["closing"] = _Daily(_CLOSING_AFTER_MS, owed_days=1)
            stage.processor.start_records.append((topics.general, "schedule/balance", Start()))
        if conta_pi.statement_after_ms is not None:
            self._daily["statement"] = _Daily(conta_pi.statement_after_ms, owed_days=_STATEMENTS_OWED_DAYS)
        stage.processor.start_records += [(topics.general, f"schedule/{purpose}", Start()) for purpose in self._daily]
        stage.takes(topics.general, Start, self._start)
        stage.takes(topics.general, Reschedule, self._reschedule)
        self._rows.on_due(topics.general, self._on_time)

    def _start(self, key: str, start: Start) -> None:
        done = start.done or (self._rows.find(key) or Schedule(0)).done
        self._rows[key] = Schedule(self._stage.now, done)

    def _reschedule(self, key: str, record: Reschedule) -> None:
        if key not in self._rows:
            return
        if record.next_at is None:
            del self._rows[key]
        else:
            self._rows[key] = Schedule(record.next_at)

    def _on_time(self, key: str, row: Schedule, as_of: Instant) -> None:
        purpose, _, day = key.removeprefix("schedule/").partition("/")
        if purpose == "balance" and self._balance_every_ms:
            self._ask("balance", "")
            self._rows[key] = Schedule(self._stage.now + self._balance_every_ms)
        elif purpose not in self._daily:
            del self._rows[key]
        elif not day:
            self._add_days(key, row, purpose)
        elif date.fromisoformat(day) < self._owed(self._daily[purpose])[0]:
            del self._rows[key]
        else:
            self._ask_about_day(purpose, day)

    def _ask_about_day(self, purpose: str, day: str) -> None:
        self._ask(purpose, day)
        self._rows[_day_key(purpose, day)] = Schedule(self._stage.now + _ASK_AGAIN_MS)

    def _owed(self, daily: _Daily) -> list[date]:
        """The days that have ended and may still be asked about, oldest first."""
        today = brasilia.day_of(self._stage.now - daily.after_midnight_ms)
        return [today - timedelta(days=age) for age in range(daily.owed_days, 0, -1)]

    def _add_days(self, key: str, row: Schedule, purpose: str) -> None:
        daily = self._daily[purpose]
        owed = self._owed(daily)
        latest = owed[-1]
        # A new lane starts from yesterday.
        for day in [latest] if row.done is None else [each for each in owed if str(each) > row.done]:
            self._ask_about_day(purpose, str(day))
        self._rows[key] = Schedule(brasilia.midnight(latest) + 2 * DAY + daily.after_midnight_ms, done=str(latest))
