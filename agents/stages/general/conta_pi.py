"""What we ask the SPI outside any operation's own life: an echo, one operation now, the balance, the statement."""

from datetime import date
from functools import partial
from typing import Any

from msgspec import to_builtins

from cabine.agents import topology
from cabine.agents.base.stage import Result
from cabine.agents.base.task import Task
from cabine.agents.contracts import actions, topics
from cabine.agents.contracts.actions import Command
from cabine.agents.contracts.audit import audited
from cabine.agents.contracts.records import Reply, RequestFailed
from cabine.agents.stages import outbox
from cabine.agents.stages.commands import conclude
from cabine.agents.stages.general import downloads, schedules
from cabine.pix import brasilia, ids
from cabine.pix.time import DAY, MINUTE, Instant, to_text
from cabine.spi import envelope
from cabine.spi.messages import camt052, camt053, camt054, camt060, pibr001
from cabine.streams.lane import Refused
from cabine.tables import Tables
from cabine.tables.general import Request

_SEND_WITHIN_MS = MINUTE
_NAMES = {"balance": "balance", "closing": "closing balance", "statement": "statement"}


@topology.general.obeys(actions.Ask)
def ask(task: Task, _: str, action: actions.Ask, command: Command) -> Result:
    operation_id = action.operation_id
    if not ids.OPERATION_ID.fullmatch(operation_id) or ids.time_of(operation_id) is None:
        return {"answer": "invalid_id"}
    schedules.ask_now(task, "operation", operation_id, command)
    return None


@topology.general.obeys(actions.CheckBalance)
def check_balance(task: Task, key: str, _: actions.CheckBalance, command: Command) -> Result:
    schedules.ask_now(task, "balance", command=command)
    return None


@topology.general.obeys(actions.FetchStatement)
def fetch_statement(task: Task, _: str, action: actions.FetchStatement, command: Command) -> Result:
    if task.setup.conta_pi.statement_after_ms is None:
        raise Refused("not_allowed", "this lane's settings have no `statement`")
    if action.day.year < 2020:
        raise Refused("not_allowed", "there was no Pix on that day")
    if action.day > brasilia.day_of(task.now):
        raise Refused("not_allowed", "that day has not begun in Brasília")
    schedules.ask_now(task, "statement", str(action.day), command)
    return None


@topology.general.on(Request)
def send_request(task: Task, key: str, request: Request) -> None:
    """Sends a request under its key as MsgId, unless it is a replay."""
    if key in task.tables.requests or abs(task.now - request.asked_at) > _SEND_WITHIN_MS:
        return
    post = partial(outbox.post, task, message_id=key, role="request", send_by=request.asked_at + _SEND_WITHIN_MS)
    if request.purpose == "echo":
        post(pibr001.TYPE, pibr001.Echo(key, request.asked_at, request.subject))
    else:
        task.tables.requests[key] = request
        post(camt060.TYPE, _question(task, key, request))


def _question(task: Task, message_id: str, request: Request) -> camt060.Question:
    question = partial(camt060.Question, message_id, request.asked_at)
    if request.purpose == "operation":
        return question("camt.054", task.ispb, request.subject)
    if request.purpose == "balance":
        return question("camt.053", task.ispb, report_type="CSA")
    if request.purpose == "closing":
        return question("camt.053", task.ispb, from_date=request.subject, report_type="CSA")
    midnight = brasilia.midnight(date.fromisoformat(request.subject))
    from_date, from_time = to_text(midnight).split("T")
    to_date, to_time = to_text(midnight + DAY - 1).split("T")
    return question("camt.052", task.ispb, None, from_date, to_date, from_time, to_time, report_type="REL")


@topology.general.on_due(Tables.requests)
def time_out(task: Task, key: str, request: Request, as_of: Instant) -> None:
    _end(task, key, request, {"answer": "timed_out"})


@topology.general.on(RequestFailed)
def fail_request(task: Task, key: str, record: RequestFailed) -> None:
    if request := task.tables.requests.find(key):
        _end(task, key, request, {"answer": "not_found"} if record.no_such_entry else _error(record.reason))


