"""The statement and the balance against our books: a lane's real records, followed into a real projection."""

from collections import Counter
from datetime import timedelta

import pytest
from msgspec import msgpack

from cabine.agents.base.setup import ContaPi
from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import CheckBalance, Close, RequestLiquidity
from cabine.agents.contracts.records import LiquidityReply, StatementLines
from cabine.pix import brasilia
from cabine.pix.facts import Imported
from cabine.pix.time import DAY, HOUR, MINUTE, SECOND
from cabine.projection import balance
from cabine.projection.reconciler import MAX_QUESTIONS_PER_STATEMENT, Reconciler
from cabine.projection.writer import Writer
from cabine.spi.statement import Line, kind_of_id
from tests.agents.stages.general.test_conta_pi import TODAY, give_balances
from tests.harness import ISPB, MemoryLane
from tests.statements import STR_NUMBER

MIDNIGHT = brasilia.midnight(TODAY)
TOMORROW = TODAY + timedelta(days=1)
CLOSING_CENTS = 1_000_000_00


class Books:
    def __init__(self, new_database):
        self._new_database = new_database
        setup = {"conta_pi": ContaPi(balance_every_ms=30 * DAY, statement_after_ms=30 * DAY), "str_gateway": "other"}
        self.lane = MemoryLane(start=MIDNIGHT + 2 * HOUR, setup=setup)
        self.lane.restart()
        self.lane.settle()
        self.give_closing(CLOSING_CENTS)
        self.commands = []
        self.rebuild()

    def rebuild(self):
        self.database = self._new_database()
        self.reconciler = Reconciler(self.database, ISPB, 120 * DAY)
        self._followed = Counter()

    def follow(self, duration_ms=10 * SECOND):
        """Lets time pass, and does what the projector would."""
        lane = self.lane
        writer = Writer(self.database)
        lane.advance(duration_ms)
        with self.database.transaction():
            writer.apply({topic: lane.log[topic][self._followed[topic] :] for topic in Writer.TOPICS})
        self._followed = {topic: len(lane.log[topic]) for topic in Writer.TOPICS}
        for topic, key, value in [each for _ in range(3) for each in self.reconciler.step(lane.now)]:
            if topic is topics.commands:
                self.commands.append(value)
            lane.publish(topic, key, value)
        lane.settle()

    def give_closing(self, cents):
        question = [each for each in self.lane.bodies("camt.060") if each.from_date and each.wanted == "camt.053"][-1]
        give_balances(self.lane, question.message_id, SADP=cents - 5, SABK=5)

    def read_balance(self, change_cents):
        self.lane.advance(SECOND)
        self.lane.command(CheckBalance())
        give_balances(self.lane, self.lane.sent("camt.060")[-1].message_id, SADP=CLOSING_CENTS + change_cents)
        self.follow()

    def line(self, name, cents, **more):
        return Line(name, cents, **{"kind": kind_of_id(name), "at": self.lane.now} | more)

    def statement(self, *lines, day=TODAY):
        """Returns that day's differences."""
        lane = self.lane
        lane.advance(SECOND)
        for number, line in enumerate(lines, 2):
            line.number = number
        part = StatementLines(
            day=str(day),
            request_id=lane.mint("M"),
            fetched_at=lane.now,
            lines=[],
            total=len(lines),
            rows=list(lines),
            read_at=lane.now,
        )
        lane.publish(topics.statements, str(day), part)
        self.follow()
        return self.differences(day)

    def differences(self, day=TODAY):
        found = self.database.rows("SELECT id, difference FROM differences WHERE day = :day", day=str(day))
        return sorted((row["id"], row["difference"]) for row in found)

    def change(self):
        self.follow()
        return balance.figure(self.database, self.lane.now).cents - CLOSING_CENTS

    def asked(self):
        return [each.operation_id for each in self.lane.bodies("camt.060") if each.operation_id]

    def drifts(self):
        return [each["text"] for each in self.lane.read("alerts", kind="balance_drift")]


@pytest.fixture
def books(new_database):
    return Books(new_database)


