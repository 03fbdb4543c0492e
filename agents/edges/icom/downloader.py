"""Downloads a statement from ARQ, and puts its lines on `statements` for the projection to compare.

Each `Download` is one attempt, and the worker is told how it ended. It is the worker that tries again, on a timer
(agents/stages/general/downloads.py), so a file that is failing holds up no other.
"""

import asyncio
import tempfile
from functools import partial
from itertools import islice
from typing import IO
from urllib.parse import quote

from cabine.agents.contracts import topics
from cabine.agents.contracts.records import Download, DownloadEnded, StatementLines
from cabine.agents.edges.runner import EdgeRunner
from cabine.spi import statement
from cabine.spi.icom import Icom, IcomError
from cabine.spi.xml import BadMessage
from cabine.streams.clock import wall_clock
from cabine.streams.topic import Topic

CONCURRENCY = 2
_LINES_PER_RECORD = 5000
_TRANSFER_WITHIN_S = 30 * 60
_USUAL_PATH = "/api/v1/download/{ispb}/extrato/{name}"


class Downloader:
    def __init__(self, runner: EdgeRunner, icom: Icom, url: str, columns: statement.Columns) -> None:
        """`url` is ARQ's address or, if it has the place {name}, the whole path of a file."""
        self._runner = runner
        self._icom = icom
        self._columns = columns
        usual = url.rstrip("/") + _USUAL_PATH
        # Participants report the path both with the suffix and without.
        self._urls = [url] if "{name}" in url else [usual + ".zip", usual]

    async def fetch(self, _: Topic[Download], key: str, download: Download) -> None:
        try:
            with tempfile.TemporaryFile() as file:
                async with asyncio.timeout(_TRANSFER_WITHIN_S):
                    await self._transfer(download, file)
                await self._publish(download, file)
            ended = DownloadEnded("read")
        except (IcomError, statement.DamagedFile) as error:
            ended = DownloadEnded("failed", str(error))
        except OSError as error:
            # The time ran out, or the temporary folder is full.
            ended = DownloadEnded("failed", error.strerror or type(error).__name__)
        except BadMessage as error:
            ended = DownloadEnded("unreadable", str(error))
        if download.awaited:
            await self._runner.publish((topics.inbox, download.request_id, ended))
        elif ended.result != "read":
            text = f"The statement of {download.day}: {ended.reason}."
            await self._runner.alert("statement_unreadable", text, subject=download.day)

    async def _transfer(self, download: Download, file: IO[bytes]) -> None:
        for template in self._urls:
            url = template.replace("{ispb}", self._runner.ispb).replace("{name}", quote(download.file_name, safe=""))
            file.seek(0)
            file.truncate()
            try:
                await self._icom.download(url, file, statement.MAX_BYTES)
                break
            except IcomError as error:
                if error.status != 404 or template == self._urls[-1]:
                    raise
        if file.tell() > statement.MAX_BYTES:
            raise BadMessage("bad_statement", f"it has more than {statement.MAX_BYTES} bytes")
        if download.entries and not file.tell():
            raise statement.DamagedFile("bad_statement", "ARQ sent no bytes")

    async def _publish(self, download: Download, file: IO[bytes]) -> None:
        part = partial(
            StatementLines,
            day=download.day,
            request_id=download.request_id,
            fetched_at=download.asked_at,
            lines=[],
            command_id=download.command_id,
        )
        lines = statement.lines(file, self._columns)
        total = 0
        # In a thread, so that parsing never holds up the link's payments for long.
        while rows := await asyncio.to_thread(lambda: list(islice(lines, _LINES_PER_RECORD))):
            total += len(rows)
            await self._runner.publish((topics.statements, download.day, part(rows=rows)))
        if total != download.entries:
            raise BadMessage("bad_statement", f"it has {total} entries, but its camt.052 says {download.entries}")
        await self._runner.publish((topics.statements, download.day, part(total=total, read_at=wall_clock())))
