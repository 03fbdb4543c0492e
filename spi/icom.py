"""The HTTP client of ICOM, the SPI's interface. It makes one request at a time and decides nothing."""

import asyncio
import socket
import ssl
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from io import BytesIO
from itertools import count
from math import inf
from typing import IO, NamedTuple, Protocol

import httpx

from cabine.spi import body
from cabine.spi.body import Part
from cabine.spi.xml import BadMessage, parse

MAX_STREAMS = 6
MAX_POSTS = 6
_MAX_RETRY_AFTER_S = 60
RESOLVE_EVERY_S = 30


class Tls(Protocol):
    context: ssl.SSLContext
    # Rises when the context is given other certificates.
    renewals: int

    def explain(self, failure: str) -> str:
        """Adds what our own certificate may have to do with it."""


class IcomError(Exception):
    """A request that ICOM did not accept. `status` is None if no answer came, in which case it may have acted."""

    def __init__(self, status: int | None, text: str, retry_after_s: float | None = None) -> None:
        super().__init__(text)
        self.status = status
        self.retry_after_s = retry_after_s

    @property
    def may_have_arrived(self) -> bool:
        """Whether ICOM may have got the request, and we not its answer."""
        return self.status is None and not isinstance(self.__cause__, httpx.ConnectError | httpx.ConnectTimeout)

    @property
    def malformed(self) -> bool:
        """Whether repeating the same request is pointless."""
        return self.status in (400, 404, 405, 406, 411, 413, 415)


class Delivery(NamedTuple):
    parts: list[Part]
    # To request this URL, by GET or DELETE, acknowledges the parts.
    next_url: httpx.URL | None


class _Pool:
    """Connections to ICOM, all of which can be given up at once."""

    def __init__(self, make_client: Callable[[], httpx.AsyncClient], tls: Tls) -> None:
        self._make_client = make_client
        self._tls = tls
        self._client = make_client()
        self._under_way: set[asyncio.Timeout] = set()
        self._requests_by_client: Counter[httpx.AsyncClient] = Counter()
        # When ICOM last answered, with anything but a refusal to know us.
        self.answered_at_s = -inf

    async def aclose(self) -> None:
        await self._client.aclose()

    async def renew(self) -> None:
        """Fails every request under way, and has later ones use new connections."""
        for timeout in self._under_way:
            if not timeout.expired():
                timeout.reschedule(0)
        await self.move_on()

    async def move_on(self) -> None:
        """Has later requests use new connections, and lets those under way end."""
        old = self._client
        self._client = self._make_client()
        await self._close_if_done(old)

    async def _close_if_done(self, client: httpx.AsyncClient) -> None:
        if client is not self._client and not self._requests_by_client[client]:
            del self._requests_by_client[client]
            await client.aclose()

    def _explain(self, error: BaseException) -> str:
        """Why a request got no answer. httpx's own word for a refused certificate is only `ReadError`."""
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLCertVerificationError):
            cause = cause.__cause__ or cause.__context__
        if cause:
            return f"the server is not trusted: {getattr(cause, 'verify_message', cause.args[-1])}"
        return self._tls.explain(type(error).__name__)

    async def exchange(
        self,
        method: str,
        url: httpx.URL,
        *,
        expected: tuple[int, ...],
        headers: Mapping[str, str] | None = None,
        content: bytes | None = None,
        within_s: float | None = None,
        file: IO[bytes] | None = None,
        limit: int = body.MAX_BODY_BYTES,
    ) -> tuple[httpx.Response, bytes]:
        """Makes one request, and returns the response and its raw body. Raises `IcomError` for an unexpected status.

        The body goes to `file` if there is one. It is cut short past `limit`, which whoever reads it will notice.
        """
        if url.scheme != "https":
            raise IcomError(None, "the URL is not https")
        client = self._client
        received = BytesIO()
        sink = file or received
        timeout = asyncio.timeout(within_s)
        self._under_way.add(timeout)
        self._requests_by_client[client] += 1
        try:
            async with timeout, client.stream(method, url, headers=headers, content=content) as response:
                # Raw, because httpx would expand gzip without any bound.
                async for chunk in response.aiter_raw():
                    sink.write(chunk)
                    if sink.tell() > limit:
                        break
        except (httpx.TransportError, ssl.SSLError, TimeoutError) as error:
            self._under_way.remove(timeout)
            if method == "POST" and isinstance(error, httpx.ReadTimeout) and client is self._client:
                # The others may have gone silent too, and each would cost a message its whole timeout.
                await self.renew()
            raise IcomError(None, self._explain(error)) from error
        finally:
            self._under_way.discard(timeout)
            self._requests_by_client[client] -= 1
            await self._close_if_done(client)
        if response.status_code != HTTPStatus.FORBIDDEN:
            self.answered_at_s = time.monotonic()
        if response.status_code not in expected:
            seconds = response.headers.get("Retry-After", "")
            retry_after_s = min(int(seconds), _MAX_RETRY_AFTER_S) if seconds.isdecimal() and len(seconds) < 9 else None
            raise IcomError(response.status_code, f"HTTP {response.status_code}", retry_after_s)
        return response, received.getvalue()


