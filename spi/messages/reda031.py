"""reda.031: removes an indirect participant."""

from cabine.spi.layout import Layout
from cabine.spi.messages.common import MESSAGE_HEADER, Grouped, MessageType, party


class Removal(Grouped):
    ispb: str


TYPE = MessageType("reda.031", "PtyDeltnReq", ("1.2",), Layout(Removal, *MESSAGE_HEADER, *party("SysPtyId/Id")))