@topology.general.on(Reply)
def read_reply(task: Task, key: str, reply: Reply) -> None:
    request = task.tables.requests.find(key)
    if request is None and key.strip("0"):
        return  # An operation's own query, or an answer that came twice or too late.
    body = envelope.read(reply.data).body()
    if request is None:
        _notice(task, body)
        return
    result: Result
    match request.purpose, body:
        case "operation", camt054.Entries():
            result = _entry(key, request, body)
        case "balance" | "closing", camt053.Statements():
            result = _balance(task, key, request, body)
        case "statement", camt052.Reports():
            # A camt.052 only names a file, so there is no result yet.
            downloads.begin(task, key, request, next(each for each in body.transactions if each.query_id == key))
            result = None
        case _:
            result = _error("the answer is of another kind")
    _end(task, key, request, result)


def _notice(task: Task, body: Any) -> None:
    """Records the remuneration of the Conta PI, which comes unasked."""
    task.emit(*audited(task.ispb, task.now, "cabine", "notice", body.message_id, "received", to_builtins(body)))
    statements = body.transactions if isinstance(body, camt053.Statements) else []
    for balance in (each for line in statements if line.owner_ispb == task.ispb for each in line.balances):
        if balance.kind == "REMN":
            view = {"amount_cents": balance.amount_cents, "as_of": balance.as_of}
            _show_for_a_month(task, "remuneration", brasilia.day_of(balance.as_of), view)


def _show_for_a_month(task: Task, kind: str, day: date, view: dict[str, Any]) -> None:
    """There is one view for each day of the month, so that no more are ever kept."""
    task.show(kind, f"{day:%d}", view | {"day": str(day)})


def _entry(key: str, request: Request, body: camt054.Entries) -> dict[str, Any]:
    """Reports an operation's entry. The inbox has given it to the operation too, which alone acts on it."""
    for entry in body.transactions:
        if entry.query_id == key and entry.transfer and entry.transfer.operation_id == request.subject:
            names = ("amount_cents", "side", "status", "code", "accounting_date", "payer_ispb", "receiver_ispb")
            found = {name: getattr(entry, name) for name in names}
            settled_at = entry.settled_at and to_text(entry.settled_at)
            return {"answer": "found", "message_id": body.message_id, "settled_at": settled_at} | found
    return _error("the answer is about another operation")


def _balance(task: Task, key: str, request: Request, body: camt053.Statements) -> dict[str, Any]:
    balances = {each.kind: each for line in body.transactions if line.query_id == key for each in line.balances}
    if "SADP" not in balances:
        return _error("the answer has no available balance")
    available = balances["SADP"].amount_cents
    found = {
        "available_cents": available,
        "blocked_cents": balances["SABK"].amount_cents if "SABK" in balances else 0,
    }
    if request.purpose == "closing":
        _show_for_a_month(task, "closing", date.fromisoformat(request.subject), found)
        schedules.reschedule(task, request, next_at=None)
        return {"answer": "found"} | found
    # One view for each hour of the day, so that a day's readings are kept and no more.
    task.show("balance", to_text(task.now)[11:13], found | {"as_of": balances["SADP"].as_of})
    if available < task.setup.conta_pi.low_balance_cents:
        task.alert("low_balance", f"The Conta PI has {available} centavos available.")
    return {"answer": "found"} | found


def _end(task: Task, key: str, request: Request, result: Result) -> None:
    """Forgets a request, and gives its result to whoever asked."""
    del task.tables.requests[key]
    if result is None:
        return
    command = topics.commands.decode(request.command) if request.command else None
    # `ask` is done once it has any answer to report. The others are done only if they got what they asked for.
    if request.purpose == "operation" or result["answer"] == "found":
        if command:
            conclude(task, command, "done", result)
        return
    failure = f"SPI gave no {_NAMES[request.purpose]}: {result.get('reason', result['answer'])}"
    if command:
        conclude(task, command, "refused", result | {"reason": f"the {failure}"})
    else:
        task.alert("conta_pi_unknown", f"The {failure}.", request.subject or None)


def _error(reason: str) -> dict[str, Any]:
    return {"answer": "error", "reason": reason}
