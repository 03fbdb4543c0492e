"""Asking the SPI for balances and statements, and following a statement's download."""

import asyncio
from datetime import date, timedelta
from types import SimpleNamespace

import pytest

from cabine.agents.base.setup import ContaPi
from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import CheckBalance, FetchStatement
from cabine.agents.contracts.records import Download, DownloadEnded
from cabine.agents.edges.icom.downloader import Downloader
from cabine.pix import brasilia
from cabine.pix.time import DAY, HOUR, MINUTE, SECOND
from cabine.spi.icom import IcomError
from cabine.spi.messages import camt052, camt053
from cabine.spi.statement import Columns
from tests.harness import ISPB, START, MemoryLane
from tests.statements import HEADER, row, zipped

TODAY = brasilia.day_of(START)
YESTERDAY = TODAY - timedelta(days=1)


def new_lane(partitions=1, **conta_pi):
    lane = MemoryLane(partitions, start=brasilia.midnight(TODAY) + 2 * HOUR, setup={"conta_pi": ContaPi(**conta_pi)})
    lane.restart()
    lane.settle()
    return lane


@pytest.fixture(params=[1, 4], ids=["one partition", "four partitions"])
def lane(request):
    return new_lane(request.param, statement_after_ms=HOUR)


def days_asked(lane):
    return [date.fromisoformat(each.from_date) for each in lane.bodies("camt.060") if each.from_date]


def name_the_file(lane):
    """Answers the latest request for a statement, and returns that request's id."""
    request_id = lane.sent("camt.060")[-1].message_id
    lane.from_spi(camt052.TYPE, lambda *head: camt052.Reports(*head, [camt052.Report(request_id, ISPB, 3, "file")]))
    return request_id


def give_balances(lane, query_id, **cents):
    balances = [camt053.Balance(kind, amount, lane.now) for kind, amount in cents.items()]
    lane.from_spi(camt053.TYPE, lambda *head: camt053.Statements(*head, [camt053.Statement(query_id, ISPB, balances)]))


def end(lane, request_id, result, reason=""):
    lane.publish(topics.inbox, request_id, DownloadEnded(result, reason))
    lane.settle()


def attempts(lane, request_id):
    return sum(each.request_id == request_id for each in lane.opened(topics.downloads))


def fetch_today(lane):
    """Returns the request's id, and a function that gives what the lane has said of the command."""
    command_id = lane.give(FetchStatement(TODAY))
    lane.settle()
    return name_the_file(lane), lambda: lane.views("command").get(command_id)


def test_fetch_statement_is_done_only_once_the_file_has_been_read(lane):
    request_id, result = fetch_today(lane)
    assert result() is None
    end(lane, request_id, "failed", "HTTP 503")
    lane.advance(SECOND)
    assert result() is None
    end(lane, request_id, "read")
    assert (result()["state"], result()["entries"]) == ("done", 3)
    end(lane, request_id, "unreadable", "a second copy of the attempt")
    assert result()["state"] == "done"
    assert lane.alerts() == []


def test_fetch_statement_is_refused_with_the_cause_if_the_file_cannot_be_read(lane):
    request_id, result = fetch_today(lane)
    end(lane, request_id, "unreadable", "line 2 is wrong")
    assert result()["state"] == "refused"
    assert "line 2 is wrong" in result()["reason"]
    assert lane.alerts() == ["statement_unreadable"]
    lane.advance(2 * HOUR)
    assert attempts(lane, request_id) == 1


def test_a_failed_download_is_tried_for_as_long_as_its_file_lasts_and_holds_up_no_other(lane):
    other = name_the_file(lane)
    request_id, result = fetch_today(lane)
    for _ in range(143):
        end(lane, request_id, "failed", "HTTP 503")
        lane.advance(10 * MINUTE)
    assert attempts(lane, request_id) == 144
    assert result() is None
    assert len(lane.read("alerts", kind="statement_unreadable", subject=str(TODAY))) == 1
    end(lane, other, "read")
    end(lane, request_id, "failed", "HTTP 503")
    lane.advance(9 * MINUTE)
    assert result()["state"] == "refused"
    assert "HTTP 503" in result()["reason"]
    assert not [key for key in lane.rows() if key.startswith(b"download:")]


def test_an_attempt_that_the_link_never_reports_is_made_again(lane):
    request_id, _ = fetch_today(lane)
    lane.advance(HOUR)
    assert attempts(lane, request_id) == 2


@pytest.mark.parametrize("action", [CheckBalance(), FetchStatement(TODAY)], ids=lambda action: action.name)
@pytest.mark.parametrize("cause", ["Erro", "timed_out"])
def test_a_command_that_the_spi_does_not_answer_is_not_done(lane, action, cause):
    command_id = lane.give(action)
    lane.settle()
    if cause == "Erro":
        lane.refuse(lane.sent("camt.060")[-1].message_id)
    lane.advance(2 * MINUTE)
    result = lane.views("command")[command_id]
    assert result["state"] == "refused"
    assert cause in result["reason"]


