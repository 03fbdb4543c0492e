"""The bodies of ICOM's requests and responses: gzip around one message, or around a multipart of up to ten."""

import re
import secrets
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cabine.spi.xml import BadMessage

MAX_PARTS = 10
MAX_BODY_BYTES = 24 * 1024 * 1024
XML = "application/xml; charset=utf-8"

# zlib's `wbits` for the gzip format.
_GZIP = 31
_BOUNDARY = re.compile(r'multipart/mixed\s*;.*?\bboundary="?([^";]{1,70})', re.IGNORECASE)
_RESOURCE_ID = re.compile(rb"^PI-ResourceId:[ \t]*([!-~]{1,64})", re.IGNORECASE | re.MULTILINE)


class Part(NamedTuple):
    data: bytes
    resource_id: str | None = None


def pack(parts: Sequence[Part], multipart: bool, gzip: bool = True) -> tuple[dict[str, str], bytes]:
    """The headers and the body that carry `parts`."""
    if multipart:
        boundary = secrets.token_hex(16)
        headers = {"Content-Type": f"multipart/mixed; boundary={boundary}"}
        chunks = []
        for data, resource_id in parts:
            name = f"PI-ResourceId: {resource_id}\r\n" if resource_id else ""
            chunks += [f"--{boundary}\r\nContent-Type: {XML}\r\n{name}\r\n".encode(), data, b"\r\n"]
        content = b"".join(chunks) + f"--{boundary}--\r\n".encode()
    else:
        [(content, resource_id)] = parts
        headers = {"Content-Type": XML} | ({"PI-ResourceId": resource_id} if resource_id else {})
    if gzip:
        return headers | {"Content-Encoding": "gzip"}, zlib.compress(content, level=1, wbits=_GZIP)
    return headers, content


def unpack(headers: Mapping[str, str], content: bytes) -> list[Part]:
    if headers.get("Content-Encoding", "").lower() == "gzip":
        content = _gunzip(content)
    boundary = _BOUNDARY.match(headers.get("Content-Type", ""))
    if boundary is None:
        return [Part(content, headers.get("PI-ResourceId"))]
    # The cap is far above ICOM's ten parts, so that a larger batch is still read.
    _, *sections = (b"\r\n" + content).split(b"\r\n--" + boundary[1].strip().encode(), 100 * MAX_PARTS)
    if len(sections) < 2 or not sections.pop().startswith(b"--"):
        raise BadMessage("bad_multipart", "the multipart body is empty, cut short, or has too many parts")
    parts = []
    for section in sections:
        head, separator, data = section.partition(b"\r\n\r\n")
        if not separator:
            raise BadMessage("bad_multipart", "a part's headers do not end")
        resource_id = _RESOURCE_ID.search(head)
        parts.append(Part(data, resource_id[1].decode() if resource_id else None))
    return parts


def _gunzip(content: bytes) -> bytes:
    decompressor = zlib.decompressobj(_GZIP)
    try:
        expanded = decompressor.decompress(content, MAX_BODY_BYTES)
    except zlib.error:
        raise BadMessage("bad_gzip", "the body is not gzip") from None
    if not decompressor.eof or decompressor.unused_data:
        raise BadMessage("bad_gzip", f"the body is not one whole gzip stream of at most {MAX_BODY_BYTES} bytes")
    return expanded
