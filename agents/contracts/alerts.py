"""Every kind of alert. docs/runbook.md says what to do about each."""

from typing import Any

from cabine.agents.contracts import topics
from cabine.agents.contracts.event_ids import event_id
from cabine.pix.time import Instant
from cabine.streams.lane import Refused
from cabine.streams.parking import Parked
from cabine.streams.topic import Topic

SEVERITIES = {
    "parked": "critical",
    "reconciliation_break": "critical",
    "orphan": "critical",
    "changelog_tampered": "critical",
    "message_refused": "critical",
    "icom_refused": "critical",
    "icom_unreachable": "critical",
    "unknown_signing_certificate": "critical",
    "low_balance": "critical",
    "lane_stopped": "critical",
    "signing_failing": "critical",
    "antifraud_failing": "critical",
    "approval_needed": "warning",
    "batch_incomplete": "warning",
    "report_refused": "warning",
    "deadline_near": "warning",
    "participant_changed": "warning",
    "participant_unanswered": "critical",
    "liquidity_unanswered": "critical",
    "spi_notice": "warning",
    "statement_differs": "critical",
    "balance_drift": "critical",
    "statement_unreadable": "warning",
    "conta_pi_unknown": "warning",
    "message_id_reused": "warning",
    "operations_ageing": "warning",
    "credit_check_failing": "critical",
    "overloaded": "critical",
    "link_not_reading": "critical",
    "restored_order_waiting": "warning",
    "certificate_expiring": "warning",
    "certificate_unusable": "critical",
    "certificate_expired": "critical",
}
# The kinds that can come by the thousand, and how many of one cause are raised singly before the rest are only counted.
FLOODING = {
    **dict.fromkeys(("parked", "message_refused", "message_id_reused", "credit_check_failing", "overloaded"), 1),
    # Each of these is a task of its own for someone.
    **dict.fromkeys(("orphan", "reconciliation_break", "approval_needed", "batch_incomplete"), 10),
    **dict.fromkeys(("deadline_near", "report_refused", "restored_order_waiting"), 10),
}

Alert = tuple[Topic[dict[str, Any]], str, dict[str, Any]]


def alert(ispb: str, now: Instant, kind: str, text: str, subject: str | None = None, count: int = 1) -> Alert:
    """The arguments with which to emit or publish it. One that stands for several has the text of the last."""
    if kind not in SEVERITIES:
        raise Refused("error", f"agents/contracts/alerts.py gives no severity for the alert {kind}")
    if count > 1:
        text = f"{count} times. The last: {text}"
    record = {
        "event_id": event_id(f"{ispb} {now} {kind} {subject} {text}".encode()),
        "lane": ispb,
        "raised_at": now,
        "kind": kind,
        "text": text,
        "subject": subject,
        "severity": SEVERITIES[kind],
        "count": count,
    }
    return topics.alerts, kind, record


def about_parked(parked: Parked) -> str:
    return f"A record of {parked.topic} was parked as {parked.cause}: {parked.text}."
