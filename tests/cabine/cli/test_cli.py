"""The commands, run as a user runs them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from cabine.sandbox.servers.children import wait_for
from tests.cabine.conftest import CABINE

EXAMPLE = Path("examples/orders.csv")


def test_the_demo_pays_both_ways_and_shows_a_stuck_payment_closed(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "CABINE_CATALOG"}
    command = [CABINE, "demo", "--payments", "30", "--json"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment, check=True)
    found = json.loads(result.stdout.splitlines()[-1])
    expected = {"orders": 30, "incoming": 30, "settled": 57, "rejected": 3, "lost": 0, "duplicated": 0, "xsd": False}
    assert {name: found[name] for name in expected} == expected
    assert "query_answered" in result.stdout
    assert "without BCB's XSDs" in result.stderr


def test_load_reports_its_rate_and_latency(cabine):
    status, [found] = cabine("load", "--rate", 50, "--seconds", 2, "--incoming", 10)
    assert status == 0
    assert found["orders"] == 100
    assert found["incoming"] == 20
    assert found["settled"] == 120
    assert 0 < found["rate"] <= 50
    assert 0 < found["p50_ms"] <= found["p99_ms"]


def start(tmp_path, *arguments):
    command = [CABINE, *arguments, "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)})


def stops_cleanly(process, number, tmp_path):
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    process.communicate(timeout=30)
    # One that was being started at that moment is ended by the kernel, just after its parent.
    return children and wait_for(lambda: all(map(has_ended, children)), 5) and not list(tmp_path.iterdir())


def has_ended(child):
    try:
        return child.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_ctrl_c_while_it_starts_leaves_nothing_behind(tmp_path):
    process = start(tmp_path, "demo")
    assert wait_for(lambda: list(tmp_path.glob("*/counterparties.log")), 60)
    assert stops_cleanly(process, signal.SIGINT, tmp_path)
    assert process.returncode == 130


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sandbox")
    process = start(folder, "sandbox")
    try:
        yield json.loads(process.stdout.readline())
    finally:
        assert stops_cleanly(process, signal.SIGTERM, folder)
    assert process.returncode == 0


def test_sending_the_example_twice_gives_each_row_one_outcome(cabine, sandbox):
    def outcomes():
        tails = {name: cabine("tail", name, CABINE_CONFIG=sandbox["config"])[1] for name in ("settled", "rejected")}
        return sorted((each["order_id"], name, each.get("code")) for name in tails for each in tails[name] if each)

    for _ in range(2):
        assert cabine("send", EXAMPLE, "--config", sandbox["config"]) == (
            0,
            [{"orders": 4, "sent": 4, "total_cents": 147946}],
        )
        assert wait_for(lambda: len(outcomes()) >= 4, 20)
    assert cabine("doctor", "--config", sandbox["config"])[0] == 0
    assert outcomes() == [
        ("example-1", "settled", None),
        ("example-2", "settled", None),
        ("example-3", "rejected", "AC03"),
        ("example-4", "rejected", "CH16"),
    ]
    _, [last] = cabine("tail", f"pix.{sandbox['lanes'][0]}.orders", "-n", 1, "--config", sandbox["config"])
    assert last["order_id"] == "example-4"
    assert last["transfer"]["amount_cents"] == 7500
    assert cabine("tail", "parked", "--config", sandbox["config"]) == (0, [{}])


def test_the_sandbox_serves_the_api(sandbox):
    assert "/v1/lanes/{ispb}/payments" in httpx.get(sandbox["api"] + "/openapi.json", trust_env=False).json()["paths"]


def test_topics_is_safe_to_repeat_and_mistakes_are_named(cabine, sandbox):
    config = ("--config", sandbox["config"])
    assert cabine("topics", *config) == (0, [{"created": []}])
    for arguments, advice in ((("tail", "changelog"), "settled, rejected"), (("link", "--lane", "1"), "99999010")):
        status, [found] = cabine(*arguments, *config)
        assert status == 2
        assert advice in found["error"]


def test_inspect_names_each_state_of_a_signature(cabine, vectors, example, tmp_path):
    signed, trust = vectors / "jdk/pacs.008_compact.xml", ("--trust", vectors / "jdk/signer-cert.pem")
    altered = tmp_path / "altered.xml"
    altered.write_bytes(signed.read_bytes().replace(b"1000.00", b"1000.01"))
    for arguments, verdict, digests_match, cents in (
        ((signed, *trust), "valid", True, 100_000),
        ((signed,), "unknown_certificate", True, 100_000),
        ((altered, *trust), "altered", False, 100_001),
        ((example("pacs.008_CONTA_1_msg.xml"),), "unsigned", False, 100_000),
    ):
        status, [found] = cabine("inspect", *arguments)
        assert status == 0
        assert found["message"] == "pacs.008"
        assert found["signature"] == verdict
        assert found["digests_match"] == digests_match
        assert [(t["end_to_end_id"], t["amount_cents"]) for t in found["transactions"]] == [
            ("E9999901012341234123412345678900", cents)
        ]
        assert found["xsd"].startswith("valid")


def test_inspect_refuses_a_dtd_by_name(cabine, tmp_path):
    (tmp_path / "a.xml").write_text("<!DOCTYPE a><a/>")
    assert cabine("inspect", tmp_path / "a.xml") == (1, [{"error": "the message has a DTD", "refused": "dtd"}])


def test_a_signal_that_lands_in_a_finalizer_still_stops_the_sandbox(tmp_path):
    script = """
import signal, time
from cabine.sandbox.cli import _running
from cabine.sandbox.system import Options, Sandbox

class Interrupted:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

Sandbox.__enter__ = lambda self: (Interrupted() and None, time.sleep(30))
_running(Options()).__enter__()
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == 130
