"""What the API says of orders that are not in its projection, on a real broker that the tests freeze."""

import asyncio
import signal
import time
from contextlib import asynccontextmanager, contextmanager
from random import Random

import pytest

from cabine.agents.contracts import topics
from cabine.config import lanes
from cabine.pix.transfers import Payment
from cabine.projection import feed
from cabine.sandbox import people
from cabine.sandbox.servers.kafka import Kafka
from cabine.sandbox.system import Options, Sandbox
from cabine.schemas import contract
from cabine.service import lane as service_lane
from cabine.service import orders, unprojected
from cabine.service.access import Principal, Problem
from cabine.service.lane import LaneService
from cabine.tools import lane_admin
from tests.streams.test_edge import until


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("frozen")) as kafka:
        yield kafka


class Core:
    """Calls the service as the API's routes do. The lane has no worker until a test adds one."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.settings = sandbox.settings
        self.lane = lanes.attached(sandbox.settings, sandbox.ispb)
        self.who = Principal("core", {sandbox.ispb: ["client"]}, client_id="core")

    @asynccontextmanager
    async def running(self, until_whole=True):
        self.service = LaneService(self.settings, self.settings.api, self.sandbox.ispb, self.lane)
        async with self.service.running():
            await until(lambda: not self.service.behind if until_whole else self.service.status.is_current)
            yield

    @contextmanager
    def kafka_frozen(self):
        [broker] = self.sandbox.kafka.brokers
        broker.send(signal.SIGSTOP)
        try:
            yield
        finally:
            broker.send(signal.SIGCONT)

    async def post(self, *order_ids, amount_cents=1):
        payment = Payment(**people.payment(Random(1), amount_cents=amount_cents))
        submissions = [orders.Submission(order_id, payment, context=None, field="order_id") for order_id in order_ids]
        try:
            return (await orders.submit(self.service, self.who, submissions, wait_s=0))[0]["status"]
        except Problem as problem:
            return problem.name

    async def get(self, order_id):
        try:
            return (await orders.look_up(self.service, self.who, order_id, wait_s=0))["status"]
        except Problem as problem:
            return problem.name

    async def post_until_taken(self, order_id):
        async with asyncio.timeout(30):
            while await self.post(order_id) == "overloaded":
                await asyncio.sleep(0.1)

    def in_kafka(self):
        return {contract("orders").decode(record.value)["order_id"] for _, record in self.lane.history(topics.orders)}


@pytest.fixture
def core(broker, new_ispb):
    with Sandbox(Options((new_ispb(),), api=True, bare=True), broker) as sandbox:
        lanes.create(sandbox.settings, sandbox.ispb)
        yield Core(sandbox)


@pytest.mark.parametrize("ending", ["timed out", "cancelled"])
def test_only_an_order_that_kafka_has_is_said_to_be_submitted(core, monkeypatch, ending):
    # More than the producer takes while Kafka is away, so that the last never leave the request.
    order_ids = [f"{number:0128d}" for number in range(5000)]
    first, *_, last = order_ids

    async def fail_to_post():
        if ending == "cancelled":
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(core.post(*order_ids), 1)
            return
        with monkeypatch.context() as patch:
            patch.setattr(service_lane, "_KAFKA_TIMEOUT_S", 1)
            assert await core.post(*order_ids) == "kafka_unavailable"

    async def run():
        async with core.running():
            assert await core.post("before") == "submitted"
            with core.kafka_frozen():
                await fail_to_post()
                assert await core.get(first) == "kafka_unavailable"
                assert await core.post(first, amount_cents=2) == "conflict"
                assert await core.get(last) == "not_found"
            # Kafka takes a partition's records in order, so it now has all that it will get.
            assert await core.post("after") == "submitted"
            said = {order_id for order_id in order_ids if await core.get(order_id) == "submitted"}
            assert said == core.in_kafka() - {"before", "after"}
            assert await core.post(first, amount_cents=2) == "conflict"
            assert await core.post(last, amount_cents=2) == "submitted"

    asyncio.run(run())


def test_orders_that_the_lane_has_not_read_fill_the_api_and_are_not_forgotten(core, monkeypatch):
    monkeypatch.setattr(unprojected, "MAX_ORDERS", 4)
    monkeypatch.setattr(service_lane, "_MAKE_ROOM_EVERY_S", 0.1)
    lane_admin.drain(core.sandbox.settings, core.sandbox.ispb, draining=True)
    core.sandbox.add_worker(core.sandbox.ispb).wait_until_ready()

    async def run():
        async with core.running():
            assert await core.post("a", "b", "c", "d") == "submitted"
            await asyncio.sleep(2)
            assert await core.post("e") == "overloaded"
            assert await core.post("a") == "submitted"
            assert await core.post("a", amount_cents=2) == "conflict"
            lane_admin.drain(core.sandbox.settings, core.sandbox.ispb, draining=False)
            await core.post_until_taken("e")

    asyncio.run(run())


@pytest.mark.parametrize("scaled", [False, True])
def test_parked_orders_do_not_fill_the_api(core, monkeypatch, scaled):
    monkeypatch.setattr(unprojected, "MAX_ORDERS", 4)
    sandbox = core.sandbox
    # The worker has a key for the core that the API does not, so it parks every order.
    other_key = sandbox.folder / "other.key"
    other_key.write_text("0" * 64)
    sandbox.reconfigure(sandbox.ispb, {"clients": {"core": {"keys": {"1": {"file": str(other_key)}}}}})
    sandbox.add_worker(sandbox.ispb).wait_until_ready()

    async def run():
        async with core.running():
            assert await core.post("a", "b", "c", "d") == "submitted"
            await until(lambda: sandbox.children[-1].said("unauthenticated") == 4)
            if scaled:
                await asyncio.to_thread(lane_admin.scaler(sandbox.settings, sandbox.ispb).scale, 2, 1)
            await core.post_until_taken("e")
            assert await core.post("d", amount_cents=2) == "conflict"

    asyncio.run(run())


def test_during_a_rebuild_new_payments_show_and_a_reused_id_is_refused(core, monkeypatch):
    sandbox = core.sandbox
    sandbox.add_worker(sandbox.ispb).wait_until_ready()
    monkeypatch.setattr(feed, "FAR_AHEAD", 0)

    async def shown(order_id):
        async with asyncio.timeout(30):
            while await core.get(order_id) != "queued":
                await asyncio.sleep(0.05)

    async def run():
        async with core.running():
            await core.post("old")
            await shown("old")
        (sandbox.settings.data_dir / f"projection-{sandbox.ispb}.sqlite").unlink()
        with monkeypatch.context() as held:
            held.setattr(feed.Feed, "_fill", lambda *_: time.sleep(0.05))
            async with core.running(until_whole=False):
                assert await core.get("old") == "behind"
                assert await core.post("unsent", "old", amount_cents=2) == "conflict"
                assert await core.post("old") == await core.post("new") == "submitted"
                await shown("new")
        # It goes on with the gaps that the last run left.
        async with core.running():
            assert await core.get("old") == "queued"
            assert await core.get("unsent") == "not_found"

    asyncio.run(run())
