"""When the lane asks the SPI about the Conta PI of its own accord.

schedule/balance            every few minutes
schedule/statement          once a day, gives each day that has ended a row of its own:
schedule/statement/<day>    asks every hour, until that day's file has been read
schedule/closing            the same two kinds of row, for each day's closing balance
"""

from datetime import date, timedelta
from typing import NamedTuple

from cabine.agents import topology
from cabine.agents.base.setup import Setup
from cabine.agents.base.task import Task
from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import Command
from cabine.agents.contracts.records import Reschedule, Start
from cabine.pix import brasilia
from cabine.pix.time import DAY, HOUR, MINUTE, Instant
from cabine.tables import Tables
from cabine.tables.general import Request
from cabine.tables.timers import Schedule

_ASK_AGAIN_MS = HOUR
# So that a clock that is a little fast does not ask about a day that the SPI has not closed.
_CLOSING_AFTER_MS = MINUTE
_STATEMENTS_OWED_DAYS = 7


class _Daily(NamedTuple):
    after_midnight_ms: int
    # For how many days a day is still asked about. A lane that was down catches up as far back as this.
    owed_days: int

    def owed(self, now: Instant) -> list[date]:
        """The days that have ended and may still be asked about, oldest first."""
        today = brasilia.day_of(now - self.after_midnight_ms)
        return [today - timedelta(days=age) for age in range(self.owed_days, 0, -1)]


def _daily_schedules(setup: Setup) -> dict[str, _Daily]:
    """Those that the settings turn on, by purpose."""
    daily = {}
    if setup.conta_pi.balance_every_ms:
        daily["closing"] = _Daily(_CLOSING_AFTER_MS, owed_days=1)
    if setup.conta_pi.statement_after_ms is not None:
        daily["statement"] = _Daily(setup.conta_pi.statement_after_ms, owed_days=_STATEMENTS_OWED_DAYS)
    return daily


def _schedule_keys(setup: Setup) -> list[str]:
    balance = ["balance"] if setup.conta_pi.balance_every_ms else []
    return [f"schedule/{purpose}" for purpose in [*balance, *_daily_schedules(setup)]]


def _day_key(purpose: str, day: str) -> str:
    return f"schedule/{purpose}/{day}"


def ask_now(task: Task, purpose: str, subject: str = "", command: Command | None = None) -> None:
    """Has conta_pi.py send a request. It goes to the partition of its own MsgId, where its answer will be routed."""
    request = Request(purpose, subject, asked_at=task.now, command=topics.commands.encode(command) if command else None)
    task.emit(topics.general, task.mint_message_id(), request)


def reschedule(task: Task, request: Request, next_at: Instant | None) -> None:
    """Has the request's day asked about again at that instant or, with None, no more."""
    task.emit(topics.general, _day_key(request.purpose, request.subject), Reschedule(next_at))


@topology.general.on_start(keys=_schedule_keys)
def start(task: Task, key: str, record: Start) -> None:
    row = task.tables.schedules.find(key)
    task.tables.schedules[key] = Schedule(next_at=task.now, done=record.done or (row.done if row else None))


@topology.general.on(Reschedule)
def move(task: Task, key: str, record: Reschedule) -> None:
    if key not in task.tables.schedules:
        return
    if record.next_at is None:
        del task.tables.schedules[key]
    else:
        task.tables.schedules[key] = Schedule(record.next_at)


@topology.general.on_due(Tables.schedules)
def on_time(task: Task, key: str, row: Schedule, as_of: Instant) -> None:
    purpose, _, day = key.removeprefix("schedule/").partition("/")
    balance_every_ms = task.setup.conta_pi.balance_every_ms
    daily = _daily_schedules(task.setup).get(purpose)
    if purpose == "balance" and balance_every_ms:
        ask_now(task, "balance")
        task.tables.schedules[key] = Schedule(task.now + balance_every_ms)
    elif daily and not day:
        _add_days(task, key, row, purpose, daily)
    elif daily and date.fromisoformat(day) >= daily.owed(task.now)[0]:
        _ask_about_day(task, purpose, day)
    else:
        del task.tables.schedules[key]


def _add_days(task: Task, key: str, row: Schedule, purpose: str, daily: _Daily) -> None:
    owed = daily.owed(task.now)
    latest = owed[-1]
    # A new lane starts from yesterday.
    days = [latest] if row.done is None else [day for day in owed if str(day) > row.done]
    for day in days:
        _ask_about_day(task, purpose, str(day))
    next_at = brasilia.midnight(latest) + 2 * DAY + daily.after_midnight_ms
    task.tables.schedules[key] = Schedule(next_at, done=str(latest))


def _ask_about_day(task: Task, purpose: str, day: str) -> None:
    ask_now(task, purpose, day)
    task.tables.schedules[_day_key(purpose, day)] = Schedule(task.now + _ASK_AGAIN_MS)
