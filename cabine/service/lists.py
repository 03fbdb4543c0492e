"""The lists that operators work from. Each is a page of the console, a route of the API and a CSV."""

import csv
import io
from collections.abc import Callable
from dataclasses import dataclass

from cabine.pix import ids
from cabine.pix.time import DAY, Instant, to_text
from cabine.projection import balance
from cabine.projection.database import WITH_THE_SPI
from cabine.schemas import contract
from cabine.service.access import Principal
from cabine.service.lane import Json, LaneService
from cabine.streams.clock import wall_clock

MAX_ROWS = 1000

# Takes the service, a limit and an offset.
Source = Callable[[LaneService, int, int], list[Json]]


@dataclass(frozen=True)
class Listing:
    title: str
    columns: tuple[str, ...]
    source: Source
    # Offered on each row, with the arguments that it has columns for; and offered once, for the whole page.
    row_actions: tuple[str, ...] = ()
    page_actions: tuple[str, ...] = ()
    personal: bool = False
    # What an indirect participant's own key sees of it, given that participant.
    own: Callable[[str], Source] | None = None


def _query(sql: str, *arguments: Callable[[], object]) -> Source:
    return lambda service, *page: service.rows(sql + " LIMIT ? OFFSET ?", *(each() for each in arguments), *page)


def _views(kind: str, name_column: str) -> Source:
    return lambda service, *page: [each | {name_column: each["name"]} for each in service.views(kind, *page)]


def _outcomes(service: LaneService, limit: int, offset: int) -> list[Json]:
    rows = service.rows(
        "SELECT state, data FROM outcomes WHERE data NOT NULL ORDER BY finished_at DESC, operation_id LIMIT ? OFFSET ?",
        limit,
        offset,
    )
    return [{"status": row["state"]} | contract(row["state"]).decode(row["data"]) for row in rows]


def _balances(service: LaneService, limit: int, offset: int) -> list[Json]:
    """Our figure now, then the last day's readings beside it. There is no figure until a closing balance has come."""
    now: Instant = wall_clock()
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
            row["difference_cents"] = row["available_cents"] + row["blocked_cents"] - figure.cents
    return rows


def _participants(service: LaneService, limit: int, offset: int) -> list[Json]:
    latest = "SELECT balance_cents FROM entries WHERE participant = ? ORDER BY rowid DESC LIMIT 1"
    rows = _views("participant", "ispb")(service, limit, offset)
    return [row | (service.row(latest, row["ispb"]) or {}) for row in rows]


_OPEN = "SELECT * FROM operations WHERE finished_at IS NULL"
_OPERATION = ("operation_id", "created_at", "kind", "direction", "amount_cents", "status", "order_id")

LISTS = {
    "outcomes": Listing(
        "Latest outcomes",
        ("operation_id", "finished_at", "direction", "amount_cents", "status", "code", "payer_name", "order_id"),
        _outcomes,
        personal=True,
    ),
    "open": Listing("Open operations", _OPERATION, _query(f"{_OPEN} ORDER BY created_at"), ("ask",)),
    "held": Listing(
        "Held orders",
        ("operation_id", "amount_cents", "payer_account", "user", "waits_for", "text", "until_at"),
        _views("hold", "operation_id"),
        ("approve", "refuse", "cancel"),
        ("remaining-limits", "set-customer-limit"),
        personal=True,
    ),
    "controls": Listing(
        "Controls and brake",
        ("at", "state", "text", "source", "controls"),
        _views("lane", "name"),
        ("set-controls",),
        ("stop", "resume"),
    ),
    "alerts": Listing(
        "Alerts", ("at", "severity", "kind", "text", "subject"), _query("SELECT * FROM alerts ORDER BY at DESC")
    ),
    "parked": Listing(
        "Parked records",
        ("parked_id", "at", "topic", "cause", "text"),
        _query("SELECT id AS parked_id, at, topic, cause, text FROM parked ORDER BY rowid"),
        ("redrive", "dismiss", "attach-order"),
    ),
    "orphans": Listing(
        "Orphans", _OPERATION, _query(f"{_OPEN} AND status = 'orphan' ORDER BY created_at"), ("release-orphan",)
    ),
    "unanswered": Listing(
        "Never answered",
        _OPERATION,
        _query(
            f"{_OPEN} AND created_at < ? AND status IN ({WITH_THE_SPI}) ORDER BY created_at",
            lambda: wall_clock() - ids.ID_LIFETIME_MS,
        ),
        ("ask", "close"),
    ),
    "breaks": Listing(
        "Breaks", ("operation_id", "at", "text"), _views("break", "operation_id"), ("ask", "resolve-break")
    ),
    "proposals": Listing(
        "Proposals",
        ("proposal_id", "at", "action", "by", "arguments"),
        _views("proposal", "proposal_id"),
        ("confirm", "withdraw"),
        personal=True,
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
        _query("SELECT *, id AS operation_id FROM differences ORDER BY rowid DESC"),
    ),
    "liquidity": Listing(
        "Liquidity",
        ("control_number", "at", "code", "amount_cents", "state", "str_number", "text"),
        _views("liquidity", "control_number"),
        page_actions=("request-liquidity",),
    ),
    "participants": Listing(
        "Indirect participants",
        ("ispb", "standing", "balance_cents", "daily_cap_cents", "suspended", "reason"),
        _participants,
        ("fund-participant", "suspend-participant", "adjust-participant", "remove-participant"),
        ("register-participant",),
    ),
    "positions": Listing(
        "Positions",
        ("at", "participant", "kind", "reference", "amount_cents", "balance_cents"),
        _query("SELECT * FROM entries WHERE kind != 'liquidity' ORDER BY rowid DESC"),
        own=lambda ispb: _query("SELECT * FROM entries WHERE participant = ? ORDER BY rowid DESC", lambda: ispb),
    ),
    "directory": Listing(
        "Directory",
        ("ispb", "legal_name", "cnpj", "access", "standing", "role", "at"),
        _views("member", "ispb"),
        page_actions=("update-contacts",),
    ),
}


async def page(service: LaneService, who: Principal, name: str, limit: int, offset: int) -> list[Json]:
    listing = LISTS[name]
    own = listing.own(who.participant) if listing.own and who.participant else None
    who.require(service.ispb, "client" if own else "view")
    source = own or listing.source
    rows = [{column: row.get(column) for column in listing.columns} for row in source(service, limit, offset)]
    if listing.personal and rows:
        await service.audit(
            who, "view", name, "done", {"what": "list", "rows": [row[listing.columns[0]] for row in rows]}
        )
    return rows


def is_instant(column: str) -> bool:
    return column == "at" or column.endswith("_at")


def with_instants_as_text(row: Json) -> Json:
    return {
        name: to_text(value) if is_instant(name) and isinstance(value, int) else value for name, value in row.items()
    }


def as_csv(name: str, rows: list[Json]) -> str:
    def as_text(cell: object) -> object:
        # A spreadsheet would run text that starts like a formula.
        return "'" + cell if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") else cell

    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(LISTS[name].columns)
    writer.writerows(map(as_text, with_instants_as_text(row).values()) for row in rows)
    return "\ufeff" + text.getvalue()
