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
from cabine.sandbox.servers.children import HOST, free_port
from cabine.sandbox.servers.proxy import Fault, Proxy
from cabine.sandbox.simulator import reports
from cabine.sandbox.simulator.clearing import Clearing
from cabine.sandbox.simulator.mail import Mail
from cabine.sandbox.simulator.server import IcomServer
from cabine.sandbox.simulator.switches import Switches
from cabine.spi.catalog import Catalog
from cabine.spi.signature import Signer, Trust
from cabine.streams.clock import wall_clock
from cabine.streams.edge import spawn_or_crash

READY = "the simulator is listening"

PLAN_FILE = "counterparties.json"
_MAX_BODY_BYTES = 64 * 1024 * 1024


class Plan(msgspec.Struct, kw_only=True):
    """What the sandbox tells this process, in a file in its folder."""

    icom_port: int = msgspec.field(default_factory=free_port)
    secondary_port: int = msgspec.field(default_factory=free_port)
    core_port: int = msgspec.field(default_factory=free_port)
    control_port: int = msgspec.field(default_factory=free_port)
    provider_port: int = msgspec.field(default_factory=free_port)
    api_port: int = msgspec.field(default_factory=free_port)
    lanes: list[str]
    # The lane that settles for each indirect participant.
    settlers: dict[str, str]
    catalog: str | None
    switches: Switches
    # By each proxy's name: the ports that it listens on, each with the one that it forwards to.
    proxies: dict[str, list[tuple[int, int]]] = {}


class Control:
    """The control port, through which drills and users steer the simulator. docs/sandbox.md lists its routes."""

    def __init__(self, icom: IcomServer, core: DemoCore, proxies: dict[str, Proxy], folder: Path) -> None:
        self._icom = icom
        self._clearing = icom.clearing
        self._core = core
        self._proxies = proxies
        self._folder = folder

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/switches", self._switch),
            web.post("/core", self._set_core),
            web.get("/core", self._core_delays),
            web.post("/network/{proxy}", self._network),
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

    async def _core_delays(self, request: web.Request) -> web.Response:
        return web.json_response(self._core.delays_ms)

    async def _network(self, request: web.Request) -> web.Response:
        fault: Any = msgspec.convert((await request.json())["fault"], Fault)
        return web.json_response({"connections": self._proxies[request.match_info["proxy"]].cause(fault)})

    async def _rotate(self, request: web.Request) -> web.Response:
        name = Path((await request.json()).get("name", "spi-signing-next")).name
        self._clearing.mail.signer = signer_in(self._folder, name)
        return web.json_response({})

    async def _originate(self, request: web.Request) -> web.Response:
        scheduled = [self._complete(fields) for fields in await request.json()]
        for due_at, transfer in scheduled:
            self._clearing.at(due_at, partial(self._clearing.originate, transfer))
        self._icom.work.set()
        return web.json_response([transfer.operation_id for _, transfer in scheduled])

    def _complete(self, fields: dict[str, Any]) -> tuple[int, Transfer]:
        """When a transfer is due, and the transfer, with an id minted if it was given none."""
        due_at = int(fields.pop("due_at", 0)) or wall_clock()
        if fields["receiver_ispb"] not in self._clearing.settlers:
            raise ValueError("receiver_ispb is not in a lane of this sandbox")
        if "return_reason" in fields:
            minted = {"return_id": ids.mint_operation_id("D", fields["payer_ispb"], due_at, os.urandom(11))}
            return due_at, Return(**minted | fields)  # type: ignore[arg-type]
        end_to_end_id = ids.mint_operation_id("E", fields["payer_ispb"], due_at, os.urandom(11))
        return due_at, Payment(**{"end_to_end_id": end_to_end_id, "accepted_at": due_at} | fields)  # type: ignore[arg-type]

    async def _liquidity(self, request: web.Request) -> web.Response:
        ispb = request.match_info["ispb"]
        cents = int((await request.json())["cents"])
        return web.json_response(self._clearing.ledger.transfer_by_str(ispb, cents, wall_clock()))

    async def _remunerate(self, request: web.Request) -> web.Response:
        ispb = request.match_info["ispb"]
        cents = int((await request.json())["cents"])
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
        ispb = request.match_info["ispb"]
        statement = self._clearing.ledger.statement(ispb) | {"tokens_spent": self._icom.tokens_spent[ispb]}
        return web.Response(body=msgspec.json.encode(statement))

    async def _waits(self, request: web.Request) -> web.Response:
        ispb = request.match_info["ispb"]
        read = self._icom.pulling[ispb].read_after_ms
        answer = self._clearing.answered_after_ms[ispb]
        return web.json_response({"read": read, "answer": answer})

    async def _counts(self, request: web.Request) -> web.Response:
        pulling = self._icom.pulling[request.match_info["ispb"]]
        return web.json_response({**self._icom.counts, **pulling.counts, "streams": len(pulling.streams)})


