"""reda.031: removes an indirect participant."""

from cabine.spi.layout import Layout
from cabine.spi.messages.common import MESSAGE_HEADER, Grouped, MessageType, party


class Removal(Grouped):
    ispb: str


TYPE = MessageType(
    name="reda.031",
    root="PtyDeltnReq",
    versions=("1.2",),
    layout=Layout(Removal, *MESSAGE_HEADER, *party("SysPtyId/Id")),
)
