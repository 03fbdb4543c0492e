"""`archive` or `audit` as Parquet, in a folder or an object store, in a form that can be checked for years.

An export is made in steps. Each writes a file, reads it back, and then writes a manifest: the offsets that it covers,
the file's SHA-256, and that of the manifest before, under the lane's seal. So no file can be changed, and no step
dropped from the middle, without `check` saying so. The last manifest is where the next export goes on from.
"""

import hmac
from collections.abc import Callable, Iterator
from contextlib import closing
from hashlib import sha256
from math import inf
from pathlib import Path
from typing import Any

import msgspec
import pyarrow
import pyarrow.parquet
from pyarrow import fs

from cabine.errors import UserError
from cabine.streams import admin, markers, reading
from cabine.streams.lane import Lane
from cabine.streams.processor import AnyTopic
from cabine.streams.seal import BrokenSeal, UnknownKey
from cabine.tools import parquet

Json = dict[str, Any]

BYTES_PER_STEP = 64 * 1024 * 1024


class Manifest(msgspec.Struct):
    topic: str
    topic_id: str
    step: int
    previous_sha256: str | None
    # By partition: the first offset that the step covers, and the one after its last.
    starts: dict[int, int]
    ends: dict[int, int]
    rows: int
    # The records among those offsets that the lane did not write.
    left_out: int
    sha256: str
    key_id: str
    seal: str = ""


class _Store:
    """One topic's files, under a folder or an object store's URI."""

    def __init__(self, destination: str, topic: str) -> None:
        try:
            self._files, root = fs.FileSystem.from_uri(
                destination if "://" in destination else Path(destination).absolute()
            )
        except pyarrow.ArrowException:
            raise UserError("the destination must be a folder, or a URI such as s3://bucket/folder") from None
        self._root = f"{root.rstrip('/')}/{topic}"

    def read(self, name: str) -> bytes | None:
        try:
            with self._files.open_input_stream(f"{self._root}/{name}") as file:
                return bytes(file.read())
        except FileNotFoundError:
            return None

    def write(self, name: str, data: bytes) -> None:
        if isinstance(self._files, fs.LocalFileSystem):
            # It has personal data.
            Path(self._root).mkdir(mode=0o700, parents=True, exist_ok=True)
            parquet.write_whole(Path(self._root, name), lambda path: path.write_bytes(data))
        else:
            with self._files.open_output_stream(f"{self._root}/{name}") as file:
                file.write(data)
        if self.read(name) != data:
            raise UserError(f"{self._root}/{name} does not read back as it was written")

    def last_step(self, folder: str) -> int:
        found = self._files.get_file_info(fs.FileSelector(f"{self._root}/{folder}", allow_not_found=True))
        numbers = (each.base_name.partition(".")[0] for each in found)
        return max(map(int, filter(str.isdecimal, numbers)), default=0)


def _manifest_name(step: int) -> str:
    return f"manifests/{step:08d}.json"


def _data_name(step: int) -> str:
    return f"data/{step:08d}.parquet"


