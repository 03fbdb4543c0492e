"""pibr.002: the echo. It repeats the request's data, but not its MsgId."""

from cabine.spi.layout import Field, Layout, text
from cabine.spi.messages.common import GROUP_HEADER, Grouped, MessageType


class EchoReply(Grouped):
    data: str


TYPE = MessageType(
    name="pibr.002",
    root="EchoRpt",
    versions=("1.3",),
    layout=Layout(EchoReply, *GROUP_HEADER, Field("EchoTxInf/OrgnlData", "data", text(35))),
)
