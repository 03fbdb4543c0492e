"""One lane's fault stops no other lane's API."""

from dataclasses import replace

import httpx

from cabine.agents.contracts import topics
from cabine.config import lanes
from cabine.sandbox.drills.faults import produce_all
from cabine.sandbox.servers.children import HOST, wait_for
from cabine.sandbox.system import Options, Sandbox
from cabine.sandbox.traffic import Traffic
from cabine.streams.seal import Seals


def test_a_lane_that_cannot_start_or_that_fails_is_503_alone_and_comes_back(kafka, new_ispb):
    good, late, broken = ispbs = new_ispb(), new_ispb(), new_ispb()
    with Sandbox(Options(ispbs, api=True, bare=True), kafka) as sandbox:
        for ispb in (good, broken):
            lanes.create(sandbox.settings, ispb)
        api = sandbox.add_api()
        api.wait_until_ready()

        def answer(ispb):
            headers = {"Authorization": f"Bearer {sandbox.api_key(ispb)}"}
            found = httpx.get(f"{sandbox.api_url}/v1/lanes/{ispb}/orders/none", headers=headers, trust_env=False)
            return found.json()["type"].removeprefix("urn:cabine:")

        assert wait_for(lambda: answer(good) == answer(broken) == "not_found", 30)
        assert answer(late) == "lane_unavailable"
        assert "run `cabine topics`" in api.last_said(f"lane {late} is not served")

        with Traffic(sandbox, broken) as traffic:
            stranger = replace(traffic.lane, seals=Seals({"2031": b"k" * 32}, "2031"))
            produce_all(traffic.client.producer, [stranger.output(topics.views, "a/b", {})])
        lanes.create(sandbox.settings, late)
        assert wait_for(lambda: answer(late) == "not_found", 30)
        assert wait_for(lambda: "`2031`" in api.last_said(f"lane {broken} is not served"), 30)
        assert answer(good) == "not_found"

        def metrics():
            return httpx.get(f"http://{HOST}:{sandbox.probe_port}/metrics", trust_env=False).text

        assert wait_for(lambda: f'cabine_lane_served{{lane="{broken}"}} 0.0' in metrics(), 30)
        assert f'cabine_lane_served{{lane="{good}"}} 1.0' in metrics()