class ArchiveExport:
    def __init__(self, lane: Lane, topic: AnyTopic, destination: str) -> None:
        """The lane must have its root keys."""
        self._lane = lane
        self._topic = topic
        self._name = lane.name(topic)
        self._topic_id = admin.describe(lane.cluster, [self._name])[self._name].id
        self._store = _Store(destination, topic.name)
        positions = {"kafka_partition": pyarrow.int32(), "kafka_offset": pyarrow.int64()}
        self._schema = pyarrow.schema(parquet.columns_of(topic.name) | positions)

    def run(self, on_progress: Callable[[int, int], None]) -> Json:
        """Exports up to the topic's present end. Progress is in offsets, done and in all."""
        step = self._store.last_step("manifests")
        last, last_sha256 = self._manifest(step) if step else (None, None)
        if last and (last.topic, last.topic_id) != (self._name, self._topic_id):
            raise UserError("that is the export of another lane, or of a topic since made anew: choose an empty folder")
        ends = self._lane.ends(self._topic)
        if lost := next(self._losses(last, ends), None):
            raise UserError(f"{lost}: start a new folder")
        covered = {number: low for (_, number), (low, _) in ends.items()} | (last.ends if last else {})
        starts = {place: max(low, covered[place[1]]) for place, (low, _) in ends.items()}
        self._refuse_to_overwrite(step + 1, starts)
        total = sum(high for _, high in ends.values()) - sum(starts.values())
        counts = {"records": 0, "unsealed": 0}
        with closing(self._lane.reader(starts, wait_ms=10)) as reader:
            while not reader.reached(ends):
                read = list(self._read_step(reader, ends))
                reached = {number: offset for (_, number), offset in reader.positions.items()}
                step += 1
                last_sha256 = self._write_step(step, last_sha256, read, starts=covered, ends=reached)
                covered = reached
                counts["unsealed"] += read.count(None)
                counts["records"] += len(read) - read.count(None)
                on_progress(sum(reached.values()) - sum(starts.values()), total)
        return counts | {"steps": step, "last_sha256": last_sha256}

    def check(self, on_progress: Callable[[int, int], None]) -> Json:
        """Reads the whole export back. It is sound if `problems` is empty."""
        steps = self._store.last_step("manifests")
        problems = [] if steps else ["there is no export there"]
        last, last_sha256 = None, None
        if self._store.last_step("data") > steps:
            problems.append(f"{_data_name(steps + 1)} has no manifest: export again, or put the manifests back")
        records = 0
        left_out = 0
        for step in range(1, steps + 1):
            on_progress(step, steps)
            try:
                manifest, its_sha256 = self._manifest(step)
            except UserError as error:
                problems.append(str(error))
                last, last_sha256 = None, None
                continue
            if last and (manifest.previous_sha256 != last_sha256 or manifest.starts | last.ends != manifest.starts):
                problems.append(f"{_manifest_name(step)} does not follow the one before it")
            if sha256(self._store.read(_data_name(step)) or b"").hexdigest() != manifest.sha256:
                problems.append(f"{_data_name(step)} is missing, or has been changed")
            last, last_sha256 = manifest, its_sha256
            records += manifest.rows
            left_out += manifest.left_out
        if last and last.topic_id == self._topic_id:
            problems += self._losses(last, self._lane.ends(self._topic))
        return {
            "records": records,
            "left_out": left_out,
            "steps": steps,
            "last_sha256": last_sha256,
            "problems": problems,
        }

    def _refuse_to_overwrite(self, step: int, starts: dict[reading.Place, int]) -> None:
        """A file with no manifest may be left by a crash. If its manifest was lost instead, it may be the only copy."""
        is_only_copy = self._store.last_step("data") > step
        if data := self._store.read(_data_name(step)):
            table = pyarrow.parquet.read_table(pyarrow.BufferReader(data), columns=["kafka_partition", "kafka_offset"])
            places = zip(*table.to_pydict().values(), strict=True)
            is_only_copy |= any(offset < starts.get((self._name, number), inf) for number, offset in places)
        if is_only_copy:
            raise UserError(f"{_data_name(step)} has lost its manifest: put the manifests back, or start a new folder")

    def _losses(self, last: Manifest | None, ends: dict[reading.Place, tuple[int, int]]) -> Iterator[str]:
        for (_, number), (low, _) in ends.items():
            position = last.ends.get(number, 0) if last else low
            if not markers.nothing_lost(self._lane, self._topic, number, position=position, first_offset=low):
                yield f"Kafka has dropped the offsets {position} to {low - 1} of {self._name}[{number}], never exported"

    def _read_step(self, reader: reading.Reader, ends: dict[reading.Place, tuple[int, int]]) -> Iterator[Json | None]:
        """None is a record without the lane's seal."""
        size = 0
        while not reader.reached(ends):
            for _, message in reader.read(1):
                record = reading.record_of(message)
                try:
                    fields = self._lane.open(self._topic, record)
                except BrokenSeal:
                    yield None
                    continue
                yield fields | {"kafka_partition": record.partition, "kafka_offset": record.offset}
                size += len(record.value or b"")
                if size >= BYTES_PER_STEP:
                    return

    def _write_step(
        self,
        step: int,
        previous_sha256: str | None,
        read: list[Json | None],
        *,
        starts: dict[int, int],
        ends: dict[int, int],
    ) -> str:
        """Returns its manifest's SHA-256."""
        rows = list(filter(None, read))
        file = pyarrow.BufferOutputStream()
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, self._schema), file, compression="zstd")
        data = file.getvalue().to_pybytes()
        if self._store.read(_manifest_name(step)) is not None:
            raise UserError("another export is writing there")
        self._store.write(_data_name(step), data)
        manifest = Manifest(
            topic=self._name,
            topic_id=self._topic_id,
            step=step,
            previous_sha256=previous_sha256,
            starts=starts,
            ends=ends,
            rows=len(rows),
            left_out=len(read) - len(rows),
            sha256=sha256(data).hexdigest(),
            key_id=self._lane.seals.active,
        )
        manifest.seal = self._seal_of(manifest)
        text = msgspec.json.encode(manifest)
        self._store.write(_manifest_name(step), text)
        return sha256(text).hexdigest()

    def _manifest(self, step: int) -> tuple[Manifest, str]:
        """A step's manifest, and its SHA-256. Raises unless the lane sealed it, for that step of this topic."""
        name = _manifest_name(step)
        text = self._store.read(name) or b""
        try:
            manifest = msgspec.json.decode(text, type=Manifest)
            is_sealed = hmac.compare_digest(manifest.seal.encode(), self._seal_of(manifest).encode())
        except msgspec.DecodeError:
            raise UserError(f"{name} is missing, or is no manifest") from None
        except UnknownKey:
            raise UserError(f"{name} needs the seal key `{manifest.key_id}`: put it in `seal.retired`") from None
        if not is_sealed or (manifest.topic, manifest.step) != (self._name, step):
            raise UserError(f"{name} has been changed, or is another lane's")
        return manifest, sha256(text).hexdigest()

    def _seal_of(self, manifest: Manifest) -> str:
        unsealed = msgspec.json.encode(msgspec.structs.replace(manifest, seal=""))
        return self._lane.seals.derive("export's manifest", unsealed, manifest.key_id).hex()
