"""pibr.001: an echo request. It tests TLS, signing and reading without moving money."""

from spi.layout import Field, Layout, text
from spi.messages.common import GROUP_HEADER, Grouped, MessageType


class Echo(Grouped):
    data: str


TYPE = MessageType(
    "pibr.001", "EchoReq", ("1.3",), Layout(Echo, *GROUP_HEADER, Field("EchoTxInf/Data", "data", text(35)))
)