def ours(lane, state):
    if state == "absent":
        return lane.mint("E", ISPB)
    name = lane.order("a", lane.payment(amount_cents=100))
    if state != "open":
        lane.status(name, *(["ACSC"] if state == "settled" else ["RJCT", "AC03"]))
    return name


# A statement's line, as its centavos and whether it settled.
BOOK = (-100, True)
INFO = (-100, False)


@pytest.mark.parametrize(
    ("state", "theirs", "difference"),
    [
        ("settled", [BOOK], None),
        ("settled", [INFO, BOOK], None),
        ("settled", [(-101, True)], "different"),
        ("settled", [(100, True)], "different"),
        ("settled", [INFO], "different"),
        ("settled", [BOOK, BOOK], "repeated"),
        ("settled", [], "only_ours"),
        ("rejected", [INFO], None),
        ("rejected", [], None),
        ("rejected", [BOOK], "different"),
        ("open", [], None),
        ("open", [BOOK], "only_theirs"),
        ("open", [INFO], "only_theirs"),
        ("absent", [BOOK], "only_theirs"),
    ],
)
def test_amount_and_status_are_compared(books, state, theirs, difference):
    name = ours(books.lane, state)
    found = books.statement(*(books.line(name, cents, settled=settled) for cents, settled in theirs))
    assert found == ([(name, difference)] if difference else [])
    assert books.lane.alerts().count("statement_differs") == len(found)
    assert books.asked() == ([name] if difference == "only_theirs" else [])


def test_a_statement_that_an_earlier_release_wrote_is_still_compared(books):
    lane = books.lane
    paid = lane.paid(amount_cents=100)
    unknown = lane.mint("E")
    lane.advance(SECOND)
    for lines, total in (([[paid, -100], [unknown, 5]], None), ([], 2)):
        released = msgpack.encode(["StatementLines", str(TODAY), "request", lane.now, lines, total])
        lane.publish(topics.statements, str(TODAY), topics.statements.decode(released))
    books.follow()
    assert books.differences() == [(unknown, "only_theirs")]


def test_downloads_of_one_day_do_not_mix_and_the_one_asked_for_last_stands(books):
    lane = books.lane
    paid = books.line(lane.paid(amount_cents=100), -100)
    lane.advance(SECOND)
    stray = books.line(lane.mint("E"), 1)
    for request_id, rows, total in (("new", [paid], None), ("old", [stray], None), ("new", [], 1), ("old", [], 1)):
        asked_at = lane.now - (request_id == "old")
        part = StatementLines(str(TODAY), request_id, fetched_at=asked_at, lines=[], total=total, rows=rows)
        lane.publish(topics.statements, "", part)
    books.follow()
    found = books.database.rows("SELECT request_id, differences FROM statements")
    assert found == [{"request_id": "new", "differences": 0}]
    assert books.database.count("statement_lines") == 0


def test_the_questions_are_bounded_and_a_rebuild_asks_and_alerts_no_more(books):
    lane = books.lane
    lines = [books.line(lane.mint("E"), cents) for cents in range(1, MAX_QUESTIONS_PER_STATEMENT + 11)]
    books.statement(*lines)
    assert len(books.asked()) == MAX_QUESTIONS_PER_STATEMENT
    for duration_ms in (MINUTE, 2 * DAY):
        books.rebuild()
        books.follow(duration_ms)
        assert len(books.differences()) == len(lines)
    assert sorted(books.asked()) == sorted(line.id for line in lines[10:])
    assert lane.alerts().count("statement_differs") == 1


def test_nothing_is_asked_about_what_settled_before_this_site_took_over(books):
    """As an orphan, `recover` could no longer tie it to its order."""
    name = books.lane.mint("E", ISPB)
    assert books.statement(books.line(name, -100, at=MIDNIGHT + HOUR)) == [(name, "only_theirs")]
    assert books.asked() == []


def test_money_missing_from_a_lanes_first_reading_is_a_drift_raised_once(books):
    books.read_balance(-50_000_00)
    assert [each.name for each in books.commands] == ["fetch-statement"]
    assert books.drifts() == []
    books.statement()
    books.read_balance(-50_000_00)
    books.rebuild()
    books.follow()
    assert books.drifts() == ["The Conta PI has 5000000 centavos less than our books explain."]


