"""Files that Kubernetes mounts from a ConfigMap or a Secret, and replaces under a running process."""

import shutil
import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from cabine.config import kafka as kafka_config
from cabine.config import stages
from cabine.config.settings import KafkaSettings, KeyPair, Secret
from cabine.errors import UserError
from cabine.sandbox.authority import Authority
from cabine.sandbox.system import Options, Sandbox
from cabine.sandbox.traffic import Traffic
from cabine.spi.catalog import Catalog
from cabine.streams import admin
from cabine.streams.errors import Misconfigured


def mount(folder, files):
    """Does what the kubelet does: writes a new hidden folder, points `..data` at it, and deletes the one before."""
    folder.mkdir(exist_ok=True)
    data = folder / "..data"
    before = data.resolve() if data.exists() else None
    fresh = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for name, content in files.items():
        (fresh / name).write_bytes(content)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..data_tmp").symlink_to(fresh.name)
    (folder / "..data_tmp").replace(data)
    if before:
        shutil.rmtree(before)
    return folder


@pytest.fixture
def xsds(catalog_folder):
    return {path.name: path.read_bytes() for path in catalog_folder.rglob("*.xsd")}


@pytest.fixture
def start_with(tmp_path, kafka, new_ispb):
    """Does what a worker does at its start, with those XSDs."""
    with Sandbox(Options((new_ispb(),), bare=True), kafka) as sandbox:
        lane_settings = sandbox.settings.lanes[sandbox.ispb]

        def set_up(files):
            mounted = replace(lane_settings, catalog=mount(tmp_path / "xsd", files))
            return stages.setup_of(replace(sandbox.settings, lanes={sandbox.ispb: mounted}), sandbox.ispb)

        yield set_up


def test_a_message_of_a_type_not_yet_seen_is_read_after_the_xsds_are_replaced(kafka, new_ispb, xsds, tmp_path):
    folder = mount(tmp_path / "xsd", xsds)
    options = Options((new_ispb(),), settings={"catalog": str(folder)})
    with Sandbox(options, kafka) as sandbox, Traffic(sandbox) as traffic:
        mount(folder, xsds)
        assert traffic.outcome(traffic.receive(), timeout_s=20)["state"] == "settled"
        assert sandbox.workers[0].starts == 1


def test_an_xsd_that_is_broken_or_missing_is_an_error_at_the_start(start_with, xsds):
    name = "pain.013.spi.2.2.xsd"
    broken = {
        "cut short": xsds[name][:2000],
        "empty": b"",
        "with a type that it does not define": xsds[name].replace(b'type="', b'type="No', 1),
        "of another message": xsds["pain.014.spi.2.4.xsd"],
    }
    for content in broken.values():
        with pytest.raises(UserError, match=name):
            start_with(xsds | {name: content})
    with pytest.raises(UserError, match=r"xmldsig\.spi\.1\.0\.xsd"):
        start_with(xsds | {"xmldsig.spi.1.0.xsd": b"<"})
    # One that it receives, and the version that it sends of one whose older versions are there.
    for absent, named in (("camt.054.spi.1.16.xsd", "camt.054"), ("pacs.008.spi.1.16.xsd", "pacs.008.spi.1.16")):
        with pytest.raises(UserError, match=f"no XSD for {named}"):
            start_with({name: content for name, content in xsds.items() if name != absent})


def test_any_version_will_do_of_a_message_that_is_only_received(start_with, xsds):
    xsds["camt.054.spi.1.17.xsd"] = xsds.pop("camt.054.spi.1.16.xsd").replace(b"054/1.16", b"054/1.17")
    assert "camt.054.spi.1.17" in start_with(xsds).catalog.files


def test_a_hidden_folder_that_is_not_the_current_one_is_not_read(xsds, tmp_path):
    folder = mount(tmp_path / "xsd", xsds)
    (folder / "..half_written").mkdir()
    (folder / "..half_written" / "pacs.008.spi.9.9.xsd").touch()
    assert Catalog(folder).files.keys() == {name.removesuffix(".xsd") for name in xsds}


def test_a_kafka_client_made_after_its_secret_is_replaced_still_connects(secure_kafka, tmp_path):
    def secret(authority):
        authority.root.save(tmp_path, "ca")
        authority.issue("client").save(tmp_path, "client")
        Authority().root.save(tmp_path, "other")
        files = {name: (tmp_path / name).read_bytes() for name in ("ca.pem", "client.pem", "client.key")}
        # A bundle, with the broker's authority last.
        return files | {"ca.pem": (tmp_path / "other.pem").read_bytes() + files["ca.pem"]}

    folder = mount(tmp_path / "secret", secret(secure_kafka.authority))
    pair = KeyPair(certificate=folder / "client.pem", key=Secret(file=folder / "client.key"))
    kafka = KafkaSettings(bootstrap=secure_kafka.mutual_tls_bootstrap, ca=folder / "ca.pem", tls=pair)
    cluster = kafka_config.cluster(kafka)
    mount(folder, secret(Authority()))
    # Only a client that has connected can be denied a topic.
    with pytest.raises(Misconfigured, match="Kafka denies"):
        admin.describe(cluster, ["any"])
