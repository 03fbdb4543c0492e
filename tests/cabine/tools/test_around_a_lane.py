"""The export, `doctor` and the example cores, on a running sandbox."""

import re
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from cabine.sandbox.servers import programs
from cabine.tools import export


def test_the_export_resumes_and_its_query_ties_to_settled(bank, cabine, tmp_path, monkeypatch):
    def crash_before_the_checkpoint(self, state, save=export.Export._save):
        if state["step"] == 3:
            raise KeyboardInterrupt
        save(self, state)

    for _ in range(3):
        bank.pay()
    bank.traffic.outcome(bank.traffic.receive())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(export, "ROWS_PER_STEP", 5)
        patch.setattr(export.Export, "_save", crash_before_the_checkpoint)
        export.Export(bank.traffic.lane, tmp_path).run(lambda done, total: None)
    arguments = "export", tmp_path, "--config", bank.sandbox.config, "--lane", bank.ispb
    cabine(*arguments)
    bank.pay()
    assert cabine(*arguments)[1][0]["settled"] == 1

    statements = duckdb.extract_statements(Path("examples/service-levels.sql").read_text())
    monkeypatch.chdir(tmp_path)
    _, levels, ties = (duckdb.execute(each).fetchall() for each in statements)
    assert {row[1] for row in levels} == {"payer_side", "receiver_side", "spi", "whole"}
    assert {row[-2:] for row in ties} == {(0, 0)}
    settled = bank.traffic.read("settled")
    assert duckdb.sql("SELECT sum(amount_cents) FROM 'totals.csv'").fetchall()[0][0] == sum(
        each["amount_cents"] for each in settled
    )
    assert duckdb.sql("SELECT count(*) - count(DISTINCT event_id) FROM 'events/*/*.parquet'").fetchall() == [(0,)]


@pytest.mark.parametrize("language", ["python", "java"])
def test_the_example_core_pays(bank, language):
    if language == "java":
        libraries = f"org.apache.kafka:kafka-clients:{programs.KAFKA_VERSION}", "org.apache.avro:avro:1.12.0"
        command = [programs.java(), "-cp", programs.from_maven("example-core", *libraries), "examples/java/Core.java"]
    else:
        command = [sys.executable, "examples/python/core.py"]
    command += [bank.sandbox.kafka.bootstrap, bank.ispb, bank.sandbox.folder / f"{bank.ispb}-core.key", "schemas"]
    state, end_to_end_id, cents = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    assert state == "settled"
    assert end_to_end_id[1:9] == bank.ispb
    assert cents == "1250"


def test_doctor_finds_each_fault_and_says_how_to_mend_it(bank, cabine):
    def findings(config):
        status, [found] = cabine("doctor", "--config", config, "--lane", bank.ispb)
        return status, {each["check"]: each["mend"] for each in found["findings"] if each["state"] == "failed"}

    sandbox = bank.sandbox
    assert findings(sandbox.config) == (0, {})
    sandbox.authority.issue(bank.ispb, days=-1).save(sandbox.folder, "expired")
    text = (
        sandbox.config.read_text().replace(f"{bank.ispb}-signing.", "expired.").replace("replicas = 1", "replicas = 3")
    )
    text = re.sub(r"\[lanes\.\w+\.conta_pi\.statement\]\nurl = .*", "", text)
    (sandbox.folder / "broken.toml").write_text(text)
    status, failed = findings(sandbox.folder / "broken.toml")
    assert status == 1
    assert set(failed) == {"topics", "certificates", "statement"}
    assert all(failed.values())


def test_the_api_does_not_start_without_a_provider(cabine):
    status, [found] = cabine("api", "--config", "examples/cabine.toml")
    assert status == 2
    assert "identity provider" in found["error"]
