"""`cabine lanes` and `cabine import`, indirect participants and liquidity, on a running sandbox."""

import re
import secrets
import shutil
import tomllib
from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource

from cabine.agents.contracts import topics
from cabine.config import lanes
from cabine.pix import brasilia
from cabine.pix.time import DAY
from cabine.sandbox.servers.children import wait_for
from cabine.sandbox.system import INDIRECT_ISPB, Options, Sandbox
from cabine.sandbox.traffic import Traffic
from cabine.streams.clock import wall_clock
from tests.cabine.conftest import Bank, act


@pytest.fixture(scope="module")
def bank(kafka, new_ispb, tmp_path_factory):
    (key := tmp_path_factory.mktemp("indirect") / "key").write_text(secrets.token_hex(32))
    client = {"keys": {"1": {"file": str(key)}}, "api_keys": [{"file": str(key)}], "participant": INDIRECT_ISPB}
    settings = {"indirect_participants": [INDIRECT_ISPB], "clients": {"indirect": client}, "partitions": 2}
    with Sandbox(Options((new_ispb(),), settings=settings, api=True), kafka) as sandbox, Traffic(sandbox) as traffic:
        bank = Bank(sandbox, traffic, [])
        bank.indirect = bank.client(key.read_text())
        yield bank


def test_an_indirect_participants_key_reaches_only_its_own(bank):
    bank.by_two("fund-participant", ispb=INDIRECT_ISPB, amount_cents=50_00)
    own, other = bank.traffic.receive(receiver_ispb=INDIRECT_ISPB, amount_cents=1), bank.traffic.receive()
    bank.traffic.drain()
    paid, not_its = (
        bank.indirect.post("/payments?wait=20", json=bank.order(amount_cents=20_00, payer_ispb=ispb)).json()
        for ispb in (INDIRECT_ISPB, bank.ispb)
    )
    assert paid["status"] == "settled"
    assert not_its["status"] == "rejected"
    assert [bank.indirect.get(f"/operations/{name}").status_code for name in (own, other)] == [200, 404]
    assert act(bank.indirect, "ask", operation_id=other).status_code == 404
    account = {"payer_document": "00000000191", "payer_branch": "1", "payer_account": "1"}
    assert act(bank.indirect, "remaining-limits", **account).status_code == 403
    assert act(bank.indirect, "remaining-limits", payer_ispb=INDIRECT_ISPB, **account).status_code == 200
    assert [row["balance_cents"] for row in bank.indirect.get("/lists/positions").json()["rows"]] == [
        30_01,
        50_01,
        50_00,
    ]
    assert bank.indirect.get("/lists/outcomes").status_code == 403
    assert bank.core.get("/lists/positions").status_code == 403
    assert bank.rows("participants")[0]["balance_cents"] == 30_01


def test_liquidity_takes_two_and_counts_in_the_balance_and_the_statement(bank):
    act(bank.operator(), "check-balance")
    bank.rows("balance", lambda rows: rows and rows[0]["ours_cents"] is not None)
    bank.by_two("request-liquidity", code="LPI0001", amount_cents=500_00)
    bank.by_two("request-liquidity", code="LPI0004", amount_cents=10**14)
    rows = bank.rows(
        "liquidity", lambda rows: bank.traffic.run(0.1) or [r["state"] != "requested" for r in rows] == [1, 1]
    )
    assert {row["code"]: row["state"] for row in rows} == {"LPI0001": "settled", "LPI0004": "rejected"}
    now, reading, *_ = bank.rows("balance")
    assert now["ours_cents"] - reading["available_cents"] == 500_00
    assert act(bank.operator(), "check-balance").json()["available_cents"] == now["ours_cents"]
    day = str(brasilia.day_of(wall_clock()))
    act(bank.operator(), "fetch-statement", day=day)
    compared = bank.rows("statements", lambda rows: any(r["day"] == day and r["differences"] is not None for r in rows))
    assert compared[0]["differences"] == 0


