"""ICOM, as the simulator serves it over mutual TLS."""

import asyncio
import base64
import math
import os
import time
from collections import Counter
from contextlib import suppress
from functools import partial

from aiohttp import web

from cabine.sandbox.simulator.clearing import Clearing
from cabine.sandbox.simulator.mail import line
from cabine.sandbox.simulator.pulling import Pulling
from cabine.spi import body, messages
from cabine.spi.body import Part
from cabine.spi.xml import BadMessage
from cabine.streams.clock import wall_clock

_ALLOWED_HEADERS = frozenset(
    {"accept", "accept-encoding", "connection", "content-encoding", "content-length", "content-type"}
    | {"cookie", "host", "max-forwards", "transfer-encoding", "user-agent", "via"}
)


def _problem(status: int, name: str, retry_after_s: int | None = None) -> web.Response:
    text = f'<problem xmlns="urn:ietf:rfc:7807"><type>/api/v1/error/{name}</type><title>{name}</title></problem>'
    headers = {"Retry-After": str(retry_after_s)} if retry_after_s else None
    return web.Response(status=status, text=text, content_type="application/problem+xml", headers=headers)


def _caller(request: web.Request) -> str | None:
    subject = request.get_extra_info("peercert", {}).get("subject", ())
    return dict(pair for name in subject for pair in name).get("commonName")


def _resource_id() -> str:
    return base64.b64encode(os.urandom(24)).decode()


class IcomServer:
    def __init__(self, clearing: Clearing) -> None:
        self.clearing, self._switches = clearing, clearing.switches
        self.pulling = {
            line(ispb, secondary): Pulling(self._switches)
            for ispb in clearing.ledger.balances
            for secondary in (False, True)
        }
        self.counts: Counter[str] = Counter()
        self.work = asyncio.Event()
        self._stored: list[tuple[str, bytes, str, int]] = []
        self._buckets = {ispb: (self._switches.bucket_capacity, time.monotonic()) for ispb in self.pulling}

    def routes(self, secondary: bool) -> list[web.RouteDef]:
        """Each channel has streams and a bucket of its own. Below, `ispb` names a participant's line."""
        guarded = partial(self._guarded, secondary)
        return [
            web.post("/api/v1/in/{ispb}/msgs", guarded),
            web.get("/api/v1/out/{ispb}/stream/{stream}", guarded, allow_head=False),
            web.delete("/api/v1/out/{ispb}/stream/{stream}", guarded),
            web.get("/api/v1/{direction:in|out}/catalog", self._catalog),
            web.get("/{file:.*}", self._file),
        ]

    def deliver(self, ispb: str, data: bytes) -> None:
        part = Part(data, _resource_id())
        for _ in range(2 if self._switches.deliver_twice else 1):
            self.pulling[ispb].put(part)

    async def run(self) -> None:
        """Messages are processed after their 201, as at the SPI."""
        clearing = self.clearing
        while True:
            self.work.clear()
            now, stored, self._stored = wall_clock(), self._stored, []
            for ispb, data, resource_id, stored_at in stored:
                self._tokens(ispb, spent=clearing.process(ispb, data, resource_id, stored_at, now))
            clearing.advance(now)
            for ispb, data in clearing.mail.collect(now):
                self.deliver(ispb, data)
            for pulling in self.pulling.values():
                pulling.sweep()
            wait_ms = min(250, max(5, (clearing.next_due_at or now + 250) - wall_clock()))
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_ms / 1000):
                    await self.work.wait()

    def _tokens(self, ispb: str, spent: float = 0) -> float:
        (tokens, then_s), now_s, switches = self._buckets[ispb], time.monotonic(), self._switches
        tokens = min(switches.bucket_capacity, tokens + (now_s - then_s) * switches.bucket_refill_per_second) - spent
        self._buckets[ispb] = tokens, now_s
        return tokens

    async def _catalog(self, request: web.Request) -> web.Response:
        names = (f"<Message>{name}.spi.{v}</Message>" for name, kind in messages.types().items() for v in kind.versions)
        return web.Response(text=f"<Catalog>{''.join(names)}</Catalog>", content_type="application/xml")

    async def _file(self, request: web.Request) -> web.Response:
        if self._switches.arq_down:
            return _problem(503, "unavailable")
        owner, content = self.clearing.ledger.files.get(request.path, ("", b""))
        return web.Response(body=content) if owner == _caller(request) else _problem(404, "not-found")

    async def _guarded(self, secondary: bool, request: web.Request) -> web.Response:
        ispb, one_way_s = request.match_info["ispb"], self._switches.network_delay_ms / 2000
        if _caller(request) != ispb or ispb not in self.pulling:
            return _problem(403, "forbidden")
        if ":" in request.host or not _ALLOWED_HEADERS.issuperset(name.lower() for name in request.headers):
            self.clearing.ledger.violations.append(f"{ispb} sent a header that ICOM does not allow")
            return _problem(403, "forbidden")
        if self._switches.down or ispb in self._switches.down_for:
            return web.Response(status=503, text="Service Unavailable")
        if one_way_s:
            await asyncio.sleep(one_way_s)
        response = await (self._store if request.method == "POST" else self._stream)(request, line(ispb, secondary))
        if one_way_s:
            await asyncio.sleep(one_way_s)
        self.counts[f"{request.method} {response.status}" + " secondary" * secondary] += 1
        return response

    async def _store(self, request: web.Request, ispb: str) -> web.Response:
        switches = self._switches
        if (tokens := self._tokens(ispb)) <= 0:
            return _problem(429, "too-many-requests", math.ceil(-tokens / switches.bucket_refill_per_second) or 1)
        if request.content_type not in ("application/xml", "multipart/mixed"):
            return _problem(415, "media-type")
        if (request.content_length or 0) > switches.max_body_bytes:
            return _problem(413, "too-large")
        try:
            parts = body.unpack(request.headers, await request.read())
        except BadMessage:
            return _problem(400, "body")
        if len(parts) > 10:
            return _problem(switches.too_many_parts_status, "too-many-parts")
        resource_ids = [_resource_id() for _ in parts]
        self._stored += [(ispb, part.data, name, wall_clock()) for part, name in zip(parts, resource_ids, strict=True)]
        self.work.set()
        self.counts["stored"] += 1
        if switches.lose_every_nth_201 and self.counts["stored"] % switches.lose_every_nth_201 == 0:
            self.counts["lost 201"] += 1
            if request.transport:
                request.transport.abort()
        return web.Response(status=201, headers={"PI-ResourceId": ",".join(resource_ids)})

    async def _stream(self, request: web.Request, ispb: str) -> web.Response:
        pulling, name = self.pulling[ispb], request.match_info["stream"]
        if name == "start" and request.method == "GET":
            if (stream := pulling.open()) is None:
                return _problem(429, "too-many-streams", 1)
        elif (stream := pulling.acknowledge(*name.partition("-")[::2])) is None:
            return _problem(410, "gone")
        if request.method == "DELETE":
            del pulling.streams[stream.id]
            return web.Response()
        multipart = "multipart/mixed" in request.headers.get("Accept", "")
        parts = await pulling.poll(stream, 10 if multipart else 1)
        pull_next = {"PI-Pull-Next": f"/api/v1/out/{ispb[:8]}/stream/{stream.id}-{stream.turn}"}
        if not parts:
            return web.Response(status=204, headers=pull_next)
        headers, content = body.pack(parts, multipart, "gzip" in request.headers.get("Accept-Encoding", ""))
        return web.Response(body=content, headers=headers | pull_next)
