"""reda.041: a participant's name or role has changed."""

from msgspec import Struct

from cabine.spi.layout import Field, Layout, Many, text
from cabine.spi.messages.common import CODE, MESSAGE_HEADER, Grouped, MessageType, party


class Change(Struct):
    field: str
    old: str
    new: str


class Changes(Grouped):
    ispb: str
    changes: list[Change]


_CHANGE = Layout(
    Change, Field("FldNm", "field", CODE), Field("OdFldVal", "old", text(350)), Field("NewFldVal", "new", text(350))
)

TYPE = MessageType(
    name="reda.041",
    root="PtyActvtyAdvc",
    versions=("1.7",),
    layout=Layout(
        Changes, *MESSAGE_HEADER, *party("PtyActvty/Chng/PtyId/Id"), Many("PtyActvty/Rcrd/Othr", "changes", _CHANGE)
    ),
)
