"""admi.004: a notice from the SPI, in free text."""

from msgspec import Struct

from cabine.spi.layout import Field, Fixed, Layout, text
from cabine.spi.messages.common import MessageType


class Notice(Struct):
    text: str


TYPE = MessageType(
    name="admi.004",
    root="SysEvtNtfctn",
    versions=("1.2",),
    layout=Layout(Notice, Fixed("EvtInf/EvtCd", "SPI"), Field("EvtInf/EvtDesc", "text", text(1000))),
)
