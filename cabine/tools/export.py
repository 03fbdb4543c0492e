"""`events` as Parquet by accounting date, with totals of what settled. It goes on where it last stopped."""

import csv
import fcntl
import json
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from cabine.agents.contracts import topics
from cabine.errors import UserError
from cabine.schemas import NotAvro, UnknownSchema
from cabine.streams import admin, markers, reading
from cabine.streams.lane import Lane
from cabine.streams.seal import BrokenSeal
from cabine.tools import parquet

Json = dict[str, Any]

ROWS_PER_STEP = 100_000
# What has not settled has no accounting date. This is the folder name that Parquet's readers take for null.
_NO_DATE = "__HIVE_DEFAULT_PARTITION__"

_TOTALLED_COLUMNS = ["event", "previous_status", "status", "direction", "kind", "amount_cents"]


def _schema() -> pyarrow.Schema:
    """The columns of `events`, but for the accounting date, which is in the folder's name."""
    columns = parquet.columns_of(topics.events.name)
    del columns["accounting_date"]
    return pyarrow.schema(columns)


def _day(days: int | None) -> str:
    return _NO_DATE if days is None else str(date(1970, 1, 1) + timedelta(days))


def _add_if_settlement(totals: Json, day: str, event: Json) -> bool:
    """What the previous cabine settled was never on `settled`, and does not count."""
    if not event["status"] == "settled" != event["previous_status"] or event["event"] == "imported_settled":
        return False
    key = f"{day.replace(_NO_DATE, '')} {event['direction']} {event['kind']}"
    operations, amount_cents = totals.get(key, (0, 0))
    totals[key] = [operations + 1, amount_cents + event["amount_cents"]]
    return True


def _label(place: reading.Place) -> str:
    return "{} {}".format(*place)


def _labelled(positions: dict[reading.Place, int]) -> dict[str, int]:
    return {_label(place): offset for place, offset in positions.items()}


class Export:
    """An export to one folder, made in steps.

    A step writes its files, and then the checkpoint. Files of a step that no checkpoint records are deleted.
    """

    def __init__(self, lane: Lane, folder: Path, *, verify: bool = False) -> None:
        """It needs only the right to read `events`. To `verify` their seals, the lane must have its keys."""
        self._lane = lane
        self._verify = verify
        self._folder = folder
        self._checkpoint = folder / "checkpoint.json"

    def run(self, on_progress: Callable[[int, int], None]) -> Json:
        """Exports up to the topics' present ends, and returns its counts. Progress is in offsets, done and in all."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / ".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"another export is writing to {self._folder}") from None
            return self._export(on_progress)

    def _export(self, on_progress: Callable[[int, int], None]) -> Json:
        state = self._resume()
        ends = self._lane.ends(topics.events)
        starts = {place: self._start(place, state["positions"], low) for place, (low, _) in ends.items()}
        state["positions"] = _labelled(starts)
        self._save(state)
        offsets_before = sum(starts.values())
        offsets_to_read = sum(high for _, high in ends.values()) - offsets_before
        counts = {"events": 0, "settled": 0, "unsealed": 0}
        with closing(self._lane.reader(starts, wait_ms=10)) as reader:
            while not reader.reached(ends):
                days: dict[str, list[Json]] = defaultdict(list)
                while not reader.reached(ends) and sum(map(len, days.values())) < ROWS_PER_STEP:
                    self._read(reader, days, state["totals"], counts)
                    on_progress(sum(reader.positions.values()) - offsets_before, offsets_to_read)
                for day, rows in days.items():
                    self._write_events(day, state["step"], rows)
                state["step"] += 1
                state["positions"] = _labelled(reader.positions)
                self._save(state)
        return counts

    def _resume(self) -> Json:
        """The checkpoint, or a new one. Deletes the files of a step that was cut short."""
        topic_ids = [each.id for each in admin.describe(self._lane.cluster, [self._lane.name(topics.events)]).values()]
        has_checkpoint = self._checkpoint.exists()
        state: Json = {"topics": topic_ids, "step": 0, "positions": {}, "totals": {}}
        if has_checkpoint:
            state = json.loads(self._checkpoint.read_bytes())
        if not set(state["topics"]) >= set(topic_ids):
            raise UserError(f"{self._folder} holds the export of another lane, or of topics since made anew")
        files = self._folder.glob("events/*/step-*.parquet")
        stale = [path for path in files if int(path.stem.removeprefix("step-")) >= state["step"]]
        if stale and not has_checkpoint:
            raise UserError(f"{self._folder} has an export but no checkpoint.json: choose an empty folder")
        for path in stale:
            path.unlink()
        if state["topics"] != topic_ids:
            # These totals are from `settled`, which had not been read up to the same moment.
            state |= {"topics": topic_ids, "totals": self._totals_so_far()}
        return state

    def _totals_so_far(self) -> Json:
        totals: Json = {}
        for path in self._folder.glob("events/*/step-*.parquet"):
            for event in pyarrow.parquet.ParquetFile(path).read(_TOTALLED_COLUMNS).to_pylist():
                _add_if_settlement(totals, path.parent.name.partition("=")[2], event)
        return totals

    def _write_events(self, day: str, step: int, rows: list[Json]) -> None:
        table = pyarrow.Table.from_pylist(rows, _schema())
        path = self._folder / "events" / f"accounting_date={day}" / f"step-{step:08d}.parquet"
        parquet.write_whole(path, lambda to: pyarrow.parquet.write_table(table, to, compression="zstd"))

    def _start(self, place: reading.Place, positions: dict[str, int], first_offset: int) -> int:
        """The offset to go on from, unless Kafka has deleted records that were not exported."""
        _, partition = place
        stored = positions.get(_label(place), first_offset)
        if not markers.nothing_lost(self._lane, topics.events, partition, position=stored, first_offset=first_offset):
            raise UserError("Kafka has dropped records that were not yet exported: start a new folder")
        return max(stored, first_offset)

    def _read(self, reader: reading.Reader, days: dict[str, list[Json]], totals: Json, counts: dict[str, int]) -> None:
        for _, message in reader.read(1, min(ROWS_PER_STEP, 5000)):
            record = reading.record_of(message)
            try:
                event = (
                    self._lane.open(topics.events, record)
                    if self._verify
                    else topics.events.decode(record.value or b"")
                )
            except UnknownSchema as error:
                raise UserError(f"cannot read `events`: {error}") from None
            except BrokenSeal, NotAvro:
                counts["unsealed"] += 1
                continue
            day = _day(event["accounting_date"])
            days[day].append(event)
            counts["events"] += 1
            counts["settled"] += _add_if_settlement(totals, day, event)

    def _save(self, state: Json) -> None:
        def write_totals(path: Path) -> None:
            with path.open("w", newline="") as file:
                writer = csv.writer(file)
                writer.writerow(["accounting_date", "direction", "kind", "operations", "amount_cents"])
                writer.writerows([*key.split(" "), *sums] for key, sums in sorted(state["totals"].items()))

        parquet.write_whole(self._checkpoint, lambda path: path.write_text(json.dumps(state)))
        parquet.write_whole(self._folder / "totals.csv", write_totals)
