"""camt.014: a participant has joined or left."""

from cabine.spi.layout import Field, Layout, text
from cabine.spi.messages.common import CODE, ISPB, MESSAGE_HEADER, Grouped, MessageType


class Member(Grouped):
    ispb: str
    name: str
    cnpj: str
    access: str
    standing: str
    legal_name: str
    role: str


_AT = "RptOrErr/Rpt/MmbOrErr/Mmb"

TYPE = MessageType(
    name="camt.014",
    root="RtrMmb",
    versions=("1.6",),
    layout=Layout(
        Member,
        *MESSAGE_HEADER,
        Field("RptOrErr/Rpt/MmbId/ClrSysMmbId/MmbId", "ispb", ISPB),
        Field(f"{_AT}/Nm", "name", text(140)),
        Field(f"{_AT}/RtrAdr/Othr/Id", "cnpj", text(14)),
        Field(f"{_AT}/Tp/Cd", "access", CODE),
        Field(f"{_AT}/Sts/Cd", "standing", CODE),
        Field("PtyRoleIdSD1/FullLglNm", "legal_name", text(350)),
        Field("PtyRoleIdSD1/RolePlyr/PtyRole/Prtry", "role", CODE),
    ),
)
