"""General: everything that is not a payment. It is served last, so it never delays one."""

from agents import topics
from agents.records import EchoRequested, Unread
from agents.stage import Stage
from pix.policy import AGES_MS
from pix.time import MINUTE, Instant
from spi.messages import pibr001
from streams.lane import Refused
from tables import ENDED_AGE_RETENTION_MS
from tables.rows import Age, AgeCount

_AGES = "ages"
# Operations that stick together are gathered into one alert, which repeats while any of them is open.
_GATHER_MS = MINUTE
_REPEAT_MS = 10 * MINUTE


def age_key(operation_key: str) -> str:
    return f"{_AGES}/{operation_key}"


class General(Stage):
    def handle(self, key: str, record: topics.GeneralInput) -> None:
        match record:
            case Age():
                self._count(key, record)
            case EchoRequested(data, send_by):
                message_id = self.mint_message_id()
                self.post(pibr001.TYPE, pibr001.Echo(message_id, self.now, data), message_id, "echo", send_by, [])
            case Unread():
                raise Refused("unsupported_message", f"this release does not act on {record.definition}")

    def report_ages(self, key: str, row: AgeCount, as_of: Instant) -> None:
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
