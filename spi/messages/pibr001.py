"""pibr.001: an echo request. It tests TLS, signing and reading without moving money."""

from cabine.spi.layout import Field, Layout, text
from cabine.spi.messages.common import GROUP_HEADER, Grouped, MessageType


class Echo(Grouped):
    data: str


TYPE = MessageType(
    name="pibr.001",
    root="EchoReq",
    versions=("1.3",),
    layout=Layout(Echo, *GROUP_HEADER, Field("EchoTxInf/Data", "data", text(35))),
)
