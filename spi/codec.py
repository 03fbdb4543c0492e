"""The one way in for a message that someone else sent: parse, verify, validate, read."""

from typing import Any, NamedTuple

from cabine.pix.time import Instant
from cabine.spi import envelope, signature
from cabine.spi.catalog import Catalog
from cabine.spi.envelope import Header
from cabine.spi.signature import Trust
from cabine.spi.xml import BadMessage


class Verified(NamedTuple):
    header: Header
    body: Any


def verify(data: bytes, at: Instant, trust: Trust, catalog: Catalog | None, sender: str, recipient: str) -> Verified:
    """The message's header and body. Raises `BadMessage` unless it is authentic, valid and addressed as expected."""
    message = envelope.read(data)
    trust.verify(signature.examine(message), at)
    if catalog is not None:
        catalog.validate(message)
    header = message.header()
    if (header.sender, header.recipient) != (sender, recipient):
        raise BadMessage("misaddressed", f"the message is from {header.sender} to {header.recipient}")
    return Verified(header, message.body())
