"""The process that plays everyone but the cabine: the SPI, the other banks, the core and an identity provider."""

import asyncio
import os
import ssl
import sys
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from cabine.config import credentials
from cabine.config.settings import Secret, SigningSettings
from cabine.pix import ids
from cabine.pix.transfers import Payment, Return, Transfer
from cabine.processes import main_loop
from cabine.sandbox.bank.core import DemoCore
from cabine.sandbox.bank.provider import Provider
from cabine.sandbox.servers.children import HOST
from cabine.sandbox.simulator import reports
from cabine.sandbox.simulator.clearing import Clearing
from cabine.sandbox.simulator.mail import Mail
from cabine.sandbox.simulator.server import IcomServer
from cabine.sandbox.simulator.switches import Switches
from cabine.spi.catalog import Catalog
from cabine.spi.signature import Signer
from cabine.streams.clock import wall_clock
from cabine.streams.edge import spawn_or_crash

READY = "the simulator is listening"


class Plan(msgspec.Struct):
    icom_port: int
    secondary_port: int
    core_port: int
    control_port: int
    provider_port: int
    api_port: int
    lanes: list[str]
    settlers: dict[str, str]
    catalog: str | None
    switches: Switches


class Control:
    """docs/sandbox.md lists these routes."""

    def __init__(self, icom: IcomServer, core: DemoCore, next_signer: Signer) -> None:
        self._next_signer = next_signer
        self._icom, self._clearing, self._core = icom, icom.clearing, core

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/switches", self._switch),
            web.post("/core", self._set_core),
            web.post("/rotate", self._rotate),
            web.post("/incoming", self._originate),
            web.post("/liquidity/{ispb}", self._liquidity),
            web.post("/remuneration/{ispb}", self._remunerate),
            web.post("/misprints", self._misprint),
            web.post("/raw/{ispb}", self._raw),
            web.get("/ledger/{ispb}", self._ledger),
            web.get("/counts/{ispb}", self._counts),
            web.get("/waits/{ispb}", self._waits),
        ]

    async def _switch(self, request: web.Request) -> web.Response:
        changes = await request.json()
        checked = msgspec.convert(changes, Switches)
        for name in changes:
            setattr(self._clearing.switches, name, getattr(checked, name))
        return web.json_response(msgspec.to_builtins(self._clearing.switches))

    async def _set_core(self, request: web.Request) -> web.Response:
        changes = await request.json()
        self._core.delay_ms = int(changes.get("delay_ms", self._core.delay_ms))
        self._core.antifraud_down = bool(changes.get("antifraud_down", self._core.antifraud_down))
        return web.json_response({})

    async def _rotate(self, request: web.Request) -> web.Response:
        self._clearing.mail.signer = self._next_signer
        return web.json_response({})

    async def _originate(self, request: web.Request) -> web.Response:
        scheduled = [self._complete(fields) for fields in await request.json()]
        for due_at, transfer in scheduled:
            self._clearing.at(due_at, partial(self._clearing.originate, transfer))
        self._icom.work.set()
        return web.json_response([transfer.operation_id for _, transfer in scheduled])

    def _complete(self, fields: dict[str, Any]) -> tuple[int, Transfer]:
        due_at = int(fields.pop("due_at", 0)) or wall_clock()
        if fields["receiver_ispb"] not in self._clearing.settlers:
            raise ValueError("receiver_ispb is not in a lane of this sandbox")
        if "return_reason" in fields:
            minted = {"return_id": ids.mint_operation_id("D", fields["payer_ispb"], due_at, os.urandom(11))}
            return due_at, Return(**minted | fields)  # type: ignore[arg-type]
        end_to_end_id = ids.mint_operation_id("E", fields["payer_ispb"], due_at, os.urandom(11))
        return due_at, Payment(**{"end_to_end_id": end_to_end_id, "accepted_at": due_at} | fields)  # type: ignore[arg-type]

    async def _liquidity(self, request: web.Request) -> web.Response:
        ispb, cents = request.match_info["ispb"], int((await request.json())["cents"])
        return web.json_response(self._clearing.ledger.transfer_by_str(ispb, cents, wall_clock()))

    async def _remunerate(self, request: web.Request) -> web.Response:
        ispb, cents = request.match_info["ispb"], int((await request.json())["cents"])
        reports.remunerate(self._clearing.ledger, self._clearing.mail, ispb, cents, wall_clock())
        self._icom.work.set()
        return web.json_response({})

    async def _misprint(self, request: web.Request) -> web.Response:
        self._clearing.ledger.misprints = msgspec.convert(await request.json(), dict[str, dict[str, str] | None])
        return web.json_response({})

    async def _raw(self, request: web.Request) -> web.Response:
        self._icom.deliver(request.match_info["ispb"], await request.read())
        return web.json_response({})

    async def _ledger(self, request: web.Request) -> web.Response:
        return web.Response(body=msgspec.json.encode(self._clearing.ledger.statement(request.match_info["ispb"])))

    async def _waits(self, request: web.Request) -> web.Response:
        ispb = request.match_info["ispb"]
        read, answer = self._icom.pulling[ispb].read_after_ms, self._clearing.answered_after_ms[ispb]
        return web.json_response({"read": read, "answer": answer})

    async def _counts(self, request: web.Request) -> web.Response:
        pulling = self._icom.pulling[request.match_info["ispb"]]
        return web.json_response({**self._icom.counts, **pulling.counts, "streams": len(pulling.streams)})


