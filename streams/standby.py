"""Keeps a worker's copies of the partitions that it does not own up to date, so that it can take them over at once."""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import closing

from confluent_kafka import KafkaException

from cabine.streams.changelog import Restorer
from cabine.streams.disk import RocksDisk
from cabine.streams.lane import Lane

log = logging.getLogger(__name__)

# Reading seldom makes each write to the disk a large one. A takeover restores what came in between.
_REST_S = 0.2


class Standby:
    def __init__(
        self,
        lane: Lane,
        disks: Mapping[int, RocksDisk],
        on_failure: Callable[[Exception], object],
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        """Starts a thread, from which both callbacks are called."""
        self.lane = lane
        self._disks = disks
        self._on_failure = on_failure
        self._on_progress = on_progress
        self.caught_up = threading.Event()
        self._stopping = threading.Event()
        self._writing = threading.Lock()
        if disks:
            threading.Thread(target=self._run, name="standby", daemon=True).start()
        else:
            self.caught_up.set()

    def stop(self) -> None:
        """Stops the thread, and returns once it can no longer touch the disks."""
        self._stopping.set()
        with self._writing:
            pass

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._follow()
            except KafkaException as error:
                log.warning("the standby will try again: %s", error.args[0].str())
                self._stopping.wait(1)
            except Exception as error:
                self._on_failure(error)
                return

    def _follow(self) -> None:
        with closing(Restorer(self.lane, self._disks, unhurried=True)) as restorer:
            while True:
                with self._writing:
                    if self._stopping.is_set():
                        return
                    more = restorer.step(0)
                    self._on_progress()
                if not more:
                    if restorer.reached():
                        self.caught_up.set()
                    self._stopping.wait(_REST_S if self.caught_up.is_set() else 0.01)
