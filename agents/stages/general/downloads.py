"""Follows each statement from its camt.052 until its file has been read whole, or never will be.

The link's downloader makes one attempt for each `Download` that is emitted here, and says how it ended.
"""

from datetime import date

from cabine.agents.contracts import topics
from cabine.agents.contracts.records import Download, DownloadEnded
from cabine.agents.stages.general import schedules
from cabine.agents.stages.stage import Stage
from cabine.pix import brasilia
from cabine.pix.time import DAY, HOUR, MINUTE, SECOND, Instant
from cabine.spi.messages import camt052
from cabine.spi.statement import FILE_LIFETIME_MS
from cabine.tables.rows import PendingDownload, Request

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


class Downloads:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._rows = stage.tables.downloads
        # The link may write to the inbox, and not to the general stage.
        stage.takes(topics.inbox, DownloadEnded, lambda key, ended: stage.emit(topics.general, key, ended))
        stage.takes(topics.general, DownloadEnded, self._ended)
        self._rows.on_due(topics.general, self._on_time)

    def begin(self, key: str, request: Request, report: camt052.Report) -> None:
        """`key` is the MsgId of the request that `report` answers."""
        self._attempt(key, PendingDownload(request, report.file_name, report.entries, due_at=self._stage.now))
        self._reschedule(request, _gives_up_at(request) + HOUR)

    def _attempt(self, key: str, row: PendingDownload) -> None:
        request = row.request
        download = Download(
            day=request.subject,
            file_name=row.file_name,
            entries=row.entries,
            request_id=key,
            asked_at=request.asked_at,
            command_id=topics.commands.decode(request.command).id if request.command else None,
        )
        self._stage.emit(topics.downloads, request.subject, download)
        row.awaited = True
        self._wait(key, row, _SILENCE_MS)

    def _wait(self, key: str, row: PendingDownload, duration_ms: int) -> None:
        row.due_at = min(self._stage.now + duration_ms, _gives_up_at(row.request))
        self._rows[key] = row

    def _on_time(self, key: str, row: PendingDownload, as_of: Instant) -> None:
        if row.awaited:
            row.reason = "the link has not said how its download went"
        if self._stage.now >= _gives_up_at(row.request):
            self._give_up(key, row, f"its file has expired; the last time, {row.reason}")
            return
        if row.awaited:
            self._count_failure(row)
        self._attempt(key, row)

    def _ended(self, key: str, ended: DownloadEnded) -> None:
        row = self._rows.find(key)
        if row is None:
            return  # An attempt can be made twice.
        if ended.result == "read":
            self._succeed(key, row)
        elif ended.result == "unreadable":
            self._give_up(key, row, ended.reason)
        elif row.awaited:
            row.awaited = False
            row.reason = ended.reason
            self._count_failure(row)
            self._wait(key, row, min(SECOND << (row.failures - 1), _MAX_BACKOFF_MS))

    def _count_failure(self, row: PendingDownload) -> None:
        row.failures += 1
        if row.failures == _ALERT_AT_FAILURE:
            self._alert(row, f"{row.reason}. It is being tried again")

    def _succeed(self, key: str, row: PendingDownload) -> None:
        del self._rows[key]
        self._reschedule(row.request, None)
        if command := row.request.command:
            self._stage.conclude(topics.commands.decode(command), "done", {"answer": "found", "entries": row.entries})

    def _give_up(self, key: str, row: PendingDownload, reason: str) -> None:
        del self._rows[key]
        self._alert(row, reason)
        self._reschedule(row.request, self._stage.now + _ASK_AGAIN_AFTER_MS)
        if command := row.request.command:
            result = {"reason": f"the statement could not be read: {reason}"}
            self._stage.conclude(topics.commands.decode(command), "refused", result)

    def _alert(self, row: PendingDownload, reason: str) -> None:
        day = row.request.subject
        self._stage.alert("statement_unreadable", f"The statement of {day}: {reason}.", day)

    def _reschedule(self, request: Request, next_at: Instant | None) -> None:
        """Only a statement that was asked for after its day's end stands for the daily one."""
        if request.asked_at >= brasilia.midnight(date.fromisoformat(request.subject)) + DAY:
            self._stage.emit(*schedules.reschedule(request, next_at))
