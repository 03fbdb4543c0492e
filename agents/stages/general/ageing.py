"""One alert for all the operations that are open too long."""

from cabine.agents.contracts import topics
from cabine.agents.stages.stage import Stage
from cabine.pix.policy import AGES_MS
from cabine.pix.time import MINUTE, Instant
from cabine.tables import ENDED_AGE_RETENTION_MS
from cabine.tables.rows import Age, AgeCount

_AGES = "ages"
# Operations that stick together are gathered into one alert, which repeats while any of them is open.
_GATHER_MS = MINUTE
_REPEAT_MS = 10 * MINUTE


def age_key(operation_key: str) -> str:
    return f"{_AGES}/{operation_key}"


class Ageing(Stage):
    def register(self) -> None:
        self.takes(topics.general, Age, self._count)
        self.tables.ages.expire(topics.general)
        self.tables.age_count.on_due(topics.general, self._report)

    def _report(self, key: str, row: AgeCount, as_of: Instant) -> None:
        if not any(row.counts):
            del self.tables.age_count[key]
            return
        counts = ", ".join(f"{n} for over {age // MINUTE} minutes" for n, age in zip(row.counts, AGES_MS, strict=True))
        self.alert("operations_ageing", f"Operations with no outcome: {counts}.")
        self.tables.age_count[key] = AgeCount(row.counts, self.now + _REPEAT_MS)

    def _count(self, key: str, age: Age) -> None:
        before = self.tables.ages.find(key)
        if before is None and not age.ended and self.now - age.at > ENDED_AGE_RETENTION_MS:
            return
        if before and (before.ended, before.ages_passed) >= (age.ended, age.ages_passed):
            return
        self.tables.ages[key] = age
        row = self.tables.age_count.find(_AGES) or AgeCount([0] * len(AGES_MS), self.now + _GATHER_MS)
        for index in range(before.ages_passed if before else 0):
            row.counts[index] -= 1
        for index in range(0 if age.ended else age.ages_passed):
            row.counts[index] += 1
        self.tables.age_count[_AGES] = row