@web.middleware
async def _refuse_bad_requests(request: web.Request, handler: Any) -> Any:
    # A web page can post to loopback too, but a browser then says where the page is from.
    if "Origin" in request.headers:
        raise web.HTTPForbidden
    try:
        return await handler(request)
    except (KeyError, TypeError, ValueError) as error:
        raise web.HTTPBadRequest(text=f"{type(error).__name__}: {error}\n") from None


def signer_in(folder: Path, name: str) -> Signer:
    pair = SigningSettings(certificate=folder / f"{name}.pem", key=Secret(file=folder / f"{name}.key"))
    return next(iter(credentials.Signers([pair]).by_id.values()))


async def _listen(
    routes: list[web.RouteDef], port: int, *, tls: ssl.SSLContext | None = None, **app_options: Any
) -> None:
    app = web.Application(**app_options)
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, auto_decompress=False)
    await runner.setup()
    await web.TCPSite(runner, HOST, port, ssl_context=tls, backlog=1024).start()


def _trust_in(folder: Path, ispb: str) -> Trust:
    return credentials.SpiCertificates(sorted(folder.glob(f"{ispb}-signing*.pem"))).trust


def _clearing(folder: Path, plan: Plan) -> Clearing:
    return Clearing(
        trusts={ispb: _trust_in(folder, ispb) for ispb in plan.lanes},
        settlers=plan.settlers,
        catalog=Catalog(Path(plan.catalog)) if plan.catalog else None,
        mail=Mail(signer_in(folder, "spi-signing"), plan.switches, entropy=os.urandom),
        switches=plan.switches,
    )


def _mutual_tls(folder: Path) -> ssl.SSLContext:
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "ca.pem")
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(folder / "server.pem", folder / "server.key")
    return tls


async def main(folder: Path, stopping: asyncio.Event) -> None:
    plan = msgspec.json.decode((folder / PLAN_FILE).read_bytes(), type=Plan)
    tls = _mutual_tls(folder)
    icom = IcomServer(_clearing(folder, plan))
    core = DemoCore()
    proxies = {name: Proxy() for name in plan.proxies}
    for name, routes in plan.proxies.items():
        for port, to_port in routes:
            await proxies[name].forward(port, to_port)
    control = Control(icom, core, proxies, folder)
    provider = Provider(
        issuer=f"http://{HOST}:{plan.provider_port}", callback_url=f"http://{HOST}:{plan.api_port}/console/callback"
    )

    await _listen(icom.routes(secondary=False), plan.icom_port, tls=tls, client_max_size=_MAX_BODY_BYTES)
    await _listen(icom.routes(secondary=True), plan.secondary_port, tls=tls, client_max_size=_MAX_BODY_BYTES)
    await _listen(core.routes(), plan.core_port, tls=tls)
    await _listen(
        control.routes(), plan.control_port, client_max_size=_MAX_BODY_BYTES, middlewares=[_refuse_bad_requests]
    )
    await _listen(provider.routes(), plan.provider_port)
    running = spawn_or_crash(icom.run())
    print(READY, flush=True)
    await stopping.wait()
    running.cancel()


if __name__ == "__main__":
    main_loop.serve(partial(main, Path(sys.argv[1])))
