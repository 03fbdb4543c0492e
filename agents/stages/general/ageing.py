"""One alert for all the operations that are open too long."""

from cabine.agents import topology
from cabine.agents.base.task import Task
from cabine.agents.contracts import keys
from cabine.pix.policy import AGES_MS
from cabine.pix.time import MINUTE, Instant
from cabine.tables import Tables
from cabine.tables.timers import ENDED_AGE_RETENTION_MS, Age, AgeCount

# Operations that stick together are gathered into one alert, which repeats while any of them is open.
_GATHER_MS = MINUTE
_REPEAT_MS = 10 * MINUTE

topology.general.expires(Tables.ages)


@topology.general.on(Age)
def count(task: Task, key: str, age: Age) -> None:
    """Counts an operation under each age that it has passed, until it ends. Older news of it is ignored."""
    before = task.tables.ages.find(key)
    if before is None and not age.ended and task.now - age.at > ENDED_AGE_RETENTION_MS:
        return
    if before and (before.ended, before.ages_passed) >= (age.ended, age.ages_passed):
        return
    task.tables.ages[key] = age
    row = task.tables.age_count.find(keys.AGES) or AgeCount([0] * len(AGES_MS), alert_at=task.now + _GATHER_MS)
    for index in range(before.ages_passed if before else 0):
        row.counts[index] -= 1
    for index in range(0 if age.ended else age.ages_passed):
        row.counts[index] += 1
    task.tables.age_count[keys.AGES] = row


@topology.general.on_due(Tables.age_count)
def report(task: Task, key: str, row: AgeCount, as_of: Instant) -> None:
    if not any(row.counts):
        del task.tables.age_count[key]
        return
    counts = ", ".join(f"{n} for over {age // MINUTE} minutes" for n, age in zip(row.counts, AGES_MS, strict=True))
    task.alert("operations_ageing", f"Operations with no outcome: {counts}.")
    task.tables.age_count[key] = AgeCount(row.counts, alert_at=task.now + _REPEAT_MS)
