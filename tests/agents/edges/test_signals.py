"""What a link says of itself, and when it hands over."""

import asyncio
import threading
from types import SimpleNamespace

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from cabine.agents.edges.icom import fitness
from cabine.agents.edges.icom.echoes import Echoes
from cabine.agents.edges.icom.signing import Signing
from cabine.agents.edges.icom.slots import Slots
from cabine.config.tls import Tls
from cabine.sandbox.servers.children import HOST, free_port
from cabine.sandbox.simulator.switches import Switches
from cabine.sandbox.system import Options, Sandbox
from cabine.sandbox.traffic import Traffic
from cabine.spi.signature import Signer
from tests.harness import ISPB, issued


def samples(port):
    """Each sample of a process's metrics, by its name and then its labels' values, other than the lane."""
    text = httpx.get(f"http://{HOST}:{port}/metrics", trust_env=False).text
    found = (each for family in text_string_to_metric_families(text) for each in family.samples)
    return {(each.name, *(v for k, v in sorted(each.labels.items()) if k != "lane")): each.value for each in found}


def test_a_link_is_up_only_while_it_reads_and_says_why_it_does_not(kafka, new_ispb):
    options = Options((new_ispb(),), api=True, switches=Switches(long_poll_ms=30_000, idle_stream_ms=600_000))
    with Sandbox(options, kafka) as sandbox, Traffic(sandbox) as traffic:
        [link] = sandbox.links
        port = free_port()
        link.command += ["--probes", str(port)]
        link.stop()

        def is_up():
            traffic.run(0.2)
            return samples(sandbox.probe_port)[("cabine_link_up",)]

        # Someone else takes the slots that the dead link has left.
        icom = sandbox.settings.lanes[traffic.ispb].icom
        sandbox.switch(long_poll_ms=10)
        start_url = f"{icom.url}/api/v1/out/{traffic.ispb}/stream/start"
        tls = Tls("icom", icom.ca, icom.tls).context
        with httpx.Client(verify=tls, headers={"Host": HOST}, trust_env=False) as other:
            while other.get(start_url).status_code != 429:
                pass
        link.start()
        assert traffic.until(lambda: not is_up() and traffic.read("alerts"), 60)
        [alert] = traffic.read("alerts")
        assert (alert["kind"], alert["severity"]) == ("link_not_reading", "critical")
        assert "every stream's slot is taken" in alert["text"]
        assert samples(port)["cabine_icom_streams", "primary"] == 0
        assert samples(port)["cabine_icom_errors_total", "primary", "GET", "429"] > 0
        assert not is_up()

        # With nothing to read and a long poll, only its own echoes show that it reads.
        sandbox.switch(long_poll_ms=30_000, idle_stream_ms=1000)
        assert traffic.until(is_up, 60)
        sandbox.switch(idle_stream_ms=20_000)
        assert not traffic.until(lambda: not is_up(), 14)
        assert traffic.outcome(traffic.receive())["state"] == "settled"

        found = samples(port)
        assert found["cabine_icom_streams", "primary"] >= 1
        assert found["cabine_icom_tokens", "primary"] > 3000
        assert found["cabine_outbox_age_seconds", "outbox.primary.payments"] == 0
        assert found["cabine_bank_call_seconds_count", "answered", "credit check"] == 1
        for name in ("post", "read_lag", "read_gap"):
            assert found[f"cabine_icom_{name}_seconds_count", "primary"] >= 1
        assert samples(sandbox.probe_port)["cabine_alerts_total", "link_not_reading", "critical"] == 1
        assert [each["definition"][:8] for each in traffic.read("archive")].count("pibr.002") == 1

        sandbox.switch(refuse_next_messages=1)
        assert traffic.until(lambda: traffic.run(0.5) or traffic.read("alerts")[-1]["kind"] == "message_refused", 30)


def test_an_hsm_that_hangs_makes_its_link_unfit_until_it_answers(monkeypatch):
    for name in ("_TRY_AFTER_S", "_TRIAL_TIMEOUT_S", "_UNFIT_AFTER_S"):
        monkeypatch.setattr(fitness, name, 0 if name == "_TRY_AFTER_S" else 0.5)
    certificate, key = issued(ISPB)
    answers = threading.Event()
    raised = []

    def sign(data):
        answers.wait()
        return Signer(certificate, key)._sign(data)

    async def alert(kind, text):
        raised.append((kind, text.partition(" cannot ")[2]))

    async def run():
        signing = Signing({"1": Signer(certificate, SimpleNamespace(sign=sign))})
        runner = SimpleNamespace(alert=alert)
        check = fitness.Check(
            runner, "signing_failing", "sign", Echoes(ISPB, signing, "1.3").sign, lambda: signing.signed_at_s
        )
        passes = []
        for works in (True, False, True):
            answers.set() if works else answers.clear()
            await check.look()
            passes.append(check.passes)
        return passes

    assert asyncio.run(run()) == [True, False, True]
    assert raised == [("signing_failing", "sign: no answer in 0.5 s.")]


@pytest.mark.parametrize("is_busy", [False, True])
def test_a_link_leaves_a_slot_for_its_successor_while_there_is_one_to_leave(is_busy):
    slots = Slots()
    held = []
    for _ in range(4):
        slots.held = slots.most if is_busy else slots.steady
        held.append(slots.held)
        slots = slots.inherited()
    assert held == ([5, 1, 1, 1] if is_busy else [3, 1, 1, 1])
