"""Brings a partition's disk up to date from the lane's changelog, believing only what the lane itself wrote."""

from collections.abc import Mapping
from contextlib import closing

from cabine.streams import reading
from cabine.streams.admin import COMPACTION_LAG_MS
from cabine.streams.clock import wall_clock
from cabine.streams.disk import Checkpoint, RocksDisk, is_local
from cabine.streams.errors import Misconfigured
from cabine.streams.lane import Lane
from cabine.streams.rows import Rows
from cabine.streams.seal import BrokenSeal
from cabine.streams.topic import CHANGELOG, Output, Record

_ROWS_PER_WRITE = 5000
_BYTES_PER_WRITE = 2 * 1024 * 1024


def outputs(lane: Lane, partition: int, rows: Rows, after: int) -> list[Output]:
    """The rows as records, numbered from the sequence number `after`."""
    name = lane.name(CHANGELOG)
    seal = lane.seals.seal
    return [
        Output(name, value, key, partition, seal(name, partition, key, value, sequence))
        for sequence, (key, value) in enumerate(rows.items(), after + 1)
    ]


class Restorer:
    """Reads the changelog into disks. It touches them only inside `step` and `finish`.

    A record is foreign if its seal is broken or its sequence number does not rise: someone else wrote or replayed it.
    It is never stored, and the partition's owner mends it by writing the true row again.
    """

    def __init__(self, lane: Lane, disks: Mapping[int, RocksDisk], unhurried: bool = False) -> None:
        self._lane = lane
        self._disks = disks
        self._name = lane.name(CHANGELOG)
        self._unhurried = unhurried
        # Up to the high watermark, not the last stable offset: the last owner's commit marker may be on its way.
        self._ends = reading.watermarks(lane.cluster, [(self._name, partition) for partition in disks])
        self._reader: reading.Reader | None = None
        self._sequences: dict[int, int] = {}
        # The keys that someone else has written, each with when.
        self._foreign: dict[int, dict[bytes, int]] = {partition: {} for partition in disks}
        # The checkpoint never passes a foreign record that is not yet mended, so a restart finds it again.
        self._before_foreign: dict[int, tuple[int, int]] = {}

    def reached(self) -> bool:
        """Whether the disks hold all that the changelog did when this began."""
        return self._reader is not None and self._reader.reached(self._ends)

    def step(self, timeout_s: float) -> bool:
        """Stores what has come, and says whether more may be waiting."""
        reader = self._reader = self._reader or self._begin()
        sequences = self._sequences
        foreign = self._foreign
        rows: dict[int, Rows] = {partition: {} for partition in self._disks}
        key_ids: dict[int, set[str]] = {partition: set() for partition in self._disks}
        count = 0
        size = 0
        for _, message in reader.read(timeout_s, _ROWS_PER_WRITE):
            count += 1
            record = reading.record_of(message)
            partition = record.partition
            sequence, key_id = _authenticate(self._lane, self._name, record)
            if sequence > sequences[partition]:
                key_ids[partition].add(key_id)
                sequences[partition] = sequence
                rows[partition][record.key] = record.value
                if foreign[partition]:
                    foreign[partition].pop(record.key, None)
            elif not is_local(record.key):
                foreign[partition].setdefault(record.key, message.timestamp()[1])
                self._before_foreign.setdefault(partition, (record.offset, sequences[partition]))
            size += len(record.value or b"")
            if size >= _BYTES_PER_WRITE:
                break
        for partition, written in rows.items():
            if not foreign[partition]:
                self._before_foreign.pop(partition, None)
            if written:
                next_offset, sequence = self._before_foreign.get(partition) or self._progress(partition)
                self._disks[partition].write(written, next_offset, sequence, key_ids[partition])
        return count == _ROWS_PER_WRITE or size >= _BYTES_PER_WRITE

    def finish(self) -> dict[int, set[bytes]]:
        """Restores the rest, for a new owner. Returns the keys of foreign records, whose rows it must write again."""
        self.step(0)
        while not self.reached():
            self.step(1)
        for partition, disk in self._disks.items():
            if any(wall_clock() - at > COMPACTION_LAG_MS for at in self._foreign[partition].values()):
                raise Misconfigured(
                    f"{self._name}[{partition}] holds old records that do not bear this lane's seal. If a seal key's "
                    "secret has been changed, put it back. If not, someone else wrote them, and compaction may have "
                    "dropped the rows that they replace: see `changelog_tampered` in the runbook"
                )
            # In memory only. The owner's next commit stores it, together with the rows that it mends.
            disk.checkpoint.next_offset, disk.checkpoint.sequence = self._progress(partition)
        return {partition: set(keys) for partition, keys in self._foreign.items() if keys}

    def close(self) -> None:
        if self._reader:
            self._reader.close()

    def _begin(self) -> reading.Reader:
        for partition, disk in self._disks.items():
            disk.read_checkpoint()
            _check_restorable(f"{self._name}[{partition}]", disk, *self._ends[self._name, partition])
            # A warm disk would hide the loss of a key, until the day that it had to be rebuilt.
            for key_id in disk.checkpoint.key_ids:
                self._lane.seals.require(key_id, self._name)
            self._sequences[partition] = disk.checkpoint.sequence
        starts = {(self._name, partition): disk.checkpoint.next_offset for partition, disk in self._disks.items()}
        return self._lane.reader(starts, wait_ms=100 if self._unhurried else 10, gather=self._unhurried)

    def _progress(self, partition: int) -> tuple[int, int]:
        """The next offset to read, and the last sequence number."""
        assert self._reader is not None
        return self._reader.positions[self._name, partition], self._sequences[partition]


def foreign_keys(lane: Lane, partition: int, checkpoint: Checkpoint, end: int) -> set[bytes]:
    """The keys of the records between a checkpoint and `end` that the lane did not write there."""
    place = lane.name(CHANGELOG), partition
    sequence = checkpoint.sequence
    keys = set()
    with closing(lane.reader({place: checkpoint.next_offset}, wait_ms=10)) as reader:
        while not reader.reached({place: (0, end)}):
            for _, message in reader.read(1):
                record = reading.record_of(message)
                if (found := sequence_of(lane, record)) <= sequence:
                    keys.add(record.key)
                sequence = max(sequence, found)
    return keys


def sequence_of(lane: Lane, record: Record) -> int:
    """A changelog record's sequence number, or 0 if its seal is broken. Raises `UnknownKey`."""
    return _authenticate(lane, lane.name(CHANGELOG), record)[0]


def _authenticate(lane: Lane, name: str, record: Record) -> tuple[int, str]:
    """The sequence number, and the id of the key that sealed it."""
    try:
        sequence, signer = lane.seals.check(name, record)
    except BrokenSeal:
        return 0, ""
    return sequence, signer.key_id


def _check_restorable(name: str, disk: RocksDisk, low: int, high: int) -> None:
    """Raises if the changelog has lost records, and wipes a disk that is too old to be brought up to date."""
    if low > 0:
        # Compaction leaves the first offset at 0.
        raise Misconfigured(f"the start of {name} has been deleted, so its tables cannot be restored whole")
    if disk.checkpoint.next_offset > high:
        raise Misconfigured(f"this worker's disk holds more than {name} does: Kafka has lost committed records")
    if disk.checkpoint.next_offset and wall_clock() - disk.checkpoint.synced_at > disk.tombstones_last_ms // 2:
        # It may have missed deletions that compaction has since forgotten.
        disk.wipe()
