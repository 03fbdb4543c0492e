"""Acts on what reconciliation finds: it raises the alerts, and has the lane ask the SPI for what would explain them.

Every API that writes a projection does this, and so does one that has just rebuilt it. Three things keep that from
repeating anything. Only the last hour's statements and readings are acted on. A command's id comes from its subject,
and the lane obeys an id once in a day. And an alert that the projection already has is not raised.
"""

from collections.abc import Iterator
from hashlib import sha256

from msgspec.structs import replace

from cabine.agents.contracts import alerts, topics
from cabine.agents.contracts.actions import Action, Ask, Command, FetchStatement
from cabine.pix import brasilia
from cabine.pix.time import HOUR, MINUTE, SECOND, Instant
from cabine.projection import balance, reconciliation
from cabine.projection.database import Database
from cabine.projection.queries import view
from cabine.streams.processor import Emission

MAX_QUESTIONS_PER_STATEMENT = 100
_ACT_WITHIN_MS = HOUR
# How long the answers to payments in flight are given to reach the projection, after a statement or a reading.
_IN_FLIGHT_MS = 10 * SECOND
# A drift has today's statement fetched, at most this often, and is raised without one after twice as long.
_FETCH_EVERY_MS = 15 * MINUTE

_ONLY_THEIRS = """
    SELECT id FROM differences
    WHERE day = :day AND difference = 'only_theirs' AND coalesce(ours_status != 'orphan', at >= :since)
    ORDER BY theirs_status = 'rejected', abs(theirs_cents) DESC, id LIMIT :most
"""


class Reconciler:
    def __init__(self, database: Database, ispb: str, retention_ms: int) -> None:
        self._database = database
        self._ispb = ispb
        self._retention_ms = retention_ms
        self._last_fetch_id: str | None = None

    def step(self, now: Instant, *, has_statements: bool = True) -> Iterator[Emission]:
        """Judges a statement that is ready or else, once it has them all, the readings. Gives the records to publish.

        One statement at a time, since the projection stands still meanwhile.
        """
        for statement in reconciliation.compare_statements(self._database, read_by=now - _IN_FLIGHT_MS):
            if statement.differences and now - statement.read_at < _ACT_WITHIN_MS:
                text = f"The SPI's statement of {statement.day} differs from ours in {statement.differences} entries."
                yield from self._alert(statement.asked_at, "statement_differs", text=text, subject=statement.day)
                yield from self._ask_about_theirs(statement.day, now)
            return
        if has_statements:
            yield from self._judge_readings(now)

    def _judge_readings(self, now: Instant) -> Iterator[Emission]:
        readings = self._database.rows(
            "SELECT * FROM readings WHERE lowest_drift_cents IS NULL AND at BETWEEN :start AND :end ORDER BY at",
            start=now - _ACT_WITHIN_MS,
            end=now - _IN_FLIGHT_MS,
        )
        for reading in readings:
            yield from self._judge(at=reading["at"], spi_cents=reading["cents"], now=now)

    def _ask_about_theirs(self, day: str, now: Instant) -> Iterator[Emission]:
        """Asks about the largest entries that are only the SPI's. An answer ends an operation, or makes an orphan.

        An unknown entry from before this lane first heard from the SPI is left alone. It belongs to the cabine that
        this one replaced, or to a lost site. Once it was an orphan, neither `import` nor `recover` could tie it to
        its order.
        """
        [first_heard_at] = self._database.column("SELECT min(at) FROM views WHERE kind IN ('balance', 'closing')")
        since = max(first_heard_at or now, now - self._retention_ms)
        for operation_id in self._database.column(_ONLY_THEIRS, day=day, since=since, most=MAX_QUESTIONS_PER_STATEMENT):
            yield _command(Ask(operation_id), _command_id(f"ask {operation_id}"), now)

    def _judge(self, at: Instant, spi_cents: int, now: Instant) -> Iterator[Emission]:
        """Alerts on a drift that is new today. The reading stays unjudged while something may still explain it."""
        drift = balance.drift(self._database, at, spi_cents)
        if drift is None:
            return
        day = brasilia.day_of(at)
        cents = drift.certain_cents
        if cents and not self._is_known(drift, since=brasilia.midnight(day)):
            # Only a statement shows what others have moved through the STR.
            fetch_id = _command_id(f"fetch {day} {now // _FETCH_EVERY_MS}")
            if self._awaits_statement(at, fetch_id, now):
                if fetch_id != self._last_fetch_id:
                    self._last_fetch_id = fetch_id
                    yield _command(FetchStatement(day), fetch_id, now)
                return
            text = f"The Conta PI has {abs(cents)} centavos {'more' if cents > 0 else 'less'} than our books explain."
            yield from self._alert(at, "balance_drift", text=text, subject=str(day))
        self._database.execute(
            "UPDATE readings SET lowest_drift_cents = :lowest, highest_drift_cents = :highest WHERE at = :at",
            lowest=drift.lowest_cents,
            highest=drift.highest_cents,
            at=at,
        )

    def _is_known(self, drift: balance.Drift, since: Instant) -> bool:
        """Whether it may be the very drift that an earlier reading had, with other payments in flight."""
        earlier = self._database.row(
            "SELECT 1 FROM readings WHERE at >= :since AND 0 NOT BETWEEN lowest_drift_cents AND highest_drift_cents "
            "AND highest_drift_cents >= :lowest AND lowest_drift_cents <= :highest LIMIT 1",
            since=since,
            lowest=drift.lowest_cents,
            highest=drift.highest_cents,
        )
        return earlier is not None

    def _awaits_statement(self, at: Instant, fetch_id: str, now: Instant) -> bool:
        """Whether a statement that covers the reading at that instant has yet to be compared, and may soon be."""
        compared = self._database.row(
            "SELECT 1 FROM statements WHERE day = :day AND at >= :at AND differences IS NOT NULL",
            day=str(brasilia.day_of(at)),
            at=at,
        )
        fetch = view(self._database, "command", fetch_id)
        refused = fetch is not None and fetch["state"] == "refused"
        return not compared and not refused and now < at + 2 * _FETCH_EVERY_MS

    def _alert(self, at: Instant, kind: str, *, text: str, subject: str) -> Iterator[Emission]:
        """Raises an alert once. `at` is the instant of the statement or reading, and so the same in every replica."""
        raised = self._database.row(
            "SELECT 1 FROM alerts WHERE at = :at AND kind = :kind AND subject = :subject",
            at=at,
            kind=kind,
            subject=subject,
        )
        if raised is None:
            yield alerts.alert(self._ispb, at, kind, text=text, subject=subject)


def _command_id(subject: str) -> str:
    return sha256(subject.encode()).hexdigest()[:20]


def _command(action: Action, command_id: str, now: Instant) -> Emission:
    command = replace(Command.of(action, actor="reconciliation", roles=["operate"], now=now), id=command_id)
    return topics.commands, command_id, command
