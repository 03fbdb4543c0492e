"""The guides' own commands."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cabine.sandbox.drills import DRILLS
from cabine.sandbox.servers import release
from cabine.sandbox.system import Options, Sandbox
from cabine.sandbox.traffic import Traffic


def script_of(page):
    return "\n".join(re.findall(r"```sh\n(.*?)```", Path("docs", page).read_text(), re.DOTALL))


def test_a_first_lane_goes_from_nothing_to_a_settled_pix(secure_kafka, new_ispb, catalog_folder, tmp_path):
    with Sandbox(Options((new_ispb(),), bare=True), secure_kafka) as sandbox:
        ispb = sandbox.ispb
        given = sandbox.settings.lanes[ispb]
        files = {
            "certificates/kafka-ca.pem": secure_kafka.ca,
            "certificates/icp-brasil.pem": sandbox.folder / "ca.pem",
            "certificates/bcb-signing.pem": sandbox.folder / "spi-signing.pem",
            "certificates/core-ca.pem": sandbox.folder / "ca.pem",
            "secrets/admin.password": secure_kafka.password_file("admin"),
        }
        for name in ("tls", "signing"):
            files[f"certificates/{name}.pem"] = sandbox.folder / f"{ispb}-{name}.pem"
            files[f"secrets/{name}.key"] = sandbox.folder / f"{ispb}-{name}.key"
        for role in ("worker", "link", "edges"):
            files[f"secrets/{ispb}-{role}.password"] = secure_kafka.password_file(f"{ispb}-{role}")
        for name, source in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            shutil.copy(source, tmp_path / name)
        (tmp_path / "catalog").symlink_to(catalog_folder)
        variables = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "ISPB": ispb,
            "KAFKA": secure_kafka.bootstrap,
            "ICOM": given.icom.url,
            "ICOM_SECONDARY": given.icom.secondary.url,
            "ARQ": given.icom.url,
            "CREDIT_CHECK": given.credit_check.url,
        }
        # The only change: this Kafka has one broker.
        script = script_of("first-lane.md").replace("replicas = 3", "replicas = 1\nallow_unreplicated = true")
        with (tmp_path / "output").open("w") as output:
            shell = subprocess.Popen(
                ["bash", "-e", "-c", script],
                cwd=tmp_path,
                env=os.environ | variables,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                status = shell.wait(200)
            finally:
                os.killpg(shell.pid, signal.SIGKILL)
        said = "".join(path.read_text() for path in (tmp_path / "output", *tmp_path.glob("*.log")))
        assert status == 0, said
        assert "The lane is healthy" in said
        assert [entry["state"] for entry in sandbox.control(f"/ledger/{ispb}")["entries"]] == ["settled"]


@pytest.mark.skipif(not release.is_at_hand(), reason="needs the repository's history")
@pytest.mark.timeout(480)
def test_the_upgrade_drill_passes_by_the_guides_commands(kafka, new_ispb):
    drill = DRILLS["upgrade"]
    options = drill.options(True)
    options.lanes = (new_ispb(),)
    with Sandbox(options, kafka) as sandbox, Traffic(sandbox) as traffic:
        result = drill.run(traffic, True)
        assert result["problems"] == [], "\n".join(child.last_words() for child in sandbox.children)

    def words(command):
        return " ".join(each for each in command if re.fullmatch("[a-z][a-z-]*", each))

    in_guide = [words(line.split()[1:]) for line in script_of("upgrading.md").splitlines() if line.startswith("cabine")]
    assert list(dict.fromkeys(map(words, result["commands"]))) == in_guide
