"""The demo core's credit check. It accepts every credit, except to the accounts that force another verdict."""

import asyncio

from aiohttp import web


class DemoCore:
    def __init__(self) -> None:
        self.delay_ms = 0

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/credit-check", self._check)]

    async def _check(self, request: web.Request) -> web.Response:
        account = (await request.json()).get("receiver_account", "")
        if delay_s := 60 if account == "SILENT" else self.delay_ms / 1000:
            await asyncio.sleep(delay_s)
        if account.startswith("REJECT"):
            return web.json_response({"accept": False, "code": account[-4:]})
        return web.json_response({"accept": True})
