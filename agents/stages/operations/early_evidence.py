"""Keeps for a while what the SPI says of an operation that has no row yet, since ICOM's streams overtake each other."""

from cabine.agents import topology
from cabine.agents.base.task import Task
from cabine.agents.contracts import topics
from cabine.pix.facts import Evidence, Fact
from cabine.pix.time import Instant
from cabine.streams.lane import Refused
from cabine.tables import Tables
from cabine.tables.operation_status import EarlyEvidence

_MAX_FACTS = 100


def unknown_operation(key: str) -> Refused:
    return Refused("unknown_operation", f"this lane has no operation {key}")


def keep(task: Task, key: str, fact: Fact) -> None:
    """Keeps a fact until its operation begins. Any that cannot wait is parked."""
    row = task.tables.early_evidence.find(key) or EarlyEvidence([], give_up_at=task.now + task.timing.evidence_wait_ms)
    if not isinstance(fact, Evidence) or task.processor.is_retrying or len(row.facts) >= _MAX_FACTS:
        raise unknown_operation(key)
    if fact not in row.facts:
        row.facts.append(fact)
        task.tables.early_evidence[key] = row


def release(task: Task, key: str) -> None:
    """Gives an operation that has just begun the facts that waited for it."""
    if row := task.tables.early_evidence.find(key):
        del task.tables.early_evidence[key]
        for fact in row.facts:
            task.emit(topics.operations, key, fact)


@topology.operations.on_due(Tables.early_evidence)
def give_up(task: Task, key: str, row: EarlyEvidence, as_of: Instant) -> None:
    del task.tables.early_evidence[key]
    for fact in row.facts:
        task.processor.park(topics.operations, key, fact, unknown_operation(key))
