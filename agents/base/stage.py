"""A stage: one Faust agent on one topic, and the decorators that give it its handlers.

    @topology.limits.on(GiveBack)
    def give_back(task: Task, key: str, record: GiveBack) -> None: ...

A handler is an ordinary function. It reads and writes `task.tables`, and calls `task.emit`. If it raises, all of that
is undone and its record is parked. Otherwise it is committed, in one Kafka transaction with the record's offset.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from cabine.agents.base.setup import Setup
from cabine.agents.base.task import Task
from cabine.agents.contracts.actions import Action, Command
from cabine.agents.contracts.records import Start
from cabine.pix.facts import Inadmissible
from cabine.pix.time import Instant
from cabine.streams.lane import Refused
from cabine.streams.processor import Pace
from cabine.streams.topic import Topic
from cabine.tables.declaration import DeclaredTable

if TYPE_CHECKING:
    from cabine.streams.app import App


# What a command came to, or None if some later record will say.
type Result = dict[str, Any] | None
type Handler[R] = Callable[[Task, str, R], None]
type TimerHandler[R] = Callable[[Task, str, R, Instant], None]
type ActionHandler[A: Action] = Callable[[Task, str, A, Command], Result]


@dataclass
class ActionRoute:
    """How a stage obeys one action. See `Stage.obeys`."""

    handler: ActionHandler[Any]
    key: Callable[[Task, Any, Command], str]
    version: Callable[[Task, str, Any], str | None]


@dataclass(eq=False)
class Stage:
    """`tables` are those that it writes, and `emits` the topics. The tests hold every handler to both."""

    topic: Topic[Any]
    _: KW_ONLY
    keyed_by: str = "whatever its writer chose"
    tables: Sequence[DeclaredTable[Any]] = ()
    emits: Sequence[Topic[Any]] = ()
    # A background stage may fill only this part of a batch, so that no flood of its records slows a payment's commit.
    share: float = 1

    handlers: dict[type, Handler[Any]] = field(default_factory=dict, init=False)
    actions: dict[str, ActionRoute] = field(default_factory=dict, init=False)
    # What `add_to` has left to do, once there is an app.
    _hooks: list[Callable[[App, Task], None]] = field(default_factory=list, init=False)

    def on[R](self, *record_types: type[R]) -> Callable[[Handler[R]], Handler[R]]:
        """Handles each record of these types. That is also what lets the stage's topic carry them."""

        def register(handler: Handler[R]) -> Handler[R]:
            for each in record_types:
                if self.handlers.setdefault(each, handler) is not handler:
                    raise TypeError(f"{self.topic.name} already has a handler for {each.__name__}")
                if self.topic.record_types:
                    self.topic.record_types.add(each)
            return handler

        return register

    def on_due[R](
        self, table: DeclaredTable[R], pace: Callable[[Task], Pace] | None = None
    ) -> Callable[[TimerHandler[R]], TimerHandler[R]]:
        """Handles each row that falls due, as `handler(task, key, row, as_of)`.

        The handler must delete the row, or store it with its next due time. The stage has by then seen all its input
        up to `as_of`. `pace` limits how fast the rows are taken.
        """

        def register(handler: TimerHandler[R]) -> TimerHandler[R]:
            def hook(app: App, task: Task) -> None:
                app.table_named(table.name).on_due(self.topic, partial(handler, task), pace(task) if pace else None)

            self._hooks.append(hook)
            return handler

        return register

    def on_finished[R](self, table: DeclaredTable[R]) -> Callable[[Handler[R]], Handler[R]]:
        """Handles each finished row when it is time to pack it. The handler must end by calling the table's `pack`."""

        def register(handler: Handler[R]) -> Handler[R]:
            def hook(app: App, task: Task) -> None:
                app.table_named(table.name).on_finished = partial(handler, task)

            self._hooks.append(hook)
            return handler

        return register

    def expires(self, table: DeclaredTable[Any]) -> None:
        """Deletes each row that falls due."""
        self._hooks.append(lambda app, _: app.table_named(table.name).expire(self.topic))

    def on_start(self, keys: Callable[[Setup], Iterable[str]]) -> Callable[[Handler[Start]], Handler[Start]]:
        """Handles a `Start` under each of these keys, whenever a worker takes the key's partition."""

        def hook(app: App, task: Task) -> None:
            app.processor.start_records += [(self.topic, key, Start()) for key in keys(task.setup)]

        self._hooks.append(hook)
        return self.on(Start)

    def obeys[A: Action](
        self,
        action_type: type[A],
        key: Callable[[Task, A, Command], str] = lambda task, action, command: command.id,
        version: Callable[[Task, str, A], str | None] = lambda task, key, action: None,
    ) -> Callable[[ActionHandler[A]], ActionHandler[A]]:
        """Obeys an operator's action once, as `handler(task, key, action, command)`, on the partition of its `key`.

        A handler that raises `Refused` or `Inadmissible` is undone, and its operator is told why. That of an action
        which takes two operators also runs when it is proposed, and is then always undone. `version` names the state
        of what such an action changes, which must be the same when it is confirmed.
        """

        def register(handler: ActionHandler[A]) -> ActionHandler[A]:
            self.actions[action_type.name] = ActionRoute(handler, key, version)
            return handler

        return register

    def add_to(self, app: App, task: Task) -> None:
        """Makes this stage an agent of the app."""
        handlers = self.handlers

        def dispatch(key: str, record: object) -> None:
            try:
                handlers[type(record)](task, key, record)
            except Inadmissible as error:
                raise Refused(*error.args) from None

        app.stage(self.topic, dispatch, self.share)
        for hook in self._hooks:
            hook(app, task)