@web.middleware
async def _explain(request: web.Request, handler: Any) -> Any:
    # A web page can post to loopback too, but a browser then says where the page is from.
    if "Origin" in request.headers:
        raise web.HTTPForbidden
    try:
        return await handler(request)
    except (KeyError, TypeError, ValueError) as error:
        raise web.HTTPBadRequest(text=f"{type(error).__name__}: {error}\n") from None


def signer_in(folder: Path, name: str) -> Signer:
    pair = SigningSettings(certificate=folder / f"{name}.pem", key=Secret(file=folder / f"{name}.key"))
    return next(iter(credentials.signers([pair]).values()))


async def _listen(app: web.Application, routes: list[web.RouteDef], port: int, tls: ssl.SSLContext | None) -> None:
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, auto_decompress=False)
    await runner.setup()
    await web.TCPSite(runner, HOST, port, ssl_context=tls, backlog=1024).start()


async def main(folder: Path, stopping: asyncio.Event) -> None:
    plan = msgspec.json.decode((folder / "world.json").read_bytes(), type=Plan)
    signer = signer_in(folder, "spi-signing")
    trusts = {ispb: credentials.trust(sorted(folder.glob(f"{ispb}-signing*.pem"))) for ispb in plan.lanes}
    catalog = Catalog(Path(plan.catalog)) if plan.catalog else None
    icom = IcomServer(Clearing(trusts, plan.settlers, catalog, Mail(signer, plan.switches, os.urandom), plan.switches))
    core = DemoCore()

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "ca.pem")
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(folder / "server.pem", folder / "server.key")
    roomy = 64 * 1024 * 1024
    for secondary, port in ((False, plan.icom_port), (True, plan.secondary_port)):
        await _listen(web.Application(client_max_size=roomy), icom.routes(secondary), port, tls)
    await _listen(web.Application(), core.routes(), plan.core_port, tls)
    control = web.Application(client_max_size=roomy, middlewares=[_explain])
    await _listen(control, Control(icom, core, signer_in(folder, "spi-signing-next")).routes(), plan.control_port, None)
    provider = Provider(f"http://{HOST}:{plan.provider_port}", f"http://{HOST}:{plan.api_port}/console/callback")
    await _listen(web.Application(), provider.routes(), plan.provider_port, None)
    running = spawn_or_crash(icom.run())
    print(READY, flush=True)
    await stopping.wait()
    running.cancel()


if __name__ == "__main__":
    main_loop.serve(partial(main, Path(sys.argv[1])))
