"""What we ask the SPI outside any operation's own life: an echo, one operation now, the balance, the statement."""

from collections.abc import Callable
from datetime import date
from typing import Any

from msgspec import to_builtins

from cabine.agents.contracts import actions, topics
from cabine.agents.contracts.actions import Command
from cabine.agents.contracts.audit import audited
from cabine.agents.contracts.records import Reply, RequestFailed
from cabine.agents.stages.general import schedules
from cabine.agents.stages.general.downloads import Downloads
from cabine.agents.stages.stage import Result, Stage
from cabine.pix import brasilia, ids
from cabine.pix.time import DAY, MINUTE, to_text
from cabine.spi import envelope
from cabine.spi.messages import camt052, camt053, camt054, camt060, pibr001
from cabine.streams.lane import Refused
from cabine.tables.rows import Request

_SEND_WITHIN_MS = MINUTE
_NAMES = {"balance": "balance", "closing": "closing balance", "statement": "statement"}


class Requests(Stage):
    def register(self) -> None:
        self._downloads = Downloads(self)
        schedules.Schedules(self, ask=self._request)
        self.takes(topics.general, Request, self._send)
        self.takes(topics.general, Reply, self._reply)
        self.takes(topics.general, RequestFailed, self._unanswerable)
        self.obeys(actions.Ask, topics.general, self._ask)
        self.obeys(actions.CheckBalance, topics.general, lambda _, command: self._request("balance", "", command))
        self.obeys(actions.FetchStatement, topics.general, self._fetch_statement)
        self.tables.requests.on_due(topics.general, lambda key, row, _: self._end(key, row, {"answer": "timed_out"}))

    def _ask(self, _: str, command: Command) -> Result:
        operation_id = command.action.operation_id
        if not ids.OPERATION_ID.fullmatch(operation_id) or ids.time_of(operation_id) is None:
            return {"answer": "invalid_id"}
        return self._request("operation", operation_id, command)

    def _fetch_statement(self, _: str, command: Command) -> Result:
        if self.setup.conta_pi.statement_after_ms is None:
            raise Refused("not_allowed", "this lane's settings have no `statement`")
        if command.action.day.year < 2020:
            raise Refused("not_allowed", "there was no Pix on that day")
        if command.action.day > brasilia.day_of(self.now):
            raise Refused("not_allowed", "that day has not begun in Brasília")
        return self._request("statement", str(command.action.day), command)

    def _request(self, purpose: str, subject: str, command: Command | None = None) -> Result:
        """The request goes to the partition of its own MsgId, where its answer will be routed."""
        self.emit(topics.general, self.mint_message_id(), Request(purpose, subject, self.now, _pack(command)))
        return None

    def _send(self, key: str, request: Request) -> None:
        if key in self.tables.requests or abs(self.now - request.asked_at) > _SEND_WITHIN_MS:
            return
        head, ispb, send_by = (key, request.asked_at), self.ispb, request.asked_at + _SEND_WITHIN_MS
        if request.purpose == "echo":
            self.post(pibr001.TYPE, pibr001.Echo(*head, request.subject), key, "request", send_by, [])
            return
        if request.purpose == "operation":
            question = camt060.Question(*head, "camt.054", ispb, request.subject)
        elif request.purpose == "balance":
            question = camt060.Question(*head, "camt.053", ispb, report_type="CSA")
        elif request.purpose == "closing":
            question = camt060.Question(*head, "camt.053", ispb, from_date=request.subject, report_type="CSA")
        else:
            start = brasilia.midnight(date.fromisoformat(request.subject))
            (from_day, from_time), (to_day, to_time) = (to_text(at).split("T") for at in (start, start + DAY - 1))
            question = camt060.Question(*head, "camt.052", ispb, None, from_day, to_day, from_time, to_time, "REL")
        self.tables.requests[key] = request
        self.post(camt060.TYPE, question, key, "request", send_by, [])

    def _unanswerable(self, key: str, record: RequestFailed) -> None:
        if request := self.tables.requests.find(key):
            self._end(key, request, {"answer": "not_found"} if record.no_such_entry else _error(record.reason))

    def _reply(self, key: str, reply: Reply) -> None:
        request = self.tables.requests.find(key)
        if request is None and key.strip("0"):
            return  # An operation's own query, or an answer that came twice or too late.
        body = envelope.read(reply.data).body()
        if request is None:
            self._notice(body)
            return
        readers: dict[tuple[str, type], Callable[[str, Request, Any], Result]] = {
            ("operation", camt054.Entries): self._entry,
            ("balance", camt053.Statements): self._balance,
            ("closing", camt053.Statements): self._balance,
            ("statement", camt052.Reports): self._statement,
        }
        reader = readers.get((request.purpose, type(body)))
        self._end(key, request, reader(key, request, body) if reader else _error("the answer is of another kind"))

    def _notice(self, body: Any) -> None:
        """Records the remuneration of the Conta PI, which comes unasked."""
        self.emit(*audited(self.ispb, self.now, "cabine", "notice", body.message_id, "received", to_builtins(body)))
        statements = body.transactions if isinstance(body, camt053.Statements) else []
        for balance in (each for line in statements if line.owner_ispb == self.ispb for each in line.balances):
            if balance.kind == "REMN":
                view = {"amount_cents": balance.amount_cents, "as_of": balance.as_of}
                self._show_for_a_month("remuneration", brasilia.day_of(balance.as_of), view)

    def _show_for_a_month(self, kind: str, day: date, view: dict[str, Any]) -> None:
        """There is one view for each day of the month, so that no more are ever kept."""
        self.show(kind, f"{day:%d}", view | {"day": str(day)})

    def _entry(self, key: str, request: Request, body: camt054.Entries) -> dict[str, Any]:
        """Only reports. The inbox has given the same entry to the status funnel, which alone acts on it."""
        for entry in body.transactions:
            if entry.query_id == key and entry.transfer and entry.transfer.operation_id == request.subject:
                names = ("amount_cents", "side", "status", "code", "accounting_date", "payer_ispb", "receiver_ispb")
                found = {name: getattr(entry, name) for name in names}
                settled_at = entry.settled_at and to_text(entry.settled_at)
                return {"answer": "found", "message_id": body.message_id, "settled_at": settled_at} | found
        return _error("the answer is about another operation")

    def _balance(self, key: str, request: Request, body: camt053.Statements) -> dict[str, Any]:
        balances = {each.kind: each for line in body.transactions if line.query_id == key for each in line.balances}
        if "SADP" not in balances:
            return _error("the answer has no available balance")
        available = balances["SADP"].amount_cents
        found = {
            "available_cents": available,
            "blocked_cents": balances["SABK"].amount_cents if "SABK" in balances else 0,
        }
        if request.purpose == "closing":
            self._show_for_a_month("closing", date.fromisoformat(request.subject), found)
            self.emit(*schedules.reschedule(request, None))
            return {"answer": "found"} | found
        # One view for each hour of the day, so that a day's readings are kept and no more.
        self.show("balance", to_text(self.now)[11:13], found | {"as_of": balances["SADP"].as_of})
        if available < self.setup.conta_pi.low_balance_cents:
            self.alert("low_balance", f"The Conta PI has {available} centavos available.")
        return {"answer": "found"} | found

    def _statement(self, key: str, request: Request, body: camt052.Reports) -> Result:
        """Starts the download. A camt.052 only names a file, so there is no result yet."""
        self._downloads.begin(key, request, next(each for each in body.transactions if each.query_id == key))
        return None

    def _end(self, key: str, request: Request, result: Result) -> None:
        del self.tables.requests[key]
        if result is None:
            return
        command = topics.commands.decode(request.command) if request.command else None
        # `ask` is done once it has any answer to report. The others are done only if they got what they asked for.
        if request.purpose == "operation" or result["answer"] == "found":
            if command:
                self.conclude(command, "done", result)
            return
        failure = f"SPI gave no {_NAMES[request.purpose]}: {result.get('reason', result['answer'])}"
        if command:
            self.conclude(command, "refused", result | {"reason": f"the {failure}"})
        else:
            self.alert("conta_pi_unknown", f"The {failure}.", request.subject or None)


def _pack(command: Command | None) -> bytes | None:
    return None if command is None else topics.commands.encode(command)


def _error(reason: str) -> dict[str, Any]:
    return {"answer": "error", "reason": reason}
