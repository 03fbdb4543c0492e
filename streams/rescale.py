"""Moves a lane to a new generation while it runs: to change its partition count, or to seal every row again.

1. Announce the next generation, and create its topics. Add partitions to the topics that grow with the lane.
2. Copy the changelog to it, each row to the partition of its key, while workers restore the copy to their disks.
3. Announce the switch: workers stop, and edges write to the new topics.
4. Close the old topics to writes, so that no paused process can add to them.
5. Copy the rest, forward the input that was not handled, and carry the outside topics' offsets over.
6. Announce the new generation, and delete the old topics.

Progress is committed with what it copied, so running this again goes on from wherever it stopped.
"""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from cabine.streams import admin, changelog, members, packs, parking, positions, reading, state
from cabine.streams.announcer import Announcer
from cabine.streams.clock import wall_clock
from cabine.streams.errors import Misconfigured
from cabine.streams.lane import EVERYWHERE, Lane, partition_of
from cabine.streams.layout import STANDBY_REPORTS, Follower, Layout, Progress, StandbyReport
from cabine.streams.processor import AnyTopic
from cabine.streams.rows import Rows, due_of, is_row
from cabine.streams.seal import LANE, BrokenSeal, UnknownKey
from cabine.streams.state import NoDisk, State
from cabine.streams.topic import CHANGELOG, Kind, Output, Record, Tick

STEPS = ("announced", "copying", "switch_announced", "closed", "copied", "forwarded", "switched")
_ROWS_PER_TRANSACTION = 20_000
_PACKED_ROWS_PER_TRANSACTION = 50_000
# What a worker may still have to restore when the pause begins.
_MAX_STANDBY_LAG = 20_000
# A worker that has not spoken for this long is not waited for.
_REPORT_LASTS_MS = 10_000
# For workers and edges to see an announcement.
_NOTICE_S = 1
_MAX_FOREIGN_ROWS = 1000

# By key: a packed row's value, and when it expires.
type _Packed = dict[bytes, tuple[bytes, int]]


