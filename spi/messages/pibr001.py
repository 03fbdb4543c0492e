"""pibr.001: an echo request. It tests TLS, signing and reading without moving money."""

from cabine.spi.layout import Field, Layout, text
from cabine.spi.messages.common import GROUP_HEADER, Grouped, MessageType


class Echo(Grouped):
    data: str


TYPE = MessageType(
    "pibr.001", "EchoReq", ("1.3",), Layout(Echo, *GROUP_HEADER, Field("EchoTxInf/Data", "data", text(35)))
)
