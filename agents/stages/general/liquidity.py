"""Liquidity: LPI0001 to LPI0004 go to the bank's STR gateway on one topic, and its replies come back on another."""

from typing import Any

from msgspec import to_builtins

from cabine.agents.contracts import actions, topics
from cabine.agents.contracts.actions import Command
from cabine.agents.contracts.records import LiquidityReply
from cabine.agents.stages.stage import Result, Stage
from cabine.agents.stages.treasury.positions import entry
from cabine.pix import brasilia, documents
from cabine.pix.time import MINUTE, Instant
from cabine.streams.lane import Refused
from cabine.streams.topic import Record
from cabine.tables.rows import Liquidity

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


class LiquidityDesk(Stage):
    def register(self) -> None:
        # The command's id is the control number, so a replayed command finds its own row.
        self.obeys(actions.RequestLiquidity, topics.general, self._request, key=lambda command: command.id.upper())
        self.takes(topics.general, LiquidityReply, self._replied)
        self.tables.liquidity.on_due(topics.general, self._on_time)

    def receive(self, _: str, record: Record) -> None:
        reply = self.setup.signed(record, "str-replies")[1]
        if reply["settled"] and not reply["str_number"]:
            raise Refused("bad_field", "the STR's reply settles, but has no STR number")
        fields = (reply[name] for name in ("settled", "str_number", "situation", "at"))
        self.emit(topics.general, reply["control_number"][:64], LiquidityReply(*fields))

    def _request(self, key: str, command: Command) -> Result:
        action = command.action
        if self.setup.str_gateway is None:
            raise Refused("not_allowed", "this lane's settings name no `str_gateway`")
        if key in self.tables.liquidity:
            raise Refused("not_allowed", "this has been requested already")
        given = [name for name in _ONLY_FOR_LPI0003 if getattr(action, name)]
        if not action.amount_cents:
            raise Refused("not_allowed", "it needs an amount above zero")
        if action.code == "LPI0003" and "purpose" not in given:
            raise Refused("not_allowed", "LPI0003 needs a purpose")
        if action.code != "LPI0003" and given:
            raise Refused("not_allowed", f"only LPI0003 takes {given[0]}")
        if action.credited_cnpj and not (len(action.credited_cnpj) == 14 and documents.is_valid(action.credited_cnpj)):
            raise Refused("not_allowed", "credited_cnpj is not a CNPJ, without punctuation and with its check digits")
        if action.code not in _DEPOSITS and self.lane_state().stopped:
            raise Refused("not_allowed", "the lane is stopped, so no money may leave the Conta PI")
        request = {"lane": self.ispb, "control_number": key, "business_date": str(brasilia.day_of(self.now))}
        request |= to_builtins(action) | {"institution_ispb": action.institution_ispb or self.ispb}
        self.emit(topics.str_requests, key, request)
        cents = action.amount_cents if action.code in _DEPOSITS else -action.amount_cents
        self._store(key, Liquidity(action.code, cents, "requested", self.now + _REPLY_WITHIN_MS))
        return {"control_number": key}

    def _replied(self, key: str, reply: LiquidityReply) -> None:
        row, state = self.tables.liquidity.find(key), "settled" if reply.settled else "rejected"
        if row is None or row.state not in ("requested", state):
            raise Refused(
                "unknown_operation", "the STR's reply is to no request of ours, or contradicts an earlier one"
            )
        if row.state == state:
            return
        if reply.settled:
            self.emit(*entry(self.ispb, self.ispb, reply.at, "liquidity", reply.str_number or "", row.cents, None))
        row.state, row.due_at = state, self.now + self.timing.retention_ms
        self._store(key, row, str_number=reply.str_number, text=reply.situation[:200])

    def _on_time(self, key: str, row: Liquidity, as_of: Instant) -> None:
        if row.state == "requested":
            self.alert("liquidity_unanswered", f"The STR gateway has not answered an {row.code}.", key)
            self._store(key, Liquidity(row.code, row.cents, row.state, self.now + 12 * _REPLY_WITHIN_MS))
        else:
            del self.tables.liquidity[key]
            self.show("liquidity", key, None)

    def _store(self, key: str, row: Liquidity, **more: Any) -> None:
        self.tables.liquidity[key] = row
        self.show("liquidity", key, {"code": row.code, "amount_cents": row.cents, "state": row.state} | more)
