"""Moving `archive` out of Kafka, and checking it afterwards."""

import duckdb
import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from cabine.agents.contracts import topics
from cabine.agents.contracts.archive import archived
from cabine.errors import UserError
from cabine.sandbox.drills.faults import produce_all
from cabine.streams import admin
from cabine.streams.lane import Lane
from cabine.streams.seal import Seals
from cabine.tools import archive_export


class Archive:
    def __init__(self, lane, folder):
        self.lane = lane
        self.folder = folder
        self.messages = []

    def add(self, count, **changes):
        new = [b"<message>%d</message>" % number for number in range(len(self.messages), len(self.messages) + count)]
        outputs = [self.lane.output(*archived("1", "incoming", 1, "pacs.008", xml.hex(), None, xml)) for xml in new]
        produce_all(Producer(self.lane.cluster.producer()), [replace(each, **changes) for each in outputs])
        self.messages += [] if changes else new

    def run(self):
        return archive_export.ArchiveExport(self.lane, topics.archive, str(self.folder)).run(lambda *_: None)

    def problems(self):
        export = archive_export.ArchiveExport(self.lane, topics.archive, self.folder.as_uri())
        return export.check(lambda *_: None)["problems"]

    def expire(self):
        client = AdminClient(self.lane.cluster.client())
        for result in client.delete_records([TopicPartition(self.lane.name(topics.archive), 0, -1)]).values():
            result.result()


@pytest.fixture
def archive(kafka, new_ispb, tmp_path, monkeypatch):
    monkeypatch.setattr(archive_export, "BYTES_PER_STEP", 500)
    lane = Lane(f"pix.{new_ispb()}", kafka.cluster(), Seals({"1": b"k" * 32}, "1"))
    admin.create(lane, [topics.archive], 1)
    found = Archive(lane, tmp_path)
    found.add(12)
    return found


def test_it_has_every_message_once_after_a_crash_and_after_kafka_has_dropped_them(archive, monkeypatch):
    def crash(self, name, data, write=archive_export._Store.write):
        if name == "manifests/00000002.json":
            raise KeyboardInterrupt
        write(self, name, data)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(archive_export._Store, "write", crash)
        archive.run()
    archive.run()
    archive.expire()
    archive.add(1, headers=[])
    archive.add(3)
    counts = archive.run()
    assert (counts["records"], counts["unsealed"]) == (3, 1)
    found = duckdb.sql(f"SELECT xml FROM '{archive.folder}/archive/data/*.parquet' ORDER BY kafka_offset").fetchall()
    assert [xml for (xml,) in found] == archive.messages
    assert archive.problems() == []


def test_the_check_finds_a_changed_file_a_changed_manifest_a_missing_step_and_a_gap(archive):
    assert archive.run()["steps"] >= 3
    for name, change, problem in (
        ("data/00000002.parquet", lambda data: data[:50] + b"?" + data[51:], "has been changed"),
        ("manifests/00000002.json", lambda data: data.replace(b'"rows":', b'"rows":1'), "has been changed"),
        ("manifests/00000001.json", lambda data: b"", "is missing"),
    ):
        path = archive.folder / "archive" / name
        whole = path.read_bytes()
        path.write_bytes(change(whole))
        [found] = archive.problems()
        assert found.startswith(name)
        assert problem in found
        path.write_bytes(whole)
    archive.add(2)
    archive.expire()
    assert "offsets 12 to 13" in archive.problems()[0]
    with pytest.raises(UserError, match="never exported"):
        archive.run()


def test_a_file_whose_manifest_is_lost_is_not_written_over(archive):
    archive.run()
    archive.expire()
    archive.add(1)
    for path in (archive.folder / "archive" / "manifests").iterdir():
        path.unlink()
    with pytest.raises(UserError, match="has lost its manifest"):
        archive.run()
    assert "has no manifest" in archive.problems()[-1]