class Scaler(Announcer):
    def __init__(self, lane: Lane, topics: tuple[AnyTopic, ...], growing: tuple[AnyTopic, ...] = ()) -> None:
        """`growing` are those that keep their names, and get at least as many partitions as the lane."""
        super().__init__(lane)
        self._growing = growing
        self._tied = [topic for topic in topics if topic.kind in (Kind.STAGE, Kind.CHANGELOG)]
        self._stages = [topic for topic in topics if topic.kind is Kind.STAGE]
        self._outside = [topic for topic in topics if topic.kind is Kind.OUTSIDE]
        self.after_step: Callable[[str], None] = lambda step: None
        # Called before anyone is told of the next generation's topics.
        self.on_created: Callable[[Layout], None] = lambda planned: None
        self.on_progress: Callable[[int, int], None] = lambda done, total: None

    def scale(self, partitions: int, replicas: int) -> float:
        """Moves the lane to this many partitions. Returns for how many seconds no generation worked."""
        if self.layout.phase == "running" and self.layout.partitions == partitions:
            if grown := admin.grow(self.lane, self._growing, partitions):
                self.announce(counts=self.layout.counts | grown)
            self._delete_others()
            return 0
        return self._move(partitions, replicas)

    def renew(self, replicas: int) -> float:
        """Moves the lane to a generation that is all under the active seal key, keeping or finishing its scale."""
        return self._move(self.layout.next_partitions or self.layout.partitions, replicas)

    def _move(self, partitions: int, replicas: int) -> float:
        found = self.layout
        key = self._base.seals.active
        is_same_change = found.next_partitions == partitions and found.next_key in (key, "")
        if found.phase == "switching" and not is_same_change:
            raise Misconfigured(
                f"a switch to {found.next_partitions} partitions, under the key `{found.next_key or key}`, "
                "is under way: finish that one first"
            )
        # A copy that was left for days may have missed deletions, so it starts again.
        is_stale = wall_clock() - found.changed_at > admin.tombstone_retention_ms(self.lane) // 2
        if found.phase == "running" or (found.phase == "copying" and (is_stale or not is_same_change)):  # 1
            following: dict[str, Any] = {
                "next_generation": max(found.generation, found.next_generation) + 1,
                "next_partitions": partitions,
                "next_key": key,
            }
            planned = replace(found, phase="copying", **following)
            admin.create(planned.following(self._base), self._tied, replicas)
            self.on_created(planned)
            workers = sorted({each.worker for each in members.of(self._base.cluster, [self.lane.workers_group])})
            counts = found.counts | admin.grow(self.lane, self._growing, partitions)
            self.announce(phase="copying", copied={}, sequences={}, next_workers=workers, counts=counts, **following)
        self._old = self.layout.current(self._base)
        self._new = self.layout.following(self._base)
        self.after_step("announced")

        if self.layout.phase == "copying":  # 2
            self._copy_until_workers_are_ready()
            # Input that cannot be forwarded is found while the lane still works.
            self._unhandled_from()
            self._require_whole()
            self.announce(phase="switching")  # 3
        paused_at = self.layout.changed_at
        self.after_step("switch_announced")
        time.sleep(_NOTICE_S)
        admin.close_to_writes(self._old, self._tied)  # 4
        self.after_step("closed")
        self._copy()  # 5
        self.after_step("copied")
        self._forward()
        self.after_step("forwarded")
        new = {"generation": self._new.generation, "partitions": partitions, "next_partitions": 0}
        self.announce(self._carried_over(), phase="running", copied={}, **new)  # 6
        self.after_step("switched")
        self._delete_others()
        return (self.layout.changed_at - paused_at) / 1000

    def _delete_others(self) -> None:
        others = set(range(1, max(self.layout.generation, self.layout.next_generation) + 1)) - {self.layout.generation}
        names = [
            replace(self.layout, generation=each).current(self._base).name(topic)
            for each in others
            for topic in self._tied
        ]
        admin.delete(self._base.cluster, names)

    def _copy_until_workers_are_ready(self) -> None:
        """Copies until little is left to copy, and the slowest worker has little left to restore."""
        started_s = time.monotonic()
        no_report = StandbyReport(version=0, generation=0, records=0)
        with Follower(self._base, STANDBY_REPORTS, default=no_report, from_now=True) as workers:
            while True:
                copied = self._copy()
                workers.follow()
                ends = {number: high for (_, number), (_, high) in self._new.ends(CHANGELOG).items()}
                lags = [
                    sum(ends[number] for number in (ends if report.partitions is None else report.partitions))
                    - report.records
                    for report in workers.by_key.values()
                    if report.generation == self._new.generation and wall_clock() - report.version < _REPORT_LASTS_MS
                ]
                if max([copied, *lags]) < _MAX_STANDBY_LAG and time.monotonic() - started_s > 2 * _NOTICE_S:
                    return

    def _require_whole(self) -> None:
        """Refuses to go on without a row that could not be believed: deleting the old changelog would destroy it."""
        if any(progress.foreign for progress in self.layout.copied.values()):
            raise Misconfigured(
                f"{self._old.name(CHANGELOG)} has rows without this lane's seal, and cannot be copied whole. "
                "Check that each seal key is the right one. Rows that someone else wrote are mended by a running worker"
            )

    def _copy(self) -> int:
        """Copies the old changelog up to where it ends now. Returns how many rows that was."""
        old = self._old
        name = old.name(CHANGELOG)
        ends = old.ends(CHANGELOG)
        if any(low for low, _ in ends.values()):
            raise Misconfigured(f"the start of {name} has been deleted, so it cannot be copied whole")
        copied = {number: self.layout.copied.get(number, Progress()) for number in range(old.partitions)}
        starts = {(name, number): each.next_offset for number, each in copied.items()}
        count = 0
        with closing(old.reader(starts, wait_ms=10)) as reader:
            while not reader.reached(ends):
                rows: Rows = {}
                packed: _Packed = {}
                for _, message in reader.read(1, _ROWS_PER_TRANSACTION):
                    count += 1
                    record = reading.record_of(message)
                    progress = copied[record.partition]
                    if (sequence := changelog.sequence_of(old, record)) <= progress.sequence:
                        if record.key and is_row(record.key) and len(progress.foreign) < _MAX_FOREIGN_ROWS:
                            progress.foreign.append(record.key)
                        continue
                    progress.sequence = sequence
                    while record.key in progress.foreign:
                        progress.foreign.remove(record.key)
                    if record.key == state.POSITIONS:
                        progress.positions = msgpack.decode(record.value or b"")
                    elif packs.is_pack(record.key):
                        # Its rows part ways, and their new packs expire by themselves.
                        packed |= _unpacked(record.value)
                    # Timers are set anew from their rows. A row that every partition has is taken from one.
                    elif is_row(record.key) and (record.partition == 0 or not _everywhere(record.key)):
                        rows[record.key] = record.value
                    if len(packed) >= _PACKED_ROWS_PER_TRANSACTION:
                        break
                count += len(packed)
                for number, progress in copied.items():
                    progress.next_offset = reader.positions[name, number]
                self.announce(self._rerouted(rows, packed), copied=copied)
                self.on_progress(sum(reader.positions.values()), sum(high for _, high in ends.values()))
                self.after_step("copying")
        return count

    def _rerouted(self, rows: Rows, packed: _Packed, carried: dict[int, dict[str, int]] | None = None) -> list[Output]:
        """The new changelog's records for these rows, with their timers and each partition's `carried` positions."""
        new = self._new
        sequences = self.layout.sequences
        states = {number: State(NoDisk(), sequences.get(number, 0)) for number in range(new.partitions)}
        for key, value in rows.items():
            table, _, row_key = key.partition(b":")
            for number in states if _everywhere(key) else [partition_of(row_key, new.partitions)]:
                states[number].written[key] = value
                if value is not None:
                    states[number].arm(table.decode(), row_key.decode(), due_of(value))
        changed = {number for number, each in states.items() if each.written or carried}
        for key, (value, expires_at) in packed.items():
            number = partition_of(key.partition(b":")[2], new.partitions)
            states[number].pack(key, value, expires_at)
            changed.add(number)
        outputs = []
        for number, each in states.items():
            if number in changed:
                each.positions = (carried or {}).get(number, {})
                written = each.finish()
                outputs += changelog.outputs(new, number, written, each.sequence)
                sequences[number] = each.sequence + len(written)
        return outputs

    def _unhandled_from(self) -> dict[reading.Place, int]:
        """Where the input that was not handled starts, on each partition of the old stages."""
        stored = {
            source: self.layout.copied.get(source.partition, Progress()).positions.get(source.label, 0)
            for source in positions.sources(self._old, self._stages)
        }
        return {source.place: start for source, start in positions.starts(self._old, stored).items()}

    def _forward(self) -> None:
        """Writes the old stages' unhandled input to the new ones. Doing it twice is safe: stages absorb repeats."""
        stages = {self._old.name(topic): topic for topic in self._stages}
        ends = self._old.ends(*self._stages)
        with closing(self._old.reader(self._unhandled_from(), wait_ms=10)) as reader:
            while not reader.reached(ends):
                outputs = []
                for name, message in reader.read(1):
                    outputs += self._forwarded(stages[name], reading.record_of(message))
                if outputs:
                    self.announce(outputs)

    def _forwarded(self, topic: AnyTopic, record: Record) -> list[Output]:
        """The record for the new generation, still in its own writer's name: only a worker knows who may write it."""
        new = self._new
        name = new.name(topic)
        key = record.key
        try:
            _, signer = new.seals.check(self._old.name(topic), record)
        except UnknownKey as error:
            # The lane is paused, so it must not wait for the key.
            parked = parking.describe(topic.name, self._old.name(topic), record, error, wall_clock())
            return [new.output(parking.PARKED, parked.id, parked)]
        except BrokenSeal:
            # As it is, so that the new generation parks it.
            return [] if key == admin.PROBE_KEY else [Output(name, record.value, key, partition=0, headers=[])]
        if signer.writer == LANE and Tick.is_encoded_in(record.value or b""):
            return []
        numbers = range(new.partitions) if key.startswith(EVERYWHERE.encode()) else [partition_of(key, new.partitions)]
        return [
            Output(
                name, record.value, key, number, new.seals.seal(name, number, key, record.value, writer=signer.writer)
            )
            for number in numbers
        ]

    def _carried_over(self) -> list[Output]:
        """The records that give the new generation the old one's positions in the outside topics."""
        carried: dict[int, dict[str, int]] = {number: {} for number in range(self._new.partitions)}
        outside = {topic.name for topic in self._outside}
        for progress in self.layout.copied.values():
            for label, offset in progress.positions.items():
                name, _, number = label.split(" ")
                if name in outside:
                    carried[int(number) % self._new.partitions][label] = offset
        return self._rerouted({}, {}, carried)


def _unpacked(pack: bytes | None) -> _Packed:
    if pack is None:
        return {}
    expires_at = due_of(pack)
    return {key: (value, expires_at) for key, value in packs.rows_of(pack).items()}


def _everywhere(row_key: bytes) -> bool:
    return row_key.partition(b":")[2].startswith(EVERYWHERE.encode())
