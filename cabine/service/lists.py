"""The lists that operators work from. Each is a page of the console, a route of the API and a CSV."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from cabine.pix import ids
from cabine.pix.time import DAY
from cabine.projection import balance, operations
from cabine.projection.queries import WITH_THE_SPI
from cabine.schemas import contract
from cabine.service.access import Principal
from cabine.service.lane import Json, LaneService
from cabine.streams.clock import wall_clock

MAX_ROWS = 1000
_PAGE = " LIMIT :limit OFFSET :offset"

# Takes the service, a limit and an offset.
Source = Callable[[LaneService, int, int], list[Json]]


@dataclass(frozen=True)
class Listing:
    title: str
    columns: tuple[str, ...]
    source: Source
    _: KW_ONLY
    # Offered on each row, with the arguments that it has columns for.
    row_actions: tuple[str, ...] = ()
    # Offered once, for the whole page.
    page_actions: tuple[str, ...] = ()
    # Viewing personal data is audited.
    has_personal_data: bool = False
    # What an indirect participant's own key sees of it, given that participant.
    for_participant: Callable[[str], Source] | None = None


def _query(sql: str, **arguments: object) -> Source:
    return lambda service, limit, offset: service.database.rows(sql + _PAGE, limit=limit, offset=offset, **arguments)


def _open(condition: str = "TRUE") -> Source:
    """The open operations that meet a condition, which may use `:now`, oldest first."""

    def source(service: LaneService, limit: int, offset: int) -> list[Json]:
        where = f"finished_at IS NULL AND {condition} ORDER BY created_at, operation_id{_PAGE}"
        found = operations.select(service.histories, where, now=wall_clock(), limit=limit, offset=offset)
        return [each.latest() for each in found]

    return source


def _views(kind: str, name_column: str) -> Source:
    """The lane's views of one kind, each with its name in that column."""
    return lambda service, *page: [each | {name_column: each["name"]} for each in service.views(kind, *page)]


def _outcomes(service: LaneService, limit: int, offset: int) -> list[Json]:
    where = f"has_outcome AND finished_at IS NOT NULL ORDER BY finished_at DESC, operation_id{_PAGE}"
    found = operations.select(service.histories, where, limit=limit, offset=offset)
    return [{"status": each.state} | contract(each.state or "").decode(each.outcome or b"") for each in found]


def _balances(service: LaneService, limit: int, offset: int) -> list[Json]:
    """Our figure now, then the last day's readings beside it. There is no figure until a closing balance has come."""
    now = wall_clock()
    readings = [each | {"at": each["as_of"]} for each in reversed(service.views("balance")) if each["at"] > now - DAY]
    if not readings:
        return []
    rows: list[Json] = [{"at": now}, *readings][offset : offset + limit]
    for row in rows:
        figure = balance.figure(service.database, row["at"])
        if figure is None:
            continue
        row["ours_cents"] = figure.cents
        row["by_others_cents"] = figure.by_others_cents
        if "available_cents" in row:
            row["difference_cents"] = balance.total_cents(row) - figure.cents
    return rows


def _participants(service: LaneService, limit: int, offset: int) -> list[Json]:
    latest = "SELECT balance_cents FROM entries WHERE participant = :ispb ORDER BY number DESC LIMIT 1"
    rows = _views("participant", name_column="ispb")(service, limit, offset)
    return [row | (service.database.row(latest, ispb=row["ispb"]) or {}) for row in rows]


_OPERATION_COLUMNS = ("operation_id", "created_at", "kind", "direction", "amount_cents", "status", "order_id")

