"""A worker's copies of a generation's partitions: a RocksDB for each, kept current by a standby unless it is owned."""

from collections.abc import Callable, Set
from pathlib import Path
from urllib.parse import quote

from cabine.streams import admin
from cabine.streams.disk import RocksDisk
from cabine.streams.lane import Lane
from cabine.streams.standby import Standby
from cabine.streams.topic import CHANGELOG


class Copies:
    def __init__(
        self,
        lane: Lane,
        data_dir: Path,
        on_failure: Callable[[Exception], object],
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        """Opens none until `keep`. Both callbacks are called from the standby's thread."""
        self._lane = lane
        self._on_failure = on_failure
        self._on_progress = on_progress
        # The folder has the changelog's id, so it is never taken for another topic's.
        [found] = admin.describe(lane.cluster, [lane.name(CHANGELOG)]).values()
        self._folder = data_dir / f"g{lane.generation}-{quote(found.id, safe='')}"
        self._folder.mkdir(exist_ok=True)
        self._tombstones_last_ms = admin.tombstone_retention_ms(lane)
        self.disks: dict[int, RocksDisk] = {}
        self.standby = Standby(lane, {}, on_failure)

    def on_disk(self) -> set[int]:
        return {int(path.name) for path in self._folder.iterdir() if path.name.isdecimal()}

    def keep(self, numbers: Set[int], owned: Set[int] = frozenset()) -> None:
        """Opens these partitions, deletes any other that is open, and follows the changelog of those not `owned`."""
        lane = self._lane
        self.standby.stop()
        for number in self.disks.keys() - numbers:
            self.disks.pop(number).delete()
        for number in numbers - self.disks.keys():
            path = self._folder / str(number)
            self.disks[number] = RocksDisk(path, lane.partitions, lane.format, self._tombstones_last_ms)
        followed = {number: self.disks[number] for number in numbers - owned}
        self.standby = Standby(lane, followed, self._on_failure, self._on_progress)

    def close(self) -> None:
        self.standby.stop()
        for each in self.disks.values():
            each.close()
