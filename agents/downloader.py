"""Fetches each day's statement from ARQ, and puts its lines on `statements` for the projection to compare."""

import asyncio
import tempfile
from itertools import islice
from typing import IO
from urllib.parse import quote

from agents import topics
from agents.outpost import Outpost, backoff_s
from agents.records import Download, StatementLines
from spi import statement
from spi.icom import Icom, IcomError
from spi.xml import BadMessage
from streams.topic import Topic

_LINES_PER_RECORD = 5000
_ATTEMPTS = 10


class Downloader:
    def __init__(self, outpost: Outpost, icom: Icom, url: str, columns: statement.Columns) -> None:
        """`url` has the places {ispb} and {name}."""
        self._outpost, self._icom, self._url, self._columns = outpost, icom, url, columns

    async def fetch(self, _: Topic[Download], key: str, download: Download) -> None:
        url = self._url.replace("{ispb}", self._outpost.ispb).replace("{name}", quote(download.file_name, safe=""))
        for failures in range(_ATTEMPTS):
            try:
                with tempfile.TemporaryFile() as file:
                    await self._icom.download(url, file, statement.MAX_BYTES)
                    return await self._publish(download, file)
            except IcomError as error:
                why = str(error)
                await asyncio.sleep(backoff_s(failures))
            except BadMessage as error:
                why = str(error)
                break
        return await self._outpost.alert("statement_unreadable", f"The statement of {download.day}: {why}.", key)

    async def _publish(self, download: Download, file: IO[bytes]) -> None:
        lines, total, head = (
            statement.lines(file, self._columns),
            0,
            (download.day, download.request_id, download.asked_at),
        )
        # In a thread, so that parsing never holds up the link's payments for long.
        while part := await asyncio.to_thread(lambda: list(islice(lines, _LINES_PER_RECORD))):
            total += len(part)
            await self._outpost.publish((topics.statements, download.day, StatementLines(*head, part)))
        if total != download.entries:
            raise BadMessage("bad_statement", f"it has {total} lines, but its camt.052 says {download.entries}")
        await self._outpost.publish((topics.statements, download.day, StatementLines(*head, [], total)))
