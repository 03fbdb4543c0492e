"""What any release has stored must open whole in this one."""

import tarfile
from contextlib import closing

import pytest
from msgspec import msgpack

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import Approve
from cabine.pix.time import MINUTE
from cabine.pix.transfers import Return
from cabine.streams import changelog, disk, seal
from cabine.streams.rows import is_row
from cabine.streams.topic import Kind, Record
from tests.formats import sample
from tests.harness import MemoryDisk

# The samples know each class by the name that it had then.
RENAMED = {
    "OperationForgotten": "OperationEnded",
    "Warmth": "StandbyReport",
    "Drawn": "TreasuryEntry",
    "Said": "ExchangeItem",
    "Bundle": "ExchangeDraft",
}


@pytest.fixture(params=range(1, seal.FORMAT_VERSION + 1))
def stored(request, tmp_path):
    with tarfile.open(sample.HERE / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    found = msgpack.decode((tmp_path / "kafka.msgpack").read_bytes())
    found["disks"] = []
    for number in "01":
        with closing(disk.RocksDisk(tmp_path / number)) as rocks:
            found["disks"].append({key: row for key, row in rocks.scan(b"", b"\xff") if key != b"#checkpoint"})
    return found


def has_all_of(now, then):
    if isinstance(then, dict):
        if then.get("") in RENAMED:
            then = then | {"": RENAMED[then[""]]}
        return all(name in now and has_all_of(now[name], each) for name, each in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(has_all_of, now, then, strict=False))
    return now == then


def test_every_field_of_every_stored_type_reads_back_under_its_name(stored):
    types = sample.stored_types()
    assert len(stored["types"]) > 40
    for name, values in stored["types"].items():
        for data, then in values:
            assert has_all_of(sample.by_name(msgpack.decode(data, type=types[name])), then), (name, then)


def test_every_record_opens_and_the_changelog_is_the_tables(stored):
    lane = sample.new_lane(stored["at"]).lane
    for name, records in stored["records"].items():
        topic = topics.BY_NAME[name]
        for record in (Record(*each) for each in records if each[3] and topic.kind is not Kind.OUTSIDE):
            assert lane.open(topic, record) is not None
    for on_disk, logged in zip(stored["disks"], stored["changelog"], strict=True):
        rows = {key: row for key, row in on_disk.items() if not disk.is_local(key)}
        records = [Record(partition, 0, key, value, headers) for _, value, key, partition, headers in logged]
        assert [changelog.sequence_of(lane, record) for record in records] == list(range(1, len(rows) + 1))
        assert {record.key: record.value for record in records} == rows
        assert any(map(is_row, rows))


def test_the_lane_goes_on_where_that_release_left_it(stored):
    lane, names = sample.new_lane(stored["at"]), stored["names"]
    lane.random.seed("another")
    lane.disks, lane._sequences = [MemoryDisk(rows) for rows in stored["disks"]], [10**6] * 2
    lane.restart()
    for record in (Record(*each) for each in stored["records"]["orders"]):
        lane.queues[topics.orders, record.partition].append(record)
    lane.settle()
    assert {each["order_id"] for each in lane.read("events")} == {"unread"}

    lane.status(names["sent"], "ACSC")
    assert lane.outcomes(order_id="sent") == [("settled", None)]
    lane.order("past the day's limit", lane.payment(amount_cents=2000_01, **sample.ACCOUNT))
    assert [each["status"] for each in lane.read("events", order_id="past the day's limit")][-1] == "held"
    lane.order("too much", Return(301, names["credit"]))
    assert [state for state, _ in lane.outcomes(order_id="too much")] == ["rejected"]

    views = (
        lane.lane.open(topics.views, Record(*each))
        for each in stored["records"]["views"]
        if each[2].startswith(b"hold/")
    )
    lane.command(Approve(names["held"]), operation_key=next(views)["key"])
    assert "cleared" in lane.history(names["held"])
    lane.advance(51 * MINUTE)
    assert "query_sent" in lane.history(names["stuck"])
    assert not any(key == f"op:{names['settled']}".encode() for key in lane.rows()), "it has not been packed"
    assert lane.row("operations", names["settled"]).status == "settled"


def test_what_a_later_release_has_stored_is_not_guessed_at(tmp_path, monkeypatch):
    lane = sample.new_lane(0).lane
    with monkeypatch.context() as later:
        later.setattr(lane.seals, "format", seal.FORMAT_VERSION + 1)
        view = lane.output(topics.views, "a", {})
        with closing(disk.RocksDisk(tmp_path, format_version=lane.format)) as rocks:
            rocks.write({}, 1, 1)
    with pytest.raises(seal.NewerFormat):
        lane.open(topics.views, Record(view.partition, 0, view.key, view.value, view.headers))
    with pytest.raises(seal.NewerFormat):
        disk.RocksDisk(tmp_path)