LISTS = {
    "outcomes": Listing(
        "Latest outcomes",
        ("operation_id", "finished_at", "direction", "amount_cents", "status", "code", "payer_name", "order_id"),
        _outcomes,
        has_personal_data=True,
    ),
    "open": Listing("Open operations", _OPERATION_COLUMNS, _open(), row_actions=("ask",)),
    "held": Listing(
        "Held orders",
        ("operation_id", "amount_cents", "payer_account", "user", "waits_for", "text", "until_at"),
        _views("hold", name_column="operation_id"),
        row_actions=("approve", "refuse", "cancel"),
        page_actions=("remaining-limits", "set-customer-limit"),
        has_personal_data=True,
    ),
    "restored": Listing(
        "Restored orders",
        ("operation_id", "client_id", "order_id", "amount_cents", "send_at", "waits_for"),
        _views("restored", name_column="operation_id"),
        row_actions=("drop-restored",),
    ),
    "controls": Listing(
        "Controls and brake",
        ("at", "state", "text", "source", "controls"),
        _views("lane", name_column="name"),
        row_actions=("set-controls",),
        page_actions=("stop", "resume"),
    ),
    "alerts": Listing(
        "Alerts",
        ("at", "severity", "kind", "text", "subject", "count"),
        _query("SELECT * FROM alerts ORDER BY at DESC, event_id"),
    ),
    "parked": Listing(
        "Parked records",
        ("parked_id", "at", "topic", "cause", "text"),
        _query("SELECT id AS parked_id, at, topic, cause, text FROM parked ORDER BY number"),
        row_actions=("redrive", "dismiss", "attach-order"),
        page_actions=("redrive", "dismiss"),
    ),
    "orphans": Listing(
        "Orphans",
        _OPERATION_COLUMNS,
        _open("status = 'orphan'"),
        row_actions=("release-orphan",),
    ),
    "unanswered": Listing(
        "Never answered",
        _OPERATION_COLUMNS,
        _open(f"created_at < :now - {ids.ID_LIFETIME_MS} AND status IN ({WITH_THE_SPI})"),
        row_actions=("ask", "close"),
    ),
    "breaks": Listing(
        "Breaks",
        ("operation_id", "at", "text"),
        _views("break", name_column="operation_id"),
        row_actions=("ask", "resolve-break"),
    ),
    "proposals": Listing(
        "Proposals",
        ("proposal_id", "at", "action", "by", "arguments"),
        _views("proposal", name_column="proposal_id"),
        row_actions=("confirm", "withdraw"),
        has_personal_data=True,
    ),
    "balance": Listing(
        "Conta PI",
        ("at", "available_cents", "blocked_cents", "ours_cents", "difference_cents", "by_others_cents"),
        _balances,
        page_actions=("check-balance",),
    ),
    "statements": Listing(
        "Statements",
        ("day", "at", "entries", "differences"),
        _query("SELECT * FROM statements ORDER BY day DESC"),
        page_actions=("fetch-statement",),
    ),
    "differences": Listing(
        "Statement differences",
        ("day", "operation_id", "difference", "ours_cents", "theirs_cents", "ours_status", "theirs_status"),
        _query("SELECT *, id AS operation_id FROM differences ORDER BY day DESC, id, difference"),
    ),
    "liquidity": Listing(
        "Liquidity",
        ("control_number", "at", "code", "amount_cents", "state", "str_number", "text"),
        _views("liquidity", name_column="control_number"),
        page_actions=("request-liquidity",),
    ),
    "participants": Listing(
        "Indirect participants",
        ("ispb", "standing", "balance_cents", "daily_cap_cents", "suspended", "reason"),
        _participants,
        row_actions=("fund-participant", "suspend-participant", "adjust-participant", "remove-participant"),
        page_actions=("register-participant", "confirm-position"),
    ),
    "positions": Listing(
        "Positions",
        ("at", "participant", "kind", "reference", "amount_cents", "balance_cents"),
        _query("SELECT * FROM entries WHERE kind != 'liquidity' ORDER BY number DESC"),
        for_participant=lambda ispb: _query(
            "SELECT * FROM entries WHERE participant = :ispb ORDER BY number DESC", ispb=ispb
        ),
    ),
    "directory": Listing(
        "Directory",
        ("ispb", "legal_name", "cnpj", "access", "standing", "role", "at"),
        _views("member", name_column="ispb"),
        page_actions=("update-contacts",),
    ),
}


async def page(service: LaneService, who: Principal, name: str, *, limit: int, offset: int) -> list[Json]:
    """Some rows of a list, each with exactly the list's columns."""
    listing = LISTS[name]
    if listing.for_participant and who.participant:
        who.require(service.ispb, "client")
        source = listing.for_participant(who.participant)
    else:
        who.require(service.ispb, "view")
        source = listing.source
    rows = [{column: row.get(column) for column in listing.columns} for row in source(service, limit, offset)]
    if listing.has_personal_data and rows:
        row_ids = [row[listing.columns[0]] for row in rows]
        await service.audit(who, "view", subject=name, detail={"what": "list", "rows": row_ids})
    return rows
