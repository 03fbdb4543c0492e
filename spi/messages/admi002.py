"""admi.002: the SPI refuses a whole message, or has no such entry as a camt.060 asked for."""

from msgspec import Struct

from cabine.pix.time import Instant
from cabine.spi.layout import INSTANT, Field, Layout, text
from cabine.spi.messages.common import MessageType


class Refusal(Struct):
    # The refused message's MsgId or, if the SPI could not read that, R and its PI-ResourceId.
    reference: str
    reason: str
    refused_at: Instant | None = None
    location: str | None = None
    description: str | None = None
    data: str | None = None


TYPE = MessageType(
    name="admi.002",
    root="admi.002.001.01",
    versions=("1.5",),
    layout=Layout(
        Refusal,
        Field("RltdRef/Ref", "reference", text(33)),
        Field("Rsn/RjctgPtyRsn", "reason", text(35)),
        Field("Rsn/RjctnDtTm", "refused_at", INSTANT, optional=True),
        Field("Rsn/ErrLctn", "location", text(350), optional=True),
        Field("Rsn/RsnDesc", "description", text(350), optional=True),
        Field("Rsn/AddtlData", "data", text(1000), optional=True),
    ),
)
