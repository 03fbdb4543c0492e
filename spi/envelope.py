"""The envelope around every message: its header, and its document."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from msgspec import Struct

from cabine.pix.time import Instant, from_datetime
from cabine.spi import messages
from cabine.spi.layout import INSTANT, Field, Layout, matching
from cabine.spi.messages.common import ISPB, MESSAGE_ID, AnyType
from cabine.spi.xml import BadMessage, Element, parse

_ROOT = re.compile(r"\{(https://www\.bcb\.gov\.br/pi/([a-z]{4}\.[0-9]{3})/([0-9]{1,2}\.[0-9]{1,2}))\}Envelope")
_MESSAGE_ID = re.compile(rb"BizMsgIdr>(M[a-zA-Z0-9]{31})<")
_NAME = re.compile(rb"MsgDefIdr>([a-z]{4}\.[0-9]{3})")
_CREATED_AT = re.compile(rb"CreDt>([0-9T:.-]{23}Z)<")


class Header(Struct):
    sender: str
    recipient: str
    message_id: str
    definition: str
    created_at: Instant


_HEADER = Layout(
    Header,
    Field("Fr/FIId/FinInstnId/Othr/Id", "sender", ISPB),
    Field("To/FIId/FinInstnId/Othr/Id", "recipient", ISPB),
    Field("BizMsgIdr", "message_id", MESSAGE_ID),
    Field("MsgDefIdr", "definition", matching(r"[a-z]{4}\.[0-9]{3}\.spi\.[0-9.]{3,5}")),
    Field("CreDt", "created_at", INSTANT),
)


class Unsigned(NamedTuple):
    """A message that lacks only its signature. Both texts are canonical XML: the contents of AppHdr and Document."""

    definition: str
    header: str
    document: str

    @property
    def namespace(self) -> str:
        return "https://www.bcb.gov.br/pi/" + self.definition.replace(".spi.", "/")

    def to_bytes(self) -> bytes:
        header = f"<AppHdr>{self.header}<Sgntr/></AppHdr>"
        document = f"<Document>{self.document}</Document>"
        return f'<Envelope xmlns="{self.namespace}">{header}{document}</Envelope>'.encode()


def write(kind: AnyType, version: str, body: Struct, sender: str, recipient: str, message_id: str, at: int) -> Unsigned:
    definition = f"{kind.name}.spi.{version}"
    header = _HEADER.write(Header(sender, recipient, message_id, definition, at))
    return Unsigned(definition, header, f"<{kind.root}>{kind.layout.write(body)}</{kind.root}>")


@dataclass
class Envelope:
    """A parsed message. Nothing in it can be believed until its signature is verified."""

    root: Element
    namespace: str
    name: str
    version: str
    header_element: Element
    document: Element

    @property
    def definition(self) -> str:
        return f"{self.name}.spi.{self.version}"

    def header(self) -> Header:
        header = _HEADER.read(self.header_element, self.namespace)
        if header.definition != self.definition:
            raise BadMessage("bad_field", "MsgDefIdr disagrees with the envelope's namespace")
        return header

    def body(self) -> Any:
        """The document as its type's struct, or None for a type that has no declaration."""
        kind = messages.types().get(self.name)
        if kind is None:
            return None
        if [child.tag for child in self.document] != [f"{{{self.namespace}}}{kind.root}"]:
            raise BadMessage("bad_field", f"Document must hold one {kind.root}")
        return kind.layout.read(self.document[0], self.namespace)


def read(data: bytes) -> Envelope:
    root = parse(data)
    match = _ROOT.fullmatch(str(root.tag))
    if match is None:
        raise BadMessage("not_spi", "the root is not an Envelope in one of the SPI's namespaces")
    namespace, name, version = match.groups()
    # The envelope itself is unsigned, so anything else in it could be a forgery beside the signed original.
    if [child.tag for child in root] != [f"{{{namespace}}}AppHdr", f"{{{namespace}}}Document"]:
        raise BadMessage("wrapped", "the envelope must hold one AppHdr, one Document and nothing else")
    return Envelope(root, namespace, name, version, header_element=root[0], document=root[1])


def glimpse_message_id(data: bytes) -> str | None:
    """The MsgId that an unverified message seems to have. Good for routing, and nothing more."""
    match = _MESSAGE_ID.search(data, 0, 4096)
    return match[1].decode() if match else None


def glimpse_name(data: bytes) -> str | None:
    """The type that an unverified message seems to have, such as pacs.008."""
    match = _NAME.search(data, 0, 4096)
    return match[1].decode() if match else None


def glimpse_created_at(data: bytes) -> Instant | None:
    """When an unverified message seems to have been made. Good for a metric or its turn, and nothing more."""
    match = _CREATED_AT.search(data, 0, 4096)
    try:
        return from_datetime(datetime.fromisoformat(match[1].decode())) if match else None
    except ValueError:
        return None
