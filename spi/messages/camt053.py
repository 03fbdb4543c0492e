"""camt.053: balances of the Conta PI. SADP is available and SABK blocked; the rest concern remuneration."""

from msgspec import Struct

from cabine.pix.time import Instant
from cabine.spi.layout import AMOUNT, INSTANT, Field, Fixed, Layout, Many, text
from cabine.spi.messages.common import CODE, GROUP_HEADER, ISPB, Grouped, MessageType


class Balance(Struct):
    kind: str
    amount_cents: int
    as_of: Instant


class Statement(Struct):
    query_id: str
    owner_ispb: str
    balances: list[Balance]


class Statements(Grouped):
    transactions: list[Statement]


_BALANCE = Layout(
    Balance,
    Field("Tp/CdOrPrtry/Prtry", "kind", CODE),
    Field("Amt", "amount_cents", AMOUNT),
    Fixed("CdtDbtInd", "CRDT"),
    Field("Dt/DtTm", "as_of", INSTANT),
)

_STATEMENT = Layout(
    Statement,
    Field("Id", "query_id", text(32)),
    Field("Acct/Id/Othr/Id", "owner_ispb", ISPB),
    Many("Bal", "balances", _BALANCE),
)

TYPE = MessageType(
    name="camt.053",
    root="BkToCstmrStmt",
    versions=("1.4",),
    layout=Layout(Statements, *GROUP_HEADER, Many("Stmt", "transactions", _STATEMENT)),
)
