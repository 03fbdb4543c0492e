"""The link against the simulator, over mutual TLS, with real Kafka behind it."""

import asyncio
import signal
import subprocess
import time
from contextlib import aclosing

import httpx
import pytest
from msgspec.structs import replace

from cabine.agents.contracts import topics
from cabine.agents.contracts.records import Outgoing
from cabine.agents.edges.icom.dispatcher import Budget, Channel, Dispatcher, Expired
from cabine.config.settings import KeyPair, Secret
from cabine.config.tls import Tls
from cabine.pix import brasilia
from cabine.pix.brake import LaneState
from cabine.pix.controls import Hours
from cabine.sandbox.authority import Authority
from cabine.sandbox.system import Options, Sandbox
from cabine.sandbox.traffic import Traffic
from cabine.spi.bucket import Rate, Schedule
from cabine.spi.envelope import Unsigned
from cabine.spi.icom import Icom, IcomError
from cabine.streams.clock import wall_clock


@pytest.fixture(scope="module")
def traffic(kafka, new_ispb):
    timing = {"query_backoff": "1s", "credit_deadline": "2s"}
    with Sandbox(Options((new_ispb(),), settings={"timing": timing}), kafka) as sandbox, Traffic(sandbox) as running:
        yield running
        assert running.finish()["problems"] == []


def settles(traffic, name):
    return traffic.outcome(name)["state"] == "settled"


def history(traffic, name):
    operation_id = traffic.outcome(name)["operation_id"]
    return [event["event"] for event in traffic.read("events") if event["operation_id"] == operation_id]


def test_both_messages_of_a_payment_are_archived(traffic):
    name = traffic.outcome(traffic.pay())["operation_id"].encode()
    found = [(each["direction"], each["definition"]) for each in traffic.read("archive") if name in each["xml"]]
    assert found == [("outgoing", "pacs.008.spi.1.16"), ("incoming", "pacs.002.spi.1.18")]


def test_the_core_decides_each_credit_and_its_silence_delays_no_other(traffic):
    silent, closed, odd = (traffic.receive(receiver_account=name) for name in ("SILENT", "REJECTAC07", "REJECTZZ99"))
    assert settles(traffic, traffic.receive())
    assert silent not in traffic.outcomes
    assert [traffic.outcome(name)["code"] for name in (silent, closed, odd)] == ["AB09", "AC07", "DS04"]


def test_a_send_error_shows_on_events_and_the_payment_goes_when_icom_is_back(traffic):
    traffic.sandbox.switch(down=True)
    name = traffic.pay()
    traffic.run(0.7)
    traffic.sandbox.switch(down=False)
    assert history(traffic, name)[:3] == ["screened", "cleared", "send_failed"]
    assert settles(traffic, name)


def test_a_429_is_waited_out(traffic):
    sandbox = traffic.sandbox
    sandbox.switch(bucket_capacity=5, bucket_refill_per_second=20)
    names = [traffic.pay() for _ in range(40)]
    traffic.wait(lambda: names[0] in traffic.outcomes, "the burst to overdraw the bucket")
    names += [traffic.pay() for _ in range(5)]
    assert all(settles(traffic, name) for name in names)
    assert 1 <= sandbox.counts()["POST 429"] <= 8
    sandbox.switch(bucket_capacity=3750, bucket_refill_per_second=750)


def test_a_request_that_is_too_large_is_split(traffic):
    traffic.sandbox.switch(max_body_bytes=3000)
    names = [traffic.pay() for _ in range(100)]
    assert all(settles(traffic, name) for name in names)
    assert traffic.sandbox.counts()["POST 413"] >= 1
    traffic.sandbox.switch(max_body_bytes=4_000_000)


@pytest.mark.parametrize("prefix", ["R", ""])
def test_an_admi_002_by_resource_id_finds_its_payment(traffic, prefix):
    traffic.sandbox.switch(resource_id_prefix=prefix)
    traffic.sandbox.switch(refuse_next_messages=1, refuse_by="resource_id", lose_every_nth_201=0)
    started = len(traffic.read("events"))
    traffic.pay()
    traffic.wait(lambda: any(e["event"] == "query_not_found" for e in traffic.read("events")[started:]), "a query", 10)
    assert "message_refused" in [event["event"] for event in traffic.read("events")[started:]]
    # The same bytes again, as a link that restarted would send them.
    [message] = [each for each in traffic.read("archive") if each["definition"].startswith("pacs.008")][-1:]
    asyncio.run(post(traffic, message["xml"]))


async def post(traffic, xml, ispb=None, pair=None):
    icom = traffic.sandbox.settings.lanes[traffic.ispb].icom
    tls = Tls("icom", icom.ca, pair or icom.tls)
    async with aclosing(Icom(icom.url, ispb or traffic.ispb, tls, 5)) as client:
        return await client.post([xml])


def test_icom_takes_only_our_own_certificate(traffic, tmp_path):
    Authority().issue(traffic.ispb).save(tmp_path, "stranger")
    stranger = KeyPair(certificate=tmp_path / "stranger.pem", key=Secret(file=tmp_path / "stranger.key"))
    for options, status in (({"ispb": "11111111"}, 403), ({"pair": stranger}, None)):
        with pytest.raises(IcomError) as refusal:
            asyncio.run(post(traffic, b"<a/>", **options))
        assert refusal.value.status == status


def test_a_web_page_cannot_drive_the_simulator(traffic):
    response = httpx.post(
        traffic.sandbox.control_url + "/switches", json={}, headers={"Origin": "null"}, trust_env=False
    )
    assert response.status_code == 403


