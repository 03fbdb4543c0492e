"""Holds every handler that a test runs to what `topology.py` says of its stage."""

from cabine.agents import topology
from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import Command
from cabine.agents.contracts.records import Raised
from cabine.streams.parking import PARKED
from cabine.streams.processor import Processor
from cabine.streams.rows import row_key
from cabine.streams.state import State
from cabine.streams.topic import Retry
from cabine.tables import Tables

_OPEN_TO_ALL = (topics.alerts, topics.audit, topics.views, PARKED)


class WatchedProcessor(Processor):
    _stage = None

    def run(self, topic, partition, items):
        self._stage = next((stage for stage in topology.STAGES if stage.topic is topic), None)
        assert self._stage, f"topology.STAGES has no stage on {topic.name}"
        self._lost_timers = []
        self.emitted_to = set()
        self.states[partition].rows_written = written = []
        super().run(topic, partition, items)
        stage = self._stage
        undeclared = {each.name for each in self.emitted_to - {topic, *stage.emits, *_OPEN_TO_ALL}}
        assert not undeclared, f"topology.py does not say that {topic.name} emits to {undeclared}"
        undeclared = {table for table, _ in written} - {table.name for table in (*stage.tables, Tables.obeyed)}
        assert not undeclared, f"topology.py does not say that {topic.name} writes the tables {undeclared}"
        assert not self._lost_timers, f"a timer's handler neither deleted nor stored the row: {self._lost_timers}"

    def add_timers(self, table, stage, handler, pace):
        def watched(key, as_of):
            before = len(self.state.rows_written)
            handler(key, as_of)
            written = self.state.rows_written[before:]
            if (table, key) not in written and self.state.get(row_key(table, key)):
                self._lost_timers.append((table, key))

        super().add_timers(table, stage, watched, pace)

    def emit(self, topic, key, value, partition=None):
        # A command goes to whichever stage obeys it, a redriven record to whichever had it, and any stage may alert.
        if self._stage and not isinstance(value, Command | Retry | Raised):
            self.emitted_to.add(topic)
        super().emit(topic, key, value, partition)

    def redrive(self, parked, topic, token):
        before = set(self.emitted_to)
        super().redrive(parked, topic, token)
        self.emitted_to = before


class WatchedState(State):
    def put(self, table, key, *arguments):
        self.rows_written.append((table, key))
        super().put(table, key, *arguments)
