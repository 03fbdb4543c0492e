"""The demo bank's credit check and antifraud. Both say yes, except to the accounts that force another verdict."""

import asyncio

from aiohttp import web


class DemoCore:
    def __init__(self) -> None:
        self.delay_ms = 0
        self.antifraud_down = False

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/credit-check", self._check), web.post("/antifraud", self._screen)]

    async def _screen(self, request: web.Request) -> web.Response:
        account = (await request.json())["destination"]["account"]
        if self.antifraud_down:
            raise web.HTTPServiceUnavailable
        if account == "SLOW":
            await asyncio.sleep(60)
        if account == "FRAUD":
            return web.json_response({"status": "Reprovado", "codigo": "F01", "mensagem": "Conta suspeita"})
        return web.json_response({"status": "Aprovado", "codigo": "00", "mensagem": ""})

    async def _check(self, request: web.Request) -> web.Response:
        account = (await request.json()).get("receiver_account", "")
        delay_s = 60 if account == "SILENT" else self.delay_ms / 1000
        if delay_s:
            await asyncio.sleep(delay_s)
        if account.startswith("REJECT"):
            return web.json_response({"accept": False, "code": account[-4:]})
        return web.json_response({"accept": True})