def test_a_day_without_a_statement_is_refused(lane):
    assert "no Pix" in lane.command(FetchStatement(date(1, 1, 1)))["reason"]
    assert "not begun" in lane.command(FetchStatement(TODAY + timedelta(days=1)))["reason"]


def test_yesterdays_statement_is_asked_for_until_its_file_is_read_and_then_once_a_day(lane):
    lane.advance(HOUR)
    first, _ = lane.bodies("camt.060")
    assert (first.to_date, first.from_time, first.to_time) == (str(TODAY), "03:00:00.000Z", "02:59:59.999Z")
    end(lane, name_the_file(lane), "unreadable", "line 2 is wrong")
    lane.advance(6 * HOUR)
    assert days_asked(lane) == [YESTERDAY] * 3
    request_id = name_the_file(lane)
    lane.advance(2 * HOUR)
    end(lane, request_id, "read")
    lane.restart()
    lane.advance(14 * HOUR - MINUTE)
    assert days_asked(lane) == [YESTERDAY] * 3
    lane.advance(MINUTE)
    assert days_asked(lane)[3:] == [TODAY]


def test_a_lane_that_was_down_asks_for_the_days_that_it_missed_up_to_a_week(lane):
    end(lane, name_the_file(lane), "read")
    lane.now += 10 * DAY
    lane.settle()
    assert sorted(days_asked(lane)[1:]) == [TODAY + timedelta(days=number) for number in range(3, 10)]


def test_the_balance_is_asked_for_on_a_schedule_and_alerts_when_low():
    lane = new_lane(balance_every_ms=5 * MINUTE, low_balance_cents=1000)
    for available, alerts in ((1000, 0), (999, 1)):
        question = [each for each in lane.bodies("camt.060") if not each.from_date][-1]
        give_balances(lane, question.message_id, SADP=available, SABK=7)
        [view] = lane.views("balance").values()
        assert (view["available_cents"], view["blocked_cents"]) == (available, 7)
        assert lane.alerts().count("low_balance") == alerts
        lane.advance(5 * MINUTE)


def test_each_days_closing_balance_is_asked_for_until_it_comes():
    lane = new_lane(balance_every_ms=DAY, low_balance_cents=1000)
    lane.advance(HOUR)
    question = lane.bodies("camt.060")[-1]
    assert (question.wanted, question.report_type, question.to_date) == ("camt.053", "CSA", None)
    give_balances(lane, question.message_id, SADP=900, SABK=7)
    [view] = lane.views("closing").values()
    assert (view["day"], view["available_cents"], view["blocked_cents"]) == (str(YESTERDAY), 900, 7)
    assert "low_balance" not in lane.alerts()
    lane.advance(21 * HOUR + MINUTE)
    assert days_asked(lane) == [YESTERDAY, YESTERDAY, TODAY]


def test_only_the_remuneration_itself_is_taken_from_its_notice(lane):
    give_balances(lane, "0" * 32, REMN=1001_00, PSSR=999_00, VSME=999_00, VVSR=999_00)
    assert [view["amount_cents"] for view in lane.views("remuneration").values()] == [1001_00]


USUAL = f"https://127.0.0.1/api/v1/download/{ISPB}/extrato/file"
WHOLE = zipped(HEADER, row()).getvalue()
DOWNLOADS = {
    "with the suffix": ({USUAL + ".zip": WHOLE}, 1, "read"),
    "without it": ({USUAL: WHOLE}, 1, "read"),
    "an empty day": ({USUAL: zipped().getvalue()}, 0, "read"),
    "not there yet": ({}, 1, "failed"),
    "cut short": ({USUAL: WHOLE[:-9]}, 1, "failed"),
    "no bytes of a day with entries": ({USUAL: b""}, 1, "failed"),
    "fewer entries than the SPI said": ({USUAL: WHOLE}, 2, "unreadable"),
}


@pytest.mark.parametrize(("files", "entries", "result"), DOWNLOADS.values(), ids=DOWNLOADS)
def test_the_downloader_ends_a_statement_only_if_it_read_it_whole(files, entries, result):
    published = []

    async def download(url, file, limit):
        file.write(files.get(url, b"<problem/>" * 1000))
        if url not in files:
            raise IcomError(404, "HTTP 404")

    async def publish(record):
        published.append(record[2])

    runner, arq = SimpleNamespace(ispb=ISPB, publish=publish), SimpleNamespace(download=download)
    downloader = Downloader(runner, arq, "https://127.0.0.1/", Columns())
    wanted = Download(str(TODAY), "file", entries, "request", START, awaited=True)
    asyncio.run(downloader.fetch(topics.downloads, "", wanted))
    *parts, ended = published
    assert ended.result == result
    assert [part.total for part in parts if part.total is not None] == ([entries] if result == "read" else [])
