"""The API's lanes. Each starts, fails and starts again by itself, so that one lane's fault stops no other."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cabine.config import lanes
from cabine.config.settings import ApiSettings, Settings
from cabine.config.tls import Tls
from cabine.errors import UserError
from cabine.processes import certificates
from cabine.service.access import Principals
from cabine.service.lane import LaneService
from cabine.streams.edge import cancel, spawn_or_crash
from cabine.streams.errors import Misconfigured

log = logging.getLogger(__name__)

_TRY_AGAIN_AFTER_S = 5
# Once one lane is served, the others are waited for no longer than this.
_STRAGGLERS_S = 10


class ServedLanes:
    def __init__(
        self, settings: Settings, api: ApiSettings, principals: Principals, tls: Tls | None, stopping: asyncio.Event
    ) -> None:
        self._settings = settings
        self._api = api
        self._principals = principals
        self._renewables = [tls] if tls else []
        self._stopping = stopping
        # Those that are being served now.
        self.services: dict[str, LaneService] = {}
        self._has_been_ready = False

    def is_ready(self) -> bool:
        """Whether new payments show in every lane's projection or, once they have, in any: one stops no other."""
        current = [each.status.is_current for each in self.services.values()]
        self._has_been_ready |= bool(current) and all(current)
        return self._has_been_ready and any(current)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Enters once the lanes have been tried. If none can be served, it raises the first one's error."""
        loop = asyncio.get_running_loop()
        tried: dict[str, asyncio.Future[Exception | None]] = {
            ispb: loop.create_future() for ispb in self._settings.lanes
        }
        tasks = [spawn_or_crash(self._keep_serving(ispb, first_try)) for ispb, first_try in tried.items()]
        try:
            waiting = set(tried.values())
            while waiting and not self.services:
                _, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            if waiting:
                await asyncio.wait(waiting, timeout=_STRAGGLERS_S)
            errors = [error for each in tried.values() if each.done() and (error := each.result())]
            if len(errors) == len(tried):
                raise errors[0]
            yield
        finally:
            await cancel(tasks)

    async def _keep_serving(self, ispb: str, first_try: asyncio.Future[Exception | None]) -> None:
        while True:
            try:
                await self._serve(ispb, first_try)
            except Exception as error:
                is_explained = isinstance(error, UserError | Misconfigured)
                log.error("lane %s is not served: %s", ispb, error, exc_info=None if is_explained else error)
                if not first_try.done():
                    first_try.set_result(error)
            await asyncio.sleep(_TRY_AGAIN_AFTER_S)

    async def _serve(self, ispb: str, first_try: asyncio.Future[Exception | None]) -> None:
        """Serves the lane until it fails."""
        self._principals.admit_cores_of(ispb)
        lane = await lanes.started(self._settings, ispb, self._stopping)
        service = await asyncio.to_thread(LaneService, self._settings, self._api, ispb, lane)
        async with service.running(), certificates.watching(ispb, lambda: service.lane, self._renewables):
            await service.until_tried()
            self.services[ispb] = service
            if not first_try.done():
                first_try.set_result(None)
            try:
                await service.until_it_fails()
            finally:
                del self.services[ispb]
