"""The demo bank's credit check and antifraud. Both say yes, except to the accounts that force another verdict."""

import asyncio

from aiohttp import web

_FOR_EVER_MS = 60_000


class DemoCore:
    def __init__(self) -> None:
        self.delay_ms = 0
        self.antifraud_down = False
        # For the auditor: how long it has made each operation wait for its answer, if at all.
        self.delays_ms: dict[str, int] = {}

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/credit-check", self._check), web.post("/antifraud", self._screen)]

    async def _screen(self, request: web.Request) -> web.Response:
        order = await request.json()
        account = order["destination"]["account"]
        if self.antifraud_down:
            raise web.HTTPServiceUnavailable
        if account == "SLOW":
            await self._delay(order["id"], _FOR_EVER_MS)
        if account == "FRAUD":
            return web.json_response({"status": "Reprovado", "codigo": "F01", "mensagem": "Conta suspeita"})
        return web.json_response({"status": "Aprovado", "codigo": "00", "mensagem": ""})

    async def _check(self, request: web.Request) -> web.Response:
        credit = await request.json()
        account = credit.get("receiver_account", "")
        if delay_ms := _FOR_EVER_MS if account == "SILENT" else self.delay_ms:
            await self._delay(credit["operation_id"], delay_ms)
        if account.startswith("REJECT"):
            return web.json_response({"accept": False, "code": account[-4:]})
        return web.json_response({"accept": True})

    async def _delay(self, operation_id: str, delay_ms: int) -> None:
        self.delays_ms[operation_id] = delay_ms
        await asyncio.sleep(delay_ms / 1000)