def test_a_drained_lane_shows_its_lag_and_loses_no_order(bank, cabine):
    def lanes(*arguments):
        status, lines = cabine("lanes", *arguments, CABINE_CONFIG=str(bank.sandbox.config))
        assert status == 0, lines
        return lines[-1]

    lanes("drain", bank.ispb)
    bank.traffic.run(1)
    waiting = [bank.traffic.pay() for _ in range(50)]
    assert bank.traffic.outcome(bank.traffic.receive())["state"] == "settled"
    found = lanes("inspect", bank.ispb, "--seconds", "0.1")
    assert found["phase"] == "draining"
    assert bank.traffic.outcomes.keys() & set(waiting) == set()
    assert sum(row["lag"] for row in found["by_partition"]) >= 50
    lanes("drain", bank.ispb, "--undo")
    assert {bank.traffic.outcome(name)["state"] for name in waiting} == {"settled"}
    assert lanes("scale", bank.ispb, "--partitions", "5", "--dry-run")["records"] > 50
    [listed] = lanes("list")["lanes"]
    assert listed == {"lane": bank.ispb, "partitions": 2, "generation": 1, "phase": "running", "format": 2}


def test_a_lane_is_added_with_keys_and_topics_of_its_own(bank, cabine, new_ispb):
    config, ispb = shutil.copy(bank.sandbox.config, bank.sandbox.folder / "copy.toml"), new_ispb()
    status, [added] = cabine("lanes", "add", ispb, "--like", bank.ispb, "--partitions", 3, "--config", config)
    assert status == 0
    assert len(added["needed"]) == 4
    assert cabine("lanes", "list", "--config", config)[1][0]["lanes"][1]["partitions"] == 3
    assert bank.ispb not in str(tomllib.loads(config.read_text())["lanes"][ispb])
    assert "url" in tomllib.loads(config.read_text())["lanes"][ispb]["conta_pi"]["statement"]
    assert cabine("lanes", "add", ispb, "--like", bank.ispb, "--config", config)[0] == 2


def test_an_imported_order_is_found_and_its_id_cannot_be_used_again(bank, cabine, tmp_path):
    text = re.sub("2026-12-1.", str(brasilia.day_of(wall_clock() - DAY)), Path("examples/import.csv").read_text())
    (path := tmp_path / "import.csv").write_text(text.replace("99999010", bank.ispb))
    assert cabine("import", path, "--config", bank.sandbox.config) == (0, [{"operations": 3}])
    assert wait_for(lambda: bank.core.get("/orders/old-2").json().get("status") == "rejected", 20)
    assert bank.core.post("/payments", json=bank.order(order_id="old-2")).status_code == 409
    assert "old-2" not in [row["order_id"] for row in bank.rows("outcomes")]


def test_scaling_grows_the_inputs_and_only_a_command_of_its_own_grows_the_outcomes(bank, cabine):
    sandbox = bank.sandbox

    def run(*arguments):
        status, [found] = cabine(*arguments, "--config", sandbox.config)
        assert status == 0, found
        lane = lanes.attached(sandbox.settings, bank.ispb)
        return [lane.partitions_of(topic) for topic in (topics.orders, topics.credit_checks, topics.settled)]

    credit = bank.traffic.receive()
    bank.traffic.outcome(credit)
    assert run("lanes", "scale", bank.ispb, "--partitions", 3) == [3, 3, 1]
    assert run("lanes", "grow-outcomes", bank.ispb, "--partitions", 4) == [3, 3, 1]
    assert run("lanes", "grow-outcomes", bank.ispb, "--partitions", 4, "--readers-are-ready") == [3, 3, 4]
    bank.traffic.__exit__()
    bank.traffic.connect()
    credits = [bank.traffic.receive() for _ in range(12)]
    assert {bank.traffic.outcome(name)["state"] for name in credits} == {"settled"}
    assert {bank.pay()["status"] for _ in range(6)} == {"settled"}
    back = {"order_id": "after growing", "end_to_end_id": credit, "amount_cents": 1}
    assert bank.core.post("/returns?wait=20", json=back).json()["status"] == "settled"
    records = [record for _, record in bank.traffic.lane.history(topics.settled)]
    assert [record.partition for record in records if record.key == credit.encode()] == [0, 0]
    assert len({record.partition for record in records}) > 1


def test_topics_applies_the_retention_that_the_settings_give(bank):
    sandbox = bank.sandbox
    sandbox.reconfigure(bank.ispb, {"retention": {"archive": "45d", "outcomes": "200d"}})
    lanes.create(sandbox.settings, bank.ispb)
    client = AdminClient(bank.traffic.lane.cluster.client())

    def days(topic):
        [result] = client.describe_configs([ConfigResource("topic", bank.traffic.lane.name(topic))]).values()
        return int(result.result()["retention.ms"].value) // DAY

    assert wait_for(lambda: [days(topics.archive), days(topics.rejected), days(topics.events)] == [45, 200, 120], 10)
