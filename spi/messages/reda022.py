"""reda.022: updates our own contacts at BCB."""

from msgspec import Struct

from cabine.spi.layout import Field, Fixed, Layout, Many, matching, text
from cabine.spi.messages.common import MESSAGE_HEADER, Grouped, MessageType, party


class Change(Struct):
    """One of: a contact, with its role; the keyword; the director's CPF."""

    name: str | None = None
    phone: str | None = None
    mobile: str | None = None
    fax: str | None = None
    email: str | None = None
    role: str | None = None
    keyword: str | None = None
    director_cpf: str | None = None


class Contacts(Grouped):
    ispb: str
    changes: list[Change]


_CHANGE = Layout(
    Change,
    Fixed("ScpIndctn", "INSE"),
    Field("ReqdMod/CtctDtls/Nm", "name", text(140), optional=True),
    Field("ReqdMod/CtctDtls/PhneNb", "phone", text(30), optional=True),
    Field("ReqdMod/CtctDtls/MobNb", "mobile", text(30), optional=True),
    Field("ReqdMod/CtctDtls/FaxNb", "fax", text(30), optional=True),
    Field("ReqdMod/CtctDtls/EmailAdr", "email", text(77), optional=True),
    Field("ReqdMod/CtctDtls/Rspnsblty", "role", matching("CONTATOPSP|DIRETORPSP"), optional=True),
    Field("ReqdMod/TechAdr/TechAdr", "keyword", matching("[a-zA-Z0-9]{8}"), optional=True),
    Fixed("ReqdMod/MktSpcfcAttr/Nm", "CPFDIRETOR"),
    Field("ReqdMod/MktSpcfcAttr/Val", "director_cpf", matching("[0-9]{11}"), optional=True),
)

TYPE = MessageType(
    name="reda.022",
    root="PtyModReq",
    versions=("1.4",),
    layout=Layout(Contacts, *MESSAGE_HEADER, *party("SysPtyId/Id"), Many("Mod", "changes", _CHANGE)),
)
