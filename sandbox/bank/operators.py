"""Plays the operators against a running sandbox: it gives commands as the API would, and reads the lane's views."""

from contextlib import AbstractContextManager
from typing import Any

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import ROLES, Action, Command, Confirm
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams import commit, reading
from cabine.streams.clock import wall_clock


class Operators(AbstractContextManager["Operators"]):
    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self._lane = traffic.lane
        self._reader = self._lane.reader({(self._lane.name(topics.views), 0): None})
        self._views: dict[str, Json | None] = {}
        ends = self._lane.ends(topics.views)

        def has_read_them() -> bool:
            self._latest()
            return self._reader.reached(ends)

        traffic.wait(has_read_them, "to read the lane's views")

    def __exit__(self, *exception: object) -> None:
        self._reader.close()

    def _latest(self) -> dict[str, Json | None]:
        for _, message in self._reader.read(0):
            record = reading.record_of(message)
            self._views[record.key.decode()] = self._lane.open(topics.views, record) if record.value else None
        return self._views

    def views(self, kind: str) -> dict[str, Json]:
        """The lane's views of one kind, by name."""
        prefix = f"{kind}/"
        latest = self._latest().items()
        return {key.removeprefix(prefix): view for key, view in latest if key.startswith(prefix) and view}

    def give(self, action: Action, actor: str = "operator", **attached: Any) -> str:
        """Sends a command without waiting, and returns its id."""
        command = Command.of(action, actor, list(ROLES), wall_clock(), **attached)
        commit.produce(self._traffic.client.producer, self._lane.output(topics.commands, command.id, command))
        return command.id

    def result(self, command_id: str) -> Json:
        self._traffic.wait(lambda: f"command/{command_id}" in self._latest(), "the lane to answer a command")
        return self._views.get(f"command/{command_id}") or {"state": None}

    def do(self, action: Action, actor: str = "operator", **attached: Any) -> Json:
        """Sends a command and returns its result, after a second operator's confirmation if it takes one."""
        result = self.result(self.give(action, actor, **attached))
        if result["state"] == "proposed":
            return self.do(Confirm(result["proposal_id"]), actor="second-operator")
        return result

    def holds(self, count: int) -> dict[str, str]:
        """Waits until so many orders are held. Returns the key of each one's hold, by operation id."""
        self._traffic.wait(lambda: len(self.views("hold")) >= count, f"{count} orders to be held")
        return {name: view["key"] for name, view in self.views("hold").items()}
