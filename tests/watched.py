"""Holds every handler that a test runs to what `topology.py` says of its stage."""

from cabine.agents import topology
from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import Command
from cabine.streams.parking import PARKED
from cabine.streams.processor import Processor
from cabine.streams.state import State
from cabine.streams.topic import Retry
from cabine.tables import Tables

_OPEN_TO_ALL = (topics.alerts, topics.audit, topics.views, PARKED)


class WatchedProcessor(Processor):
    _stage = None

    def run(self, topic, partition, items):
        [self._stage] = [stage for stage in topology.STAGES if stage.topic is topic]
        self.emitted_to = set()
        self.states[partition].tables_written = written = set()
        super().run(topic, partition, items)
        stage = self._stage
        undeclared = {each.name for each in self.emitted_to - {topic, *stage.emits, *_OPEN_TO_ALL}}
        assert not undeclared, f"topology.py does not say that {topic.name} emits to {undeclared}"
        undeclared = written - {table.name for table in (*stage.tables, Tables.obeyed)}
        assert not undeclared, f"topology.py does not say that {topic.name} writes the tables {undeclared}"

    def emit(self, topic, key, value):
        # A command goes to whichever stage obeys it, and a redriven record to whichever had it.
        if self._stage and not isinstance(value, Command | Retry):
            self.emitted_to.add(topic)
        super().emit(topic, key, value)

    def redrive(self, parked, topic, token):
        before = set(self.emitted_to)
        super().redrive(parked, topic, token)
        self.emitted_to = before


class WatchedState(State):
    def put(self, table, *arguments):
        self.tables_written.add(table)
        super().put(table, *arguments)
