"""Follows each statement from its camt.052 until its file has been read whole, or never will be.

The link's downloader makes one attempt for each `Download` that is emitted here, and says how it ended.
"""

from datetime import date

from cabine.agents import topology
from cabine.agents.base.task import Task
from cabine.agents.contracts import topics
from cabine.agents.contracts.records import Download, DownloadEnded
from cabine.agents.stages.commands import conclude
from cabine.agents.stages.general import schedules
from cabine.pix import brasilia
from cabine.pix.time import DAY, HOUR, MINUTE, SECOND, Instant
from cabine.spi.messages import camt052
from cabine.spi.statement import FILE_LIFETIME_MS
from cabine.tables import Tables
from cabine.tables.general import PendingDownload, Request

# An attempt that the link has said nothing of for so long is made again.
_SILENCE_MS = HOUR
_MAX_BACKOFF_MS = 10 * MINUTE
# A file may be named a moment before ARQ serves it, so the first failures raise no alert.
_ALERT_AT_FAILURE = 4
# The same day's file is unlikely to read any better soon, and may be gigabytes.
_ASK_AGAIN_AFTER_MS = 6 * HOUR


def _gives_up_at(request: Request) -> Instant:
    """Just before ARQ drops the file, and the lane forgets the command that asked for it."""
    return request.asked_at + FILE_LIFETIME_MS - MINUTE


def begin(task: Task, key: str, request: Request, report: camt052.Report) -> None:
    """Starts to follow a statement. `key` is the MsgId of the request that `report` answers."""
    _attempt(task, key, PendingDownload(request, report.file_name, report.entries, due_at=task.now))
    _reschedule(task, request, _gives_up_at(request) + HOUR)


def _attempt(task: Task, key: str, row: PendingDownload) -> None:
    request = row.request
    download = Download(
        day=request.subject,
        file_name=row.file_name,
        entries=row.entries,
        request_id=key,
        asked_at=request.asked_at,
        command_id=topics.commands.decode(request.command).id if request.command else None,
        awaited=True,
    )
    task.emit(topics.downloads, request.subject, download)
    row.awaited = True
    _wait(task, key, row, _SILENCE_MS)


def _wait(task: Task, key: str, row: PendingDownload, duration_ms: int) -> None:
    row.due_at = min(task.now + duration_ms, _gives_up_at(row.request))
    task.tables.downloads[key] = row


@topology.general.on_due(Tables.downloads)
def on_time(task: Task, key: str, row: PendingDownload, as_of: Instant) -> None:
    if row.awaited:
        row.reason = "the link has not said how its download went"
    if task.now >= _gives_up_at(row.request):
        _give_up(task, key, row, f"its file has expired; the last time, {row.reason}")
        return
    if row.awaited:
        _count_failure(task, row)
    _attempt(task, key, row)


@topology.inbox.on(DownloadEnded)
def pass_on(task: Task, key: str, ended: DownloadEnded) -> None:
    """The link may write to the inbox, and not to the general stage."""
    task.emit(topics.general, key, ended)


@topology.general.on(DownloadEnded)
def end_attempt(task: Task, key: str, ended: DownloadEnded) -> None:
    row = task.tables.downloads.find(key)
    if row is None:
        return  # An attempt can be made twice.
    if ended.result == "read":
        _succeed(task, key, row)
    elif ended.result == "unreadable":
        _give_up(task, key, row, ended.reason)
    elif row.awaited:
        row.awaited = False
        row.reason = ended.reason
        _count_failure(task, row)
        _wait(task, key, row, min(SECOND << (row.failures - 1), _MAX_BACKOFF_MS))


def _count_failure(task: Task, row: PendingDownload) -> None:
    row.failures += 1
    if row.failures == _ALERT_AT_FAILURE:
        _alert(task, row, f"{row.reason}. It is being tried again")


def _succeed(task: Task, key: str, row: PendingDownload) -> None:
    del task.tables.downloads[key]
    _reschedule(task, row.request, None)
    if command := row.request.command:
        conclude(task, topics.commands.decode(command), "done", {"answer": "found", "entries": row.entries})


def _give_up(task: Task, key: str, row: PendingDownload, reason: str) -> None:
    del task.tables.downloads[key]
    _alert(task, row, reason)
    _reschedule(task, row.request, task.now + _ASK_AGAIN_AFTER_MS)
    if command := row.request.command:
        result = {"reason": f"the statement could not be read: {reason}"}
        conclude(task, topics.commands.decode(command), "refused", result)


def _alert(task: Task, row: PendingDownload, reason: str) -> None:
    day = row.request.subject
    task.alert("statement_unreadable", f"The statement of {day}: {reason}.", day)


def _reschedule(task: Task, request: Request, next_at: Instant | None) -> None:
    """Only a statement that was asked for after its day's end stands for the daily one."""
    if request.asked_at >= brasilia.midnight(date.fromisoformat(request.subject)) + DAY:
        schedules.reschedule(task, request, next_at)