class Icom:
    def __init__(self, url: str, ispb: str, tls: Tls, timeout_s: float) -> None:
        base = httpx.URL(url)
        self._tls = tls
        self._timeout_s = timeout_s
        self._post_url = base.join(f"/api/v1/in/{ispb}/msgs")
        self.start_url = base.join(f"/api/v1/out/{ispb}/stream/start")

        def client(connections: int, read_timeout_s: float) -> httpx.AsyncClient:
            # ICOM refuses any header outside its list, and wants Host without the port.
            return httpx.AsyncClient(
                verify=tls.context,
                trust_env=False,
                headers={"Host": base.host, "User-Agent": "cabine", "Accept-Encoding": "gzip"},
                timeout=httpx.Timeout(timeout_s, read=read_timeout_s),
                limits=httpx.Limits(max_connections=connections, keepalive_expiry=60),
            )

        # Long polls get a pool of their own, so that they never hold up a POST.
        self._sending = _Pool(partial(client, connections=MAX_POSTS, read_timeout_s=timeout_s), tls)
        self._reading = _Pool(partial(client, connections=MAX_STREAMS + 1, read_timeout_s=60), tls)

    @property
    def answered_at_s(self) -> float:
        """On the monotonic clock."""
        return max(self._sending.answered_at_s, self._reading.answered_at_s)

    async def aclose(self) -> None:
        await self._sending.aclose()
        await self._reading.aclose()

    async def reconnect(self) -> None:
        """Gives up every connection. The requests under way fail, as if no answer had come."""
        await self._sending.renew()
        await self._reading.renew()

    async def follow_changes(self) -> None:
        """Moves to new connections, failing no request, whenever the certificates or ICOM's addresses change."""
        renewals = self._tls.renewals
        addresses: set[object] = set()
        for seconds in count():
            has_changed = renewals != self._tls.renewals
            renewals = self._tls.renewals
            if seconds % RESOLVE_EVERY_S == 0:
                # A resolver that is down says nothing of where ICOM is.
                with suppress(OSError):
                    resolving = asyncio.get_running_loop().getaddrinfo(
                        self.start_url.host, None, type=socket.SOCK_STREAM
                    )
                    found: set[object] = {address for *_, address in await resolving}
                    has_changed |= bool(addresses - found)
                    addresses = found
            if has_changed:
                await self._sending.move_on()
                await self._reading.move_on()
            await asyncio.sleep(1)

    async def post(self, messages: list[bytes]) -> list[str | None]:
        """Posts the messages, and returns each one's PI-ResourceId. That means only that the SPI has stored them."""
        headers, content = body.pack([Part(message) for message in messages], multipart=len(messages) > 1)
        # httpx times each read and write apart, so an answer that drips would hold its connection for ever.
        response, _ = await self._sending.exchange(
            "POST", self._post_url, headers=headers, content=content, expected=(201,), within_s=3 * self._timeout_s
        )
        resource_ids = [each.strip()[:64] or None for each in response.headers.get("PI-ResourceId", "").split(",")]
        return resource_ids if len(resource_ids) == len(messages) else [None] * len(messages)

    async def pull(self, url: httpx.URL, within_s: float | None = None) -> Delivery:
        """Long-polls a stream for its next messages. This acknowledges those that came with `url`."""
        headers = {"Accept": "multipart/mixed"}
        response, content = await self._reading.exchange(
            "GET", url, headers=headers, expected=(200, 204), within_s=within_s
        )
        try:
            parts = body.unpack(response.headers, content) if response.status_code == 200 else []
        except BadMessage:
            # Kept as it came. Unless it is stored and acknowledged, it comes back for ever.
            parts = [Part(content, response.headers.get("PI-ResourceId"))]
        try:
            return Delivery(parts, url.join(response.headers["PI-Pull-Next"]))
        except KeyError, httpx.InvalidURL:
            return Delivery(parts, None)

    async def close_stream(self, url: httpx.URL) -> None:
        await self._reading.exchange("DELETE", url, expected=(200, 204, 410))

    async def ping(self) -> None:
        """Asks for something that costs no token and needs no stream."""
        await self._catalog("in")

    async def versions(self, direction: str) -> list[str]:
        """The messages that the SPI takes (`in`) or sends (`out`), such as pacs.008.spi.1.16."""
        response, content = await self._catalog(direction)
        catalog = parse(body.unpack(response.headers, content)[0].data)
        return [each.text or "" for each in catalog.iter("{*}Message")]

    async def download(self, url: str, file: IO[bytes], limit: int) -> None:
        """Fetches a statement file from ARQ, BCB's file server, which is another host under the same certificates."""
        address = httpx.URL(url)
        headers = {"Host": address.host, "Accept-Encoding": "identity"}
        await self._reading.exchange("GET", address, headers=headers, expected=(200,), file=file, limit=limit)

    async def _catalog(self, direction: str) -> tuple[httpx.Response, bytes]:
        return await self._sending.exchange("GET", self._post_url.join(f"/api/v1/{direction}/catalog"), expected=(200,))
