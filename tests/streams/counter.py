"""A one-stage application for the runtime's own tests. It adds numbers up by key, and can set timers."""

from msgspec import Struct

from cabine.streams.app import App
from cabine.streams.lane import Refused
from cabine.streams.layout import LAYOUT, STANDBY_REPORTS
from cabine.streams.parking import PARKED
from cabine.streams.topic import CHANGELOG, Kind, Topic, stage_input


class Add(Struct, array_like=True, tag=True):
    amount: int
    due_at: int | None = None
    # After its write and its emit, the handler raises, or emits this many bytes.
    then: str | int | None = None
    # Whether its total then only waits to expire, at `due_at`.
    is_final: bool = False


class Total(Struct, array_like=True):
    amount: int
    due_at: int | None = None
    is_final: bool = False


ADDS = stage_input("adds", 60_000_000, Add)
TOTALS = Topic("totals", Kind.OUTPUT, 60_000_000)
# Written from outside: each record adds one to its key.
ONES = Topic("ones", Kind.OUTSIDE, 60_000_000)
TOPICS = (ADDS, ONES, TOTALS, PARKED, CHANGELOG, LAYOUT, STANDBY_REPORTS)


def build(processor, **options):
    app = App(processor, **options)
    totals = app.table("total", Total, lambda row: row.due_at, is_finished=lambda row: row.is_final)

    def add(key, record):
        total = totals.get(key, Total(0)).amount + record.amount
        totals[key] = Total(total, record.due_at, record.is_final)
        processor.emit(TOTALS, key, total)
        if record.then == "refuse":
            raise Refused("unwanted", "as asked")
        if record.then == "fail":
            raise ValueError("a customer's name")
        if record.then:
            processor.emit(TOTALS, key, bytes(record.then))

    def ring(key, row, as_of):
        del totals[key]
        processor.emit(TOTALS, key, "due")

    app.stage(ADDS, add)
    app.stage(ONES, lambda _, record: processor.emit(ADDS, record.key.decode(), Add(1)))
    totals.on_due(ADDS, ring)
    return app
