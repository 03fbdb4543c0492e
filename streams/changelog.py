"""Brings a partition's disk up to date from the lane's changelog, believing only what the lane itself wrote."""

from collections.abc import Mapping
from contextlib import closing

from cabine.streams import reading
from cabine.streams.admin import COMPACTION_LAG_MS, TOMBSTONE_RETENTION_MS
from cabine.streams.clock import wall_clock
from cabine.streams.disk import Checkpoint, RocksDisk
from cabine.streams.errors import Misconfigured
from cabine.streams.lane import Lane
from cabine.streams.seal import BrokenSeal
from cabine.streams.state import Rows
from cabine.streams.topic import CHANGELOG, Output, Record

_ROWS_PER_WRITE = 5000


def outputs(lane: Lane, partition: int, rows: Rows, after: int) -> list[Output]:
    """The rows as records, numbered from the sequence number `after`."""
    name, seal = lane.name(CHANGELOG), lane.seals.seal
    numbered = enumerate(rows.items(), after + 1)
    return [Output(name, value, key, partition, seal(name, partition, key, value, n)) for n, (key, value) in numbered]


class Restorer:
    """Reads the changelog into disks. It touches them only inside `step` and `finish`."""

    def __init__(self, lane: Lane, disks: Mapping[int, RocksDisk], unhurried: bool = False) -> None:
        self._lane, self._disks, self._name, self._unhurried = lane, disks, lane.name(CHANGELOG), unhurried
        # Up to the high watermark, not the last stable offset: the last owner's commit marker may be on its way.
        self._ends = reading.watermarks(lane.cluster, [(self._name, partition) for partition in disks])
        self._reader: reading.Reader | None = None
        self._sequences: dict[int, int] = {}
        # The keys that someone else has written, each with when.
        self._foreign: dict[int, dict[bytes, int]] = {partition: {} for partition in disks}
        # The checkpoint never passes a foreign record that is not yet mended, so a restart finds it again.
        self._held: dict[int, tuple[int, int]] = {}

    def reached(self) -> bool:
        """Whether the disks hold all that the changelog did when this began."""
        return self._reader is not None and self._reader.reached(self._ends)

    def step(self, timeout_s: float) -> bool:
        """Stores what has come, and says whether more may be waiting."""
        reader = self._reader = self._reader or self._begin()
        lane, sequences, foreign, held = self._lane, self._sequences, self._foreign, self._held
        rows: dict[int, Rows] = {partition: {} for partition in self._disks}
        count = 0
        for _, message in reader.read(timeout_s, _ROWS_PER_WRITE):
            record, count = reading.record_of(message), count + 1
            partition, sequence = record.partition, sequence_of(lane, record)
            if sequence > sequences[partition]:
                sequences[partition], rows[partition][record.key] = sequence, record.value
                if foreign[partition]:
                    foreign[partition].pop(record.key, None)
            else:
                foreign[partition].setdefault(record.key, message.timestamp()[1])
                held.setdefault(partition, (record.offset, sequences[partition]))
        for partition, written in rows.items():
            if not foreign[partition]:
                held.pop(partition, None)
            if written:
                self._disks[partition].write(written, *held.get(partition) or self._place(partition))
        return count == _ROWS_PER_WRITE

    def finish(self) -> dict[int, set[bytes]]:
        """For an owner. Returns the keys under which someone else has written, whose rows it must write again."""
        self.step(0)
        while not self.reached():
            self.step(1)
        for partition, disk in self._disks.items():
            if any(wall_clock() - at > COMPACTION_LAG_MS for at in self._foreign[partition].values()):
                raise Misconfigured(
                    f"{self._name}[{partition}] holds old records that do not bear this lane's seal. If a seal key was "
                    "removed from the settings, put it back. If not, someone else wrote them, and compaction may have "
                    "dropped the rows that they replace: see `changelog_tampered` in the runbook"
                )
            # In memory only. The owner's next commit stores it, together with the rows that it mends.
            disk.checkpoint.next_offset, disk.checkpoint.sequence = self._place(partition)
        return {partition: set(keys) for partition, keys in self._foreign.items() if keys}

    def close(self) -> None:
        if self._reader:
            self._reader.close()

    def _begin(self) -> reading.Reader:
        for partition, disk in self._disks.items():
            disk.read_checkpoint()
            _check(f"{self._name}[{partition}]", disk, *self._ends[self._name, partition])
            self._sequences[partition] = disk.checkpoint.sequence
        starts = {(self._name, partition): disk.checkpoint.next_offset for partition, disk in self._disks.items()}
        return self._lane.reader(starts, 100 if self._unhurried else 10, self._unhurried)

    def _place(self, partition: int) -> tuple[int, int]:
        assert self._reader is not None
        return self._reader.positions[self._name, partition], self._sequences[partition]


def foreign_keys(lane: Lane, partition: int, checkpoint: Checkpoint, end: int) -> set[bytes]:
    """The keys of the records between a checkpoint and `end` that the lane did not write there."""
    place, sequence, keys = (lane.name(CHANGELOG), partition), checkpoint.sequence, set()
    with closing(lane.reader({place: checkpoint.next_offset}, 10)) as reader:
        while not reader.reached({place: (0, end)}):
            for _, message in reader.read(1):
                record = reading.record_of(message)
                if (found := sequence_of(lane, record)) <= sequence:
                    keys.add(record.key)
                sequence = max(sequence, found)
    return keys


def sequence_of(lane: Lane, record: Record) -> int:
    try:
        return lane.seals.check(lane.name(CHANGELOG), record)
    except BrokenSeal:
        return 0


def _check(name: str, disk: RocksDisk, low: int, high: int) -> None:
    if low > 0:
        # Compaction leaves the first offset at 0.
        raise Misconfigured(f"the start of {name} has been deleted, so its tables cannot be restored whole")
    if disk.checkpoint.next_offset > high:
        raise Misconfigured(f"this worker's disk holds more than {name} does: Kafka has lost committed records")
    if disk.checkpoint.next_offset and wall_clock() - disk.checkpoint.synced_at > TOMBSTONE_RETENTION_MS // 2:
        # It may have missed deletions that compaction has since forgotten.
        disk.wipe()