def test_a_forged_outbox_record_is_parked_and_not_signed(traffic):
    message = Outgoing(
        "M" * 32, "transfer", Unsigned("pacs.008.spi.1.16", "", ""), "", wall_clock() + 9999, 1, [], False
    )
    forged = replace(
        traffic.lane.output(topics.payments_outbox, "", message),
        value=topics.payments_outbox.encode(replace(message, tokens=2)),
    )
    traffic.client.producer.produce(forged.topic, forged.value, forged.key, 0, headers=forged.headers)
    traffic.wait(lambda: any("broken_seal" in each["text"] for each in traffic.read("alerts")), "an alert", 10)
    assert settles(traffic, traffic.pay())
    assert traffic.problems == []


def test_a_second_worker_on_the_same_folder_refuses_to_start(traffic):
    [worker] = traffic.sandbox.workers
    result = subprocess.run(worker.command, capture_output=True, text=True, timeout=30, check=False)
    assert result.returncode == 2
    assert "another worker is using" in result.stderr
    assert worker.alive


def test_sigusr2_opens_no_debugger(traffic):
    [worker] = traffic.sandbox.workers
    assert worker.stop(signal.SIGUSR2) == -signal.SIGUSR2
    worker.start()
    assert settles(traffic, traffic.pay())


def test_full_reads_open_all_streams_but_one_and_sigterm_closes_them_all(traffic):
    sandbox = traffic.sandbox
    sandbox.switch(transactions_per_message=1)
    names = [traffic.pay() for _ in range(400)]
    assert all(settles(traffic, name) for name in names)
    counts = sandbox.counts()
    assert counts["most_streams"] == 5
    assert counts["refused_streams"] == 0
    assert [child.stop(signal.SIGTERM) for child in (*sandbox.links, *sandbox.workers)] == [0, 0]
    assert sandbox.counts()["streams"] == 0
    for child in (*sandbox.links, *sandbox.workers):
        child.start()
    assert settles(traffic, traffic.receive())


RUNNING = LaneState()


class RecordingIcom:
    def __init__(self, errors=()):
        self.posts, self._errors = [], list(errors)

    async def post(self, messages):
        self.posts.append((time.monotonic(), messages))
        if self._errors:
            raise self._errors.pop()
        return [None] * len(messages)


def dispatch(icom, bucket, script, rates=(), state=RUNNING):
    budget = Budget(Schedule([Rate(Hours(), *bucket)]), own=Schedule(rates), reports=Schedule(()))

    async def run():
        dispatcher = Dispatcher(Channel("1", "primary", icom, budget), lambda: state)

        def post(rank, name, tokens=1, within_ms=5000):
            message = Outgoing(
                message_id=name,
                role=("answer", "transfer", "query")[rank],
                unsigned=None,
                certificate_id="",
                send_by=wall_clock() + within_ms,
                tokens=tokens,
                operation_keys=[""] * tokens,
                needs_taking=False,
            )
            return dispatcher.post(message, name, rank=rank, alone=False)

        running = asyncio.create_task(dispatcher.run())
        try:
            return await script(post)
        finally:
            running.cancel()

    return asyncio.run(run())


def test_answers_go_first_and_each_outbox_leaves_the_next_its_reserve():
    async def script(post):
        waiting = [post(2, "query", 1, 300), *(post(1, f"pay {n}", 10, 300 + n) for n in range(12)), post(0, "answer")]
        results = await asyncio.gather(*waiting, return_exceptions=True)
        await post(0, "late answer", 15)
        return [isinstance(result, Expired) for result in results]

    icom = RecordingIcom()
    assert dispatch(icom, (100, 0.001), script) == [True] + [False] * 8 + [True] * 4 + [False]
    assert [messages for _, messages in icom.posts] == [["answer", *(f"pay {n}" for n in range(8))], ["late answer"]]


def test_retry_after_holds_back_every_message():
    async def script(post):
        await asyncio.gather(post(1, "first"), return_exceptions=True)
        await post(0, "second")

    icom = RecordingIcom([IcomError(503, "", retry_after_s=0.5)])
    dispatch(icom, (100, 100), script)
    assert icom.posts[1][0] - icom.posts[0][0] >= 0.49


def test_the_send_rate_of_this_time_of_day_paces_payments_and_not_answers():
    async def script(post):
        results = await asyncio.gather(
            *(post(1, f"pay {n}", 10, 300 + n) for n in range(3)), post(0, "answer", 50), return_exceptions=True
        )
        return [isinstance(result, Expired) for result in results]

    now = brasilia.local(wall_clock())
    later = Hours(start=f"{(now.hour + 2) % 24:02d}:00", end=f"{(now.hour + 3) % 24:02d}:00")
    rates = [Rate(later, 1000, 1000), Rate(Hours(), 20, 0.001)]
    assert dispatch(RecordingIcom(), (1000, 1000), script, rates) == [False, False, True, False]


@pytest.mark.parametrize("state", [LaneState(1, True, 5), LaneState(2, False, 5)], ids=["stopped", "since resumed"])
def test_what_was_in_the_outbox_during_a_stop_stays_unsent_and_the_rest_goes_on(state):
    async def script(post):
        await asyncio.gather(post(0, "answer"), post(1, "payment"), post(2, "query"), return_exceptions=True)

    icom = RecordingIcom()
    dispatch(icom, (1000, 1000), script, state=state)
    assert [messages for _, messages in icom.posts] == [["answer", "query"]]
