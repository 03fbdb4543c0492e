"""The HTTP client of ICOM, the SPI's interface. It makes one request at a time and decides nothing."""

import asyncio
import ssl
from contextlib import aclosing
from io import BytesIO
from typing import IO, NamedTuple

import httpx

from cabine.spi import body
from cabine.spi.body import Part
from cabine.spi.xml import BadMessage, parse

MAX_STREAMS = 6
MAX_POSTS = 6
_MAX_RETRY_AFTER_S = 60


class IcomError(Exception):
    """A request that ICOM did not accept. `status` is None if no answer came, in which case it may have acted."""

    def __init__(self, status: int | None, text: str, retry_after_s: float | None = None) -> None:
        super().__init__(text)
        self.status = status
        self.retry_after_s = retry_after_s

    @property
    def malformed(self) -> bool:
        """Whether repeating the same request is pointless."""
        return self.status in (400, 404, 405, 406, 411, 413, 415)


class Delivery(NamedTuple):
    parts: list[Part]
    # To request this URL, by GET or DELETE, acknowledges the parts.
    next_url: httpx.URL | None


class Icom:
    def __init__(self, url: str, ispb: str, tls: ssl.SSLContext, timeout_s: float) -> None:
        base = httpx.URL(url)
        self._timeout_s = timeout_s
        self._post_url = base.join(f"/api/v1/in/{ispb}/msgs")
        self.start_url = base.join(f"/api/v1/out/{ispb}/stream/start")

        def client(connections: int, read_timeout_s: float) -> httpx.AsyncClient:
            # ICOM refuses any header outside its list, and wants Host without the port.
            return httpx.AsyncClient(
                verify=tls,
                trust_env=False,
                headers={"Host": base.host, "User-Agent": "cabine", "Accept-Encoding": "gzip"},
                timeout=httpx.Timeout(timeout_s, read=read_timeout_s),
                limits=httpx.Limits(max_connections=connections, keepalive_expiry=60),
            )

        # Long polls get a pool of their own, so that they never hold up a POST.
        self._sending = client(connections=MAX_POSTS, read_timeout_s=timeout_s)
        self._reading = client(connections=MAX_STREAMS + 1, read_timeout_s=60)

    async def aclose(self) -> None:
        await self._sending.aclose()
        await self._reading.aclose()

    async def post(self, messages: list[bytes]) -> list[str | None]:
        """Posts the messages, and returns each one's PI-ResourceId. That means only that the SPI has stored them."""
        headers, content = body.pack([Part(message) for message in messages], multipart=len(messages) > 1)
        request = self._sending.build_request("POST", self._post_url, headers=headers, content=content)
        try:
            # httpx times each read and write apart, so an answer that drips would hold its connection for ever.
            async with asyncio.timeout(3 * self._timeout_s):
                response, _ = await _exchange(self._sending, request, expected=(201,))
        except TimeoutError:
            raise IcomError(None, "Timeout") from None
        resource_ids = [each.strip()[:64] or None for each in response.headers.get("PI-ResourceId", "").split(",")]
        return resource_ids if len(resource_ids) == len(messages) else [None] * len(messages)

    async def pull(self, url: httpx.URL) -> Delivery:
        """Long-polls a stream for its next messages. This acknowledges those that came with `url`."""
        request = self._reading.build_request("GET", url, headers={"Accept": "multipart/mixed"})
        response, content = await _exchange(self._reading, request, expected=(200, 204))
        try:
            parts = body.unpack(response.headers, content) if response.status_code == 200 else []
        except BadMessage:
            # Kept as it came. Unless it is stored and acknowledged, it comes back for ever.
            parts = [Part(content, response.headers.get("PI-ResourceId"))]
        try:
            return Delivery(parts, url.join(response.headers["PI-Pull-Next"]))
        except (KeyError, httpx.InvalidURL):
            return Delivery(parts, None)

    async def close_stream(self, url: httpx.URL) -> None:
        await _exchange(self._reading, self._reading.build_request("DELETE", url), expected=(200, 204, 410))

    async def versions(self, direction: str) -> list[str]:
        """The messages that the SPI takes (`in`) or sends (`out`), such as pacs.008.spi.1.16."""
        request = self._sending.build_request("GET", self._post_url.join(f"/api/v1/{direction}/catalog"))
        response, content = await _exchange(self._sending, request, expected=(200,))
        catalog = parse(body.unpack(response.headers, content)[0].data)
        return [each.text or "" for each in catalog.iter("{*}Message")]

    async def download(self, url: str, file: IO[bytes], limit: int) -> None:
        """Fetches a statement file from ARQ, BCB's file server, which is another host under the same certificates."""
        headers = {"Host": httpx.URL(url).host, "Accept-Encoding": "identity"}
        request = self._reading.build_request("GET", url, headers=headers)
        await _exchange(self._reading, request, expected=(200,), file=file, limit=limit)


async def _exchange(
    client: httpx.AsyncClient,
    request: httpx.Request,
    expected: tuple[int, ...],
    file: IO[bytes] | None = None,
    limit: int = body.MAX_BODY_BYTES,
) -> tuple[httpx.Response, bytes]:
    """Makes one request, and returns the response and its raw body. Raises `IcomError` unless its status is expected.

    The body goes to `file` if there is one. It is cut short past `limit`, which whoever reads it will notice.
    """
    if request.url.scheme != "https":
        raise IcomError(None, "the URL is not https")
    content = BytesIO()
    sink = file or content
    try:
        async with aclosing(await client.send(request, stream=True)) as response:
            # Raw, because httpx would expand gzip without any bound.
            async for chunk in response.aiter_raw():
                sink.write(chunk)
                if sink.tell() > limit:
                    break
    except (httpx.TransportError, ssl.SSLError) as error:
        raise IcomError(None, type(error).__name__) from error
    if response.status_code not in expected:
        seconds = response.headers.get("Retry-After", "")
        retry_after_s = min(int(seconds), _MAX_RETRY_AFTER_S) if seconds.isdecimal() and len(seconds) < 9 else None
        raise IcomError(response.status_code, f"HTTP {response.status_code}", retry_after_s)
    return response, content.getvalue()
