"""Brings a partition's disk up to date from the lane's changelog, believing only what the lane itself wrote."""

from collections.abc import Callable, Mapping
from contextlib import closing

from streams import reading
from streams.admin import COMPACTION_LAG_MS, TOMBSTONE_RETENTION_MS, Misconfigured
from streams.disk import Checkpoint, RocksDisk
from streams.lane import Lane
from streams.processor import wall_clock
from streams.seal import BrokenSeal
from streams.state import Rows
from streams.topic import CHANGELOG, Output, Record


def outputs(lane: Lane, partition: int, rows: Rows, after: int) -> list[Output]:
    """The rows as records, numbered from the sequence number `after`."""
    name, seal = lane.name(CHANGELOG), lane.seals.seal
    numbered = enumerate(rows.items(), after + 1)
    return [Output(name, value, key, partition, seal(name, partition, key, value, n)) for n, (key, value) in numbered]


def restore(
    lane: Lane, disks: Mapping[int, RocksDisk], on_progress: Callable[[], None] = lambda: None, owning: bool = True
) -> dict[int, set[bytes]]:
    """Returns the keys under which someone else has written, by partition. The owner must write those rows again."""
    name, group = lane.name(CHANGELOG), lane.group("reader")
    # Up to the high watermark, not the last stable offset: the last owner's commit marker may be on its way.
    ends = reading.watermarks(lane.cluster, [(name, partition) for partition in disks])
    for partition, disk in disks.items():
        _check(f"{name}[{partition}]", disk, *ends[name, partition])

    starts = {(name, partition): disk.checkpoint.next_offset for partition, disk in disks.items()}
    sequences = {partition: disk.checkpoint.sequence for partition, disk in disks.items()}
    foreign: dict[int, dict[bytes, int]] = {partition: {} for partition in disks}
    # The checkpoint never passes a foreign record that is not yet mended, so a restart finds it again.
    held: dict[int, tuple[int, int]] = {}
    with closing(reading.Reader(lane.cluster, group, starts, wait_ms=10)) as reader:
        while not reader.reached(ends):
            rows: dict[int, Rows] = {}
            for _, message in reader.read(1):
                record = reading.record_of(message)
                partition = record.partition
                sequence = sequence_of(lane, record)
                if sequence > sequences[partition]:
                    sequences[partition] = sequence
                    rows.setdefault(partition, {})[record.key] = record.value
                    foreign[partition].pop(record.key, None)
                else:
                    foreign[partition].setdefault(record.key, message.timestamp()[1])
                    held.setdefault(partition, (record.offset, sequences[partition]))
            for partition, written in rows.items():
                if not foreign[partition]:
                    held.pop(partition, None)
                place = held.get(partition) or (reader.positions[name, partition], sequences[partition])
                disks[partition].write(written, *place)
            on_progress()

    for partition, disk in disks.items():
        if any(wall_clock() - written_at > COMPACTION_LAG_MS for written_at in foreign[partition].values()):
            raise Misconfigured(
                f"{name}[{partition}] holds old records that do not bear this lane's seal. If a seal key was removed "
                "from the settings, put it back. If not, someone else wrote them, and compaction may have dropped the "
                "rows that they replace: see `changelog_tampered` in the runbook"
            )
        # In memory only. The owner's next commit stores it, together with the rows that it mends.
        if owning:
            disk.checkpoint.next_offset, disk.checkpoint.sequence = (
                reader.positions[name, partition],
                sequences[partition],
            )
    return {partition: set(keys) for partition, keys in foreign.items() if keys}


def foreign_keys(lane: Lane, partition: int, checkpoint: Checkpoint, end: int) -> set[bytes]:
    """The keys of the records between a checkpoint and `end` that the lane did not write there."""
    place, sequence, keys = (lane.name(CHANGELOG), partition), checkpoint.sequence, set()
    with closing(reading.Reader(lane.cluster, lane.group("reader"), {place: checkpoint.next_offset}, 10)) as reader:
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
