"""A seal key that is missing or wrong destroys nothing, and sealing again loses no race."""

from contextlib import closing
from dataclasses import replace

import pytest

from cabine.streams import admin, layout, reseal
from cabine.streams.announcer import Announcer
from cabine.streams.errors import Misconfigured
from cabine.streams.parking import PARKED
from cabine.streams.rescale import Scaler
from cabine.streams.seal import FORMAT_VERSION, Seals, UnknownKey, key_id_of
from cabine.streams.topic import CHANGELOG, FOR_EVER, Kind, Topic
from tests.streams import counter
from tests.streams.counter import ADDS, TOTALS, Add
from tests.streams.test_runtime import KEYS, Worker

NEW = {"2": b"n" * 32}
LATEST = Topic("latest", Kind.COMPACTED, FOR_EVER)


def with_keys(rig, keys, active="2"):
    return replace(rig.lane, seals=Seals(keys, active))


@pytest.fixture
def used(rig):
    """A lane with a row under the key 1, and a layout under the key 2."""
    rig.add("a", 1)
    rig.work(1)
    Announcer(with_keys(rig, KEYS | NEW)).announce(format=FORMAT_VERSION)
    return rig


@pytest.mark.parametrize("disk", ["a", "empty"])
def test_a_worker_names_a_key_that_its_rows_need_whether_or_not_its_disk_is_warm(used, disk):
    with closing(Worker(with_keys(used, NEW), used.folder / disk)) as worker, pytest.raises(UnknownKey, match="`1`"):
        for _ in range(200):
            worker.turn()


@pytest.mark.parametrize(("keys", "message"), [(NEW, "`1`"), (NEW | {"1": b"x" * 32}, "cannot be copied whole")])
def test_the_scaler_deletes_no_row_that_it_could_not_read(rig, keys, message):
    rig.add("a", 1)
    rig.work(1)
    with pytest.raises(Misconfigured, match=message):
        Scaler(with_keys(rig, keys), counter.TOPICS).scale(2, replicas=1)
    assert admin.exists(rig.lane.cluster, rig.lane.name(CHANGELOG))


def test_another_secret_under_a_retired_keys_id_is_named(used):
    lane = replace(used.lane, seals=Seals(NEW, "2", retired={"1": b"x" * 32}))
    with layout.follower(lane) as follower, pytest.raises(Misconfigured, match="`1` is not the secret"):
        follower.latest.current(lane)


@pytest.mark.parametrize(
    ("keys", "message"), [(KEYS, "needs the seal key `2`"), (KEYS | {"2": b"x" * 32}, "the right one")]
)
def test_a_layout_that_cannot_be_read_is_not_taken_for_the_first_generation(used, keys, message):
    with pytest.raises(Misconfigured, match=message), layout.follower(with_keys(used, keys, "1")):
        pass


def test_input_under_an_unknown_key_is_parked_under_its_name(rig):
    rig.write(with_keys(rig, NEW).output(ADDS, "a", Add(5)))
    rig.add("a", 1)
    rig.work(1)
    [parked] = rig.read(PARKED)
    assert parked.cause == "unknown_key"
    assert "`2`" in parked.text


def test_after_a_renewal_the_old_key_is_not_needed(used):
    used.add("a", 10)
    used.write(with_keys(used, {"3": b"u" * 32}, "3").output(ADDS, "a", Add(5)))
    scaler = Scaler(with_keys(used, KEYS | NEW), counter.TOPICS)
    scaler.renew(replicas=1)
    lane = scaler.layout.current(with_keys(used, NEW))
    used.work(2, "empty", lane)
    assert lane.open(TOTALS, used.records(TOTALS)[-1]) == 11
    assert [lane.open(PARKED, each).cause for each in used.records(PARKED)] == ["unknown_key"]


def test_sealing_again_never_brings_back_what_a_writer_has_just_replaced(rig, monkeypatch):
    admin.create(rig.lane, [LATEST], 1)
    rig.write(*(rig.lane.output(LATEST, key, "old") for key in ("kept", "changed", "deleted")))
    lane = with_keys(rig, KEYS | NEW)
    racers = [lane.output(LATEST, "changed", "new"), lane.output(LATEST, "deleted", None)]

    def after_a_racer(*arguments, commit=reseal._commit_unless_overtaken, **named):
        if racers:
            rig.write(racers.pop())
        return commit(*arguments, **named)

    monkeypatch.setattr(reseal, "_commit_unless_overtaken", after_a_racer)
    assert reseal.reseal(lane, LATEST, Announcer(lane).transactor) == 1
    latest = {record.key: record for record in rig.records(LATEST)}
    assert {key: each.value and lane.open(LATEST, each) for key, each in latest.items()} == {
        b"kept": "old",
        b"changed": "new",
        b"deleted": None,
    }
    assert {key_id_of(each) for each in latest.values()} == {"2"}


def test_sealing_again_needs_no_key_of_a_record_that_has_been_replaced(rig):
    admin.create(rig.lane, [LATEST], 1)
    rig.write(rig.lane.output(LATEST, "a", "old"))
    lane = with_keys(rig, NEW)
    transactor = Announcer(lane).transactor
    with pytest.raises(UnknownKey, match="`1`"):
        reseal.reseal(lane, LATEST, transactor)
    rig.write(lane.output(LATEST, "a", "new"))
    assert reseal.reseal(lane, LATEST, transactor) == 0
