"""Follows each message of ours: passes on the link's report of it, and matches to it any admi.002 that refuses it."""

from cabine.agents import topology
from cabine.agents.base.task import Task
from cabine.agents.contracts import keys, topics
from cabine.agents.contracts.records import LinkReport, RequestFailed, Unanswerable
from cabine.pix.facts import MessageRefused
from cabine.pix.time import Instant
from cabine.streams.lane import Refused
from cabine.tables import Tables
from cabine.tables.inbound_dedup import Reference, Refusal, SentMessage

_MAX_WAITING_REFUSALS = 100
_ABOUT_OPERATIONS = ("transfer", "answer", "query")


@topology.inbox.on(LinkReport)
def pass_on_report(task: Task, _: str, record: LinkReport) -> None:
    report = record.report
    sent = SentMessage(report.message_id, report.role, record.operation_keys)
    if report.resource_id:
        for key in dict.fromkeys(["R" + report.resource_id, keys.reference_key(task.ispb, report.resource_id)]):
            task.emit(topics.inbox, key, sent)
    if report.role in _ABOUT_OPERATIONS:
        for key in record.operation_keys:
            task.emit(topics.operations, key, report)
    elif report.result == "gave_up":
        _report_failure(task, sent, reason=f"it could not be sent: {report.detail}", no_such_entry=False)


@topology.inbox.on(SentMessage)
def remember_sent(task: Task, key: str, sent: SentMessage) -> None:
    row = task.tables.references.find(key)
    task.tables.references[key] = Reference(task.now, sent)
    for refusal in row.refusals if row else ():
        _report_refusal(task, sent, refusal)


@topology.inbox.on(Refusal)
def match_refusal(task: Task, key: str, refusal: Refusal) -> None:
    """A refusal may overtake the link's report of its message, and then waits for it."""
    row = task.tables.references.find(key) or Reference(task.now)
    if row.sent:
        _report_refusal(task, row.sent, refusal)
    elif task.processor.is_retrying or len(row.refusals) >= _MAX_WAITING_REFUSALS:
        raise _unknown_message(key)
    elif refusal not in row.refusals:
        row.refusals.append(refusal)
        task.tables.references[key] = row


@topology.inbox.on_due(Tables.references)
def forget(task: Task, key: str, row: Reference, as_of: Instant) -> None:
    del task.tables.references[key]
    for refusal in row.refusals:
        task.processor.park(topics.inbox, key, refusal, _unknown_message(key))


def _report_refusal(task: Task, sent: SentMessage, refusal: Refusal) -> None:
    is_an_answer = refusal.no_such_entry and sent.role in ("query", "request")
    if not is_an_answer:
        text = f"The SPI refused our {sent.role} message, in {refusal.message_id}: {refusal.reason}"
        task.alert("message_refused", text, sent.message_id)
    if sent.role not in _ABOUT_OPERATIONS:
        _report_failure(task, sent, reason=refusal.reason, no_such_entry=refusal.no_such_entry)
        return
    fact = MessageRefused(sent.message_id, sent.role, refusal.message_id, refusal.resource_id, refusal.no_such_entry)
    for key in sent.operation_keys:
        task.emit(topics.operations, key, fact)


def _report_failure(task: Task, sent: SentMessage, *, reason: str, no_such_entry: bool) -> None:
    """Tells whoever sent a message that is about no operation that it will not be answered."""
    if sent.role == "request":
        task.emit(topics.general, sent.message_id, RequestFailed(no_such_entry, reason))
    for key in sent.operation_keys:
        task.emit(topics.treasury if sent.role == "party" else topics.general, key, Unanswerable(reason))


def _unknown_message(key: str) -> Refused:
    return Refused("unknown_message", f"an admi.002 refers to {key}, which this lane has no record of sending")
