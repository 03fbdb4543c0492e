"""Signing through PKCS#11, on SoftHSM."""

import shutil
import signal
import subprocess
from pathlib import Path

import httpx

from cabine.sandbox.servers.children import HOST, free_port
from cabine.sandbox.system import Options, Sandbox
from cabine.sandbox.traffic import Traffic
from tests.conftest import needs


def test_an_hsm_signs_and_its_outage_delays_messages_and_loses_none(kafka, new_ispb, tmp_path, monkeypatch):
    library = needs(next(Path("/usr/lib").glob("softhsm/libsofthsm2.so"), None), "SoftHSM: Debian's softhsm2")
    tokens, away = tmp_path / "tokens", tmp_path / "away"
    tokens.mkdir(), away.mkdir()
    (tmp_path / "softhsm.conf").write_text(f"directories.tokendir = {tokens}\nlog.level = ERROR\n")
    monkeypatch.setenv("SOFTHSM2_CONF", str(tmp_path / "softhsm.conf"))
    monkeypatch.setenv("PIN", "1234")

    with Sandbox(Options((new_ispb(),)), kafka) as sandbox, Traffic(sandbox) as traffic:
        key = sandbox.folder / f"{traffic.ispb}-signing.key"
        for arguments in (
            ["--init-token", "--free", "--label", "cabine", "--so-pin", "4321"],
            ["--import", key, "--token", "cabine", "--label", "signing", "--id", "01"],
        ):
            subprocess.run(["softhsm2-util", *arguments, "--pin", "1234"], check=True, capture_output=True)
        key.unlink()
        hsm = {"library": str(library), "token": "cabine", "label": "signing", "pin": {"env": "PIN"}}
        sandbox.reconfigure(traffic.ispb, {"signing": [{"certificate": f"{traffic.ispb}-signing.pem", "hsm": hsm}]})
        [link] = sandbox.links
        link.stop(signal.SIGTERM)
        link.start()
        assert traffic.outcome(traffic.pay())["state"] == "settled"

        [token] = tokens.iterdir()
        shutil.move(token, away)
        names = [traffic.pay() for _ in range(5)] + [traffic.receive()]
        traffic.wait(lambda: any(each["kind"] == "signing_failing" for each in traffic.read("alerts")), "an alert", 15)
        assert not any(name in traffic.outcomes for name in names)
        shutil.move(away / token.name, tokens)
        assert [traffic.outcome(name, 20)["state"] for name in names] == ["settled"] * 6, link.last_words()
        assert traffic.finish()["problems"] == []
        assert link.starts == 2

        # A link with a wrong PIN is never ready, says so, and leaves the work to the one that can sign.
        port = free_port()
        monkeypatch.setenv("PIN", "9999")
        monkeypatch.setenv("CABINE_PROBES", str(port))
        link.stop(signal.SIGTERM)
        wrong = sandbox.add_link(traffic.ispb)
        assert traffic.until(lambda: any("PinIncorrect" in each["text"] for each in traffic.read("alerts")), 30)
        wrong.wait_until_ready()
        assert httpx.get(f"http://{HOST}:{port}/readyz", trust_env=False).status_code == 503
        name = traffic.pay(priority="PAGFRD")
        link.environment = {"PIN": "1234", "CABINE_PROBES": str(free_port())}
        link.start()
        assert traffic.outcome(name)["state"] == "settled"
        assert "in reserve" in wrong.last_said("link has joined")