def test_a_standing_drift_is_not_raised_again_for_what_is_in_flight_but_one_that_grows_is(books):
    def read(change_cents):
        books.read_balance(change_cents)
        books.statement()

    read(-1000)
    books.lane.order("unanswered", books.lane.payment(amount_cents=300))
    read(-1000)
    assert len(books.drifts()) == 1
    read(-2000)
    assert len(books.drifts()) == 2


def test_a_drift_is_raised_even_if_no_statement_comes(books):
    books.read_balance(1)
    lane = books.lane
    lane.refuse(lane.sent("camt.060")[-1].message_id)
    books.follow()
    assert len(books.drifts()) == 1


def test_a_drift_waits_only_so_long_for_a_download(books):
    books.read_balance(1)
    books.follow(31 * MINUTE)
    assert len(books.drifts()) == 1


def test_what_others_moved_counts_once_and_raises_nothing(books):
    lane = books.lane
    give_balances(lane, "0" * 32, REMN=1_00, PSSR=999_00)
    assert books.change() == 1_00
    theirs = books.line(STR_NUMBER, -700_00), books.line("L" + "1" * 31, 1_00)
    books.read_balance(-699_00)
    assert books.statement(*theirs) == []
    assert books.change() == -699_00
    assert books.drifts() == []


def test_payments_and_transfers_in_flight_are_no_drift(books):
    lane = books.lane
    lane.order("unanswered", lane.payment(amount_cents=300))
    lane.receive(lane.incoming(amount_cents=40))
    control_number = lane.by_two(RequestLiquidity("LPI0001", 5000))["control_number"]
    for change in (0, -300, 40, -260, 5040):
        books.read_balance(change)
    assert books.commands == []
    lane.publish(topics.general, control_number, LiquidityReply(True, STR_NUMBER, "Efetivado", lane.now))
    books.read_balance(5000 - 301)
    assert books.statement(books.line(STR_NUMBER, 5000, at=lane.now - MINUTE)) == []
    assert books.drifts() == ["The Conta PI has 1 centavos less than our books explain."]


def test_a_payment_made_after_a_reading_does_not_excuse_its_drift(books):
    books.read_balance(-300)
    books.lane.order("later", books.lane.payment(amount_cents=300))
    books.statement()
    assert books.drifts() == ["The Conta PI has 300 centavos less than our books explain."]


def test_what_was_imported_counts_in_our_figure(books):
    lane = books.lane
    payment = lane.incoming(amount_cents=250)
    lane.publish(topics.general, payment.end_to_end_id, Imported(payment, "incoming", "settled", lane.now - HOUR))
    lane.paid(amount_cents=100)
    assert books.change() == 150


def closed_tomorrow(books, accounting_date):
    """A payment of today's, which operators close tomorrow. The SPI's closing balance has it."""
    lane = books.lane
    name = lane.order("a", lane.payment(amount_cents=100))
    line = books.line(name, -100, accounting_date=str(accounting_date))
    lane.advance(22 * HOUR + MINUTE)
    books.give_closing(CLOSING_CENTS - 100)
    assert lane.by_two(Close(name, True, "line 2", accounting_date), operation_key=name)["status"] == "settled"
    return line


def test_an_operation_closed_by_operators_belongs_to_the_date_that_they_gave(books):
    line = closed_tomorrow(books, TODAY)
    assert books.change() == -100
    assert balance.figure(books.database, MIDNIGHT + DAY - 1).cents == CLOSING_CENTS - 100
    assert books.statement(day=TOMORROW) == []
    assert books.statement() == [(line.id, "only_ours")]
    assert books.statement(line) == []


def test_one_that_settled_at_a_weekend_is_not_counted_again_on_its_accounting_date(books):
    line = closed_tomorrow(books, TOMORROW)
    assert books.statement(line) == []
    assert books.statement(day=TOMORROW) == []
    assert books.change() == -100
