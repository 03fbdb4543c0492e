"""Liquidity: LPI0001 to LPI0004 go to the bank's STR gateway on one topic, and its replies come back on another."""

from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from cabine.agents import topology
from cabine.agents.base.stage import Result
from cabine.agents.base.task import Task
from cabine.agents.contracts import actions, topics
from cabine.agents.contracts.actions import Command
from cabine.agents.contracts.positions import position_line
from cabine.agents.contracts.records import LiquidityReply
from cabine.pix import brasilia, documents
from cabine.pix.time import HOUR, MINUTE, Instant
from cabine.streams.lane import Refused
from cabine.streams.topic import Record
from cabine.tables import Tables
from cabine.tables.general import Liquidity

_DEPOSITS = ("LPI0001", "LPI0002")
_ONLY_FOR_LPI0003 = (
    "purpose",
    "original_str_number",
    "credited_branch",
    "credited_account",
    "credited_payment_account",
    "credited_cnpj",
)
_REPLY_WITHIN_MS = 5 * MINUTE
_ALERT_AGAIN_MS = HOUR


# The command's id is the control number, so a replayed command finds its own row.
@topology.general.obeys(actions.RequestLiquidity, key=lambda task, action, command: command.id.upper())
def request(task: Task, key: str, action: actions.RequestLiquidity, _: Command) -> Result:
    if task.setup.str_gateway is None:
        raise Refused("not_allowed", "this lane's settings name no `str_gateway`")
    if key in task.tables.liquidity:
        raise Refused("not_allowed", "this has been requested already")
    _check_fields(action)
    is_deposit = action.code in _DEPOSITS
    if not is_deposit and task.lane_state().stopped:
        raise Refused("not_allowed", "the lane is stopped, so no money may leave the Conta PI")

    record = to_builtins(action) | {
        "lane": task.ispb,
        "control_number": key,
        "business_date": str(brasilia.day_of(task.now)),
        "institution_ispb": action.institution_ispb or task.ispb,
    }
    task.emit(topics.str_requests, key, record)
    cents = action.amount_cents if is_deposit else -action.amount_cents
    _store(task, key, Liquidity(action.code, cents, state="requested", due_at=task.now + _REPLY_WITHIN_MS))
    return {"control_number": key}


def _check_fields(action: actions.RequestLiquidity) -> None:
    given = [name for name in _ONLY_FOR_LPI0003 if getattr(action, name)]
    if not action.amount_cents:
        raise Refused("not_allowed", "it needs an amount above zero")
    if action.code == "LPI0003" and "purpose" not in given:
        raise Refused("not_allowed", "LPI0003 needs a purpose")
    if action.code != "LPI0003" and given:
        raise Refused("not_allowed", f"only LPI0003 takes {given[0]}")
    if action.credited_cnpj and not (len(action.credited_cnpj) == 14 and documents.is_valid(action.credited_cnpj)):
        raise Refused("not_allowed", "credited_cnpj is not a CNPJ, without punctuation and with its check digits")


@topology.str_replies.on(Record)
def authenticate(task: Task, key: str, record: Record) -> None:
    _, fields = task.setup.signed(record, "str-replies")
    reply = LiquidityReply(fields["settled"], fields["str_number"], fields["situation"], fields["at"])
    if reply.settled and not reply.str_number:
        raise Refused("bad_field", "the STR's reply settles, but has no STR number")
    task.emit(topics.general, fields["control_number"][:64], reply)


@topology.general.on(LiquidityReply)
def apply_reply(task: Task, key: str, reply: LiquidityReply) -> None:
    state = "settled" if reply.settled else "rejected"
    row = task.tables.liquidity.find(key)
    if row is None or row.state not in ("requested", state):
        raise Refused("unknown_operation", "the STR's reply is to no request of ours, or contradicts an earlier one")
    if row.state == state:
        return
    if reply.settled:
        line = position_line(
            lane=task.ispb,
            participant=task.ispb,
            at=reply.at,
            kind="liquidity",
            reference=reply.str_number or "",
            cents=row.cents,
            balance_cents=None,
        )
        task.emit(*line)
    row = replace(row, state=state, due_at=task.now + task.timing.retention_ms)
    _store(task, key, row, str_number=reply.str_number, text=reply.situation[:200])


@topology.general.on_due(Tables.liquidity)
def on_time(task: Task, key: str, row: Liquidity, as_of: Instant) -> None:
    """Alerts about a request with no reply, and forgets any other."""
    if row.state == "requested":
        task.alert("liquidity_unanswered", f"The STR gateway has not answered an {row.code}.", key)
        _store(task, key, replace(row, due_at=task.now + _ALERT_AGAIN_MS))
    else:
        del task.tables.liquidity[key]
        task.show("liquidity", key, None)


def _store(task: Task, key: str, row: Liquidity, **also_shown: Any) -> None:
    task.tables.liquidity[key] = row
    task.show("liquidity", key, {"code": row.code, "amount_cents": row.cents, "state": row.state} | also_shown)
