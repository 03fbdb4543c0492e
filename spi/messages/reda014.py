"""reda.014: registers an indirect participant."""

from cabine.pix import documents
from cabine.spi.layout import Field, Fixed, Layout, matching
from cabine.spi.messages.common import MESSAGE_HEADER, Grouped, MessageType, party


class Registration(Grouped):
    # In BCB's example this is the sender's own ISPB, and the CNPJ names the indirect participant.
    ispb: str
    cnpj: str


TYPE = MessageType(
    name="reda.014",
    root="PtyCreReq",
    versions=("1.3",),
    layout=Layout(
        Registration,
        *MESSAGE_HEADER,
        *party("Pty/PtyId/Id"),
        Fixed("Pty/Tp/Prtry", "IDRT"),
        Fixed("Pty/MktSpcfcAttr/Nm", "CNPJIDRT"),
        Field("Pty/MktSpcfcAttr/Val", "cnpj", matching(documents.CNPJ)),
    ),
)
