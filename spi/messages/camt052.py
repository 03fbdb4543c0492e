"""camt.052: the name of a file to fetch from ARQ. It has no entries of its own."""

from msgspec import Struct

from cabine.spi.layout import COUNT, Field, Layout, Many, text
from cabine.spi.messages.common import GROUP_HEADER, ISPB, Grouped, MessageType


class Report(Struct):
    query_id: str
    owner_ispb: str
    entries: int
    file_name: str


class Reports(Grouped):
    transactions: list[Report]


_REPORT = Layout(
    Report,
    Field("Id", "query_id", text(32)),
    Field("Acct/Id/Othr/Id", "owner_ispb", ISPB),
    Field("TxsSummry/TtlNtries/NbOfNtries", "entries", COUNT),
    Field("AddtlRptInf", "file_name", text(500)),
)

TYPE = MessageType(
    name="camt.052",
    root="BkToCstmrAcctRpt",
    versions=("1.3",),
    layout=Layout(Reports, *GROUP_HEADER, Many("Rpt", "transactions", _REPORT)),
)
