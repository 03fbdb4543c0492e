"""ICOM, as the simulator serves it over mutual TLS."""

import asyncio
import base64
import math
import os
import time
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial

from aiohttp import web

from cabine.sandbox.simulator.clearing import Clearing
from cabine.sandbox.simulator.mail import mailbox, owner_of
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
    """The common name in the client's certificate, which is its ISPB."""
    subject = request.get_extra_info("peercert", {}).get("subject", ())
    return dict(pair for name in subject for pair in name).get("commonName")


def _resource_id() -> str:
    return base64.b64encode(os.urandom(24)).decode()


class IcomServer:
    def __init__(self, clearing: Clearing) -> None:
        self.clearing = clearing
        self._switches = clearing.switches
        # Each mailbox has streams and a token bucket of its own.
        self.pulling = {
            mailbox(ispb, secondary=secondary): Pulling(self._switches)
            for ispb in clearing.ledger.balances
            for secondary in (False, True)
        }
        self.counts: Counter[str] = Counter()
        # By mailbox, and by the second since 1970.
        self.tokens_spent: dict[str, dict[int, float]] = {box: defaultdict(float) for box in self.pulling}
        # Set when the clearing has something new to do.
        self.work = asyncio.Event()
        # The mailbox, bytes, resource id and time of each message that is yet to be processed.
        self._stored: list[tuple[str, bytes, str, int]] = []
        self._buckets = {box: (self._switches.bucket_capacity, time.monotonic()) for box in self.pulling}

    def routes(self, *, secondary: bool) -> list[web.RouteDef]:
        """The routes of one channel."""
        guarded = partial(self._guarded, secondary)
        return [
            web.post("/api/v1/in/{ispb}/msgs", guarded),
            web.get("/api/v1/out/{ispb}/stream/{stream}", guarded, allow_head=False),
            web.delete("/api/v1/out/{ispb}/stream/{stream}", guarded),
            web.get("/api/v1/{direction:in|out}/catalog", self._catalog),
            web.get("/{file:.*}", self._file),
        ]

    def deliver(self, box: str, data: bytes) -> None:
        part = Part(data, _resource_id())
        for _ in range(2 if self._switches.deliver_twice else 1):
            self.pulling[box].put(part)

    async def run(self) -> None:
        """Drives the clearing. Messages are processed after their 201, as at the SPI."""
        clearing = self.clearing
        while True:
            self.work.clear()
            now = wall_clock()
            stored = self._stored
            self._stored = []
            for box, data, resource_id, stored_at in stored:
                spent = clearing.process(box, data, resource_id, stored_at=stored_at, now=now)
                self._tokens(box, spent)
                self.tokens_spent[box][stored_at // 1000] += spent
            clearing.advance(now)
            for box, data in clearing.mail.collect(now):
                self.deliver(box, data)
            for pulling in self.pulling.values():
                pulling.sweep()
            wait_ms = min(250, max(5, (clearing.next_due_at or now + 250) - wall_clock()))
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_ms / 1000):
                    await self.work.wait()

    def _tokens(self, box: str, spent: float = 0) -> float:
        """Refills a bucket, takes out what was spent, and returns what is left. That may be below zero."""
        tokens, refilled_at_s = self._buckets[box]
        now_s = time.monotonic()
        refill = (now_s - refilled_at_s) * self._switches.bucket_refill_per_second
        tokens = min(self._switches.bucket_capacity, tokens + refill) - spent
        self._buckets[box] = tokens, now_s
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
        """Checks the caller and its headers, and then serves the request, with the network's delay each way."""
        ispb = request.match_info["ispb"]
        one_way_s = self._switches.network_delay_ms / 2000
        if _caller(request) != ispb or ispb not in self.pulling:
            return _problem(403, "forbidden")
        if ":" in request.host or not _ALLOWED_HEADERS.issuperset(name.lower() for name in request.headers):
            self.clearing.ledger.violations.append(f"{ispb} sent a header that ICOM does not allow")
            return _problem(403, "forbidden")
        if self._switches.down or ispb in self._switches.down_for:
            return web.Response(status=503, text="Service Unavailable")
        if one_way_s:
            await asyncio.sleep(one_way_s)
        serve = self._store if request.method == "POST" else self._stream
        response = await serve(request, mailbox(ispb, secondary=secondary))
        if one_way_s:
            await asyncio.sleep(one_way_s)
        channel = " secondary" if secondary else ""
        self.counts[f"{request.method} {response.status}{channel}"] += 1
        return response

    async def _store(self, request: web.Request, box: str) -> web.Response:
        switches = self._switches
        if (tokens := self._tokens(box)) <= 0:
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
        self._stored += [(box, part.data, name, wall_clock()) for part, name in zip(parts, resource_ids, strict=True)]
        self.work.set()
        self.counts["stored"] += 1
        if switches.lose_every_nth_201 and self.counts["stored"] % switches.lose_every_nth_201 == 0:
            self.counts["lost 201"] += 1
            if request.transport:
                request.transport.abort()
        return web.Response(status=201, headers={"PI-ResourceId": ",".join(resource_ids)})

    async def _stream(self, request: web.Request, box: str) -> web.Response:
        pulling = self.pulling[box]
        name = request.match_info["stream"]
        stream_id, _, turn = name.partition("-")
        if name == "start" and request.method == "GET":
            if (stream := pulling.open()) is None:
                return _problem(429, "too-many-streams", retry_after_s=1)
        elif (stream := pulling.acknowledge(stream_id, turn)) is None:
            return _problem(410, "gone")
        if request.method == "DELETE":
            del pulling.streams[stream.id]
            return web.Response()
        multipart = "multipart/mixed" in request.headers.get("Accept", "")
        parts = await pulling.poll(stream, 10 if multipart else 1)
        pull_next = {"PI-Pull-Next": f"/api/v1/out/{owner_of(box)}/stream/{stream.id}-{stream.turn}"}
        if not parts:
            return web.Response(status=204, headers=pull_next)
        gzip = "gzip" in request.headers.get("Accept-Encoding", "")
        headers, content = body.pack(parts, multipart=multipart, gzip=gzip)
        return web.Response(body=content, headers=headers | pull_next)
