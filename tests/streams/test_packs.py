"""Packed rows and shared copies, on a real broker and a real RocksDB."""

from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from cabine.sandbox.servers.children import wait_for
from cabine.streams import admin, commit, packing, packs, reading, table
from cabine.streams.clock import wall_clock
from cabine.streams.lane import partition_of
from cabine.streams.rescale import Scaler
from cabine.streams.topic import CHANGELOG
from tests.streams import counter
from tests.streams.counter import ADDS, TOTALS, Add
from tests.streams.test_runtime import Worker

DAY_MS = 86_400_000
KEYS = [str(number) for number in range(700)]


@pytest.fixture(autouse=True)
def _pack_at_once(monkeypatch):
    monkeypatch.setattr(table, "PACK_AFTER_MS", 1)


def finish_all(rig, expires_at):
    rig.write(*(rig.lane.output(ADDS, key, Add(1, due_at=expires_at, is_final=True)) for key in KEYS))


def stored(worker, prefix):
    return [key for disk in worker.inputs.disks.values() for key, _ in disk.scan(prefix, prefix + b"\xff")]


def work_until(rig, condition, disk_name="a"):
    with closing(Worker(rig.lane, rig.folder / disk_name)) as worker:
        assert wait_for(lambda: worker.turn() or (worker.processor.states and condition(worker)), 30)
        return worker


def is_all_packed(worker):
    return len(stored(worker, packs.INDEX_PREFIX)) == len(KEYS) and not stored(worker, b"total:")


def add_one_to_each(rig, disk_name):
    """Returns the totals that come of it."""
    before = len(rig.records(TOTALS))
    rig.write(*(rig.lane.output(ADDS, key, Add(1)) for key in KEYS))
    rig.work(before + len(KEYS), disk_name)
    return sorted(rig.read(TOTALS))[before:]


def test_packed_rows_outlast_a_forged_tombstone_scaling_and_a_lost_disk(rig):
    finish_all(rig, wall_clock() + 100 * DAY_MS)
    work_until(rig, is_all_packed)
    pack_keys = [record.key for record in rig.records(CHANGELOG) if packs.is_pack(record.key)]
    assert len(pack_keys) <= 4
    rig.write(commit.Output(rig.lane.name(CHANGELOG), None, pack_keys[0], 0, []))
    assert work_until(rig, lambda worker: pack_keys[0] not in stored(worker, b"pack."), "another").tampering

    scaler = Scaler(rig.lane, counter.TOPICS)
    scaler.scale(3, replicas=1)
    rig.lane = admin.attach(scaler.lane, counter.TOPICS)
    assert add_one_to_each(rig, "a third") == [2] * len(KEYS)


def test_a_pack_expires_whole_and_leaves_a_row_that_was_packed_again(rig):
    finish_all(rig, wall_clock() + 4000)
    work_until(rig, is_all_packed)
    rig.add("7", 1, due_at=wall_clock() + DAY_MS, is_final=True)
    work_until(rig, lambda worker: stored(worker, packs.INDEX_PREFIX) == [packs.INDEX_PREFIX + b"total:7"])
    assert add_one_to_each(rig, "another")[-2:] == [2, 3]


def test_what_format_1_left_is_packed_while_the_lane_runs_whenever_its_worker_dies(rig, monkeypatch):
    switched = rig.lane
    rig.lane = replace(switched, seals=switched.seals.in_format(1))
    finish_all(rig, wall_clock() + 100 * DAY_MS)
    rig.work(len(KEYS))
    assert not any(packs.is_pack(record.key) for record in rig.records(CHANGELOG))

    rig.lane = switched
    monkeypatch.setattr(packing, "_MIGRATED_AT_A_TIME", 1)
    for step in ("produced", "committed"):
        worker = Worker(rig.lane, rig.folder / "a")

        def die(reached, step=step, worker=worker):
            if reached == step and worker.processor.touched and worker.inputs.handled:
                raise SystemExit

        worker.committer._after_step = die
        with closing(worker), pytest.raises(SystemExit):
            wait_for(worker.turn, 30)
    work_until(rig, lambda worker: is_all_packed(worker) and not stored(worker, b"@total:"))
    assert add_one_to_each(rig, "another") == [2] * len(KEYS)


def test_each_of_three_workers_keeps_only_its_share_and_any_two_have_it_all(rig):
    rig.lane = replace(rig.lane, prefix=f"{rig.lane.prefix}-wide", partitions=6)
    admin.create(rig.lane, counter.TOPICS, 1)
    assert add_one_to_each(rig, "a") == [1] * len(KEYS)
    with ExitStack() as stack:
        workers = [Worker(rig.lane, rig.folder / name, name) for name in "abc"]
        stack.callback(lambda: [each.close() for each in workers])

        def all_have(owned, copies):
            for each in workers:
                each.turn()
            shares = {(len(each.processor.states), len(each.inputs.membership.copies.on_disk())) for each in workers}
            return shares == {(owned, copies)}

        assert wait_for(lambda: all_have(owned=2, copies=4), 60)
        workers.pop(0).close()
        assert wait_for(lambda: all_have(owned=3, copies=6), 60)
    assert add_one_to_each(rig, "b") == [2] * len(KEYS)


def test_a_partition_that_was_only_handed_a_record_has_an_offset_in_the_transaction(rig):
    """Its next owner waits for no other transaction, and would start without that one's rows."""
    rig.lane = replace(rig.lane, prefix=f"{rig.lane.prefix}-wide", partitions=2)
    admin.create(rig.lane, counter.TOPICS, 1)
    key = next(each for each in KEYS if partition_of(each.encode(), 2) == 1)
    rig.write(commit.Output(rig.lane.name(counter.ONES), b"1", key.encode(), 0, []))
    work_until(rig, lambda worker: stored(worker, b"total:"))
    place = rig.lane.name(ADDS), 1
    assert rig.records(ADDS) == []
    assert reading.group_offsets(rig.lane.cluster, rig.lane.workers_group, [place]) == {place: 0}
