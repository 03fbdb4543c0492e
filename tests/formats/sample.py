"""`python -m tests.formats.sample` records today's format, under its number. A released sample never changes.

It holds a lane in mid-flight, as Kafka's records and a RocksDB; and values of every stored type, with each field set.
"""

import tarfile
import tempfile
from contextlib import closing
from itertools import count
from pathlib import Path

import msgspec
from msgspec import inspect, msgpack

from cabine.agents.contracts import topics
from cabine.pix.controls import Controls, Regulatory, Rule
from cabine.pix.time import MINUTE
from cabine.pix.transfers import Return
from cabine.streams import changelog
from cabine.streams.disk import RocksDisk, is_local
from cabine.streams.seal import FORMAT_VERSION
from tests.harness import MemoryLane

HERE = Path(__file__).parent
RULE = Rule(name="large", maximum_cents=10_000_00, daily_cents=15_000_00, approvals=1)
ACCOUNT = {"payer_document": "00000000191", "payer_account": "1"}


def new_lane(start):
    return MemoryLane(2, start=start, controls=Controls(rules=[RULE], regulatory=Regulatory(enabled=False)))


def stored_types():
    """By topic or table."""
    types = {f"table {table.name}": table.row_type for table in vars(MemoryLane().tables).values()}
    for topic in topics.ALL:
        decoder = getattr(topic.decode, "__self__", None)
        if topic.record_types:
            types[f"topic {topic.name}"] = topic.record_types.union
        elif isinstance(decoder, msgpack.Decoder):
            types[f"topic {topic.name}"] = decoder.type
    return types


def by_name(value):
    """With each field under its name, so that a field which has moved or gone shows."""
    if isinstance(value, msgspec.Struct):
        return {"": type(value).__name__} | {
            name: by_name(each) for name, each in msgspec.structs.asdict(value).items()
        }
    if hasattr(value, "_asdict"):
        return by_name(value._asdict())
    if isinstance(value, dict):
        return {str(name): by_name(each) for name, each in value.items()}
    return [by_name(each) for each in value] if isinstance(value, list | tuple) else value


def _values(kind, numbers):
    """Enough values to take each branch of each union, and each member of each enumeration."""
    match kind:
        case inspect.StructType() | inspect.NamedTupleType():
            choices = {field.name: _values(field.type, numbers) for field in kind.fields}
            rounds = range(max(map(len, choices.values()), default=1))
            return [kind.cls(**{name: each[n % len(each)] for name, each in choices.items()}) for n in rounds]
        case inspect.UnionType():
            return [value for each in kind.types for value in _values(each, numbers)]
        case inspect.ListType() | inspect.CollectionType():
            return [_values(kind.item_type, numbers)]
        case inspect.TupleType():
            return [tuple(_values(each, numbers)[0] for each in kind.item_types)]
        case inspect.DictType():
            return [{_values(kind.key_type, numbers)[0]: _values(kind.value_type, numbers)[0]}]
        case inspect.EnumType():
            return list(kind.cls)
        case inspect.LiteralType():
            return list(kind.values)
        case inspect.BoolType():
            return [True, False][:: 1 if next(numbers) % 2 else -1]
        case inspect.NoneType():
            return [None]
    plain = {inspect.IntType: int, inspect.FloatType: float, inspect.BytesType: lambda n: b"%d" % n}
    return [plain.get(type(kind), str)(next(numbers))]


def _lane():
    lane = new_lane(MemoryLane().now)
    names = {
        "settled": lane.paid("settled", amount_cents=6000_00, **ACCOUNT),
        "credit": lane.credited(amount_cents=500),
    }
    lane.status(lane.order("return", Return(200, names["credit"])), "ACSC", payment=names["credit"])
    # Those three are now in packs.
    lane.advance(2 * MINUTE)
    names["sent"] = lane.order("sent", lane.payment(amount_cents=7000_00, **ACCOUNT))
    names["stuck"] = lane.order("stuck")
    names["held"] = lane.order("held", lane.payment(amount_cents=12_000_00))
    lane.order("invalid", lane.payment(amount_cents=0))
    lane.put_on_orders(b"garbage", [])
    lane.settle()
    lane.submit("unread", lane.payment(amount_cents=1))
    return lane, names


def record(folder):
    lane, names = _lane()
    numbers = count(1)
    types = {
        name: [(msgpack.encode(value), by_name(value)) for value in _values(inspect.type_info(kind), numbers)]
        for name, kind in stored_types().items()
    }
    records = {topic.name: found for topic, found in lane.log.items()}
    tables = [{key: row for key, row in disk.items() if not is_local(key)} for disk in lane.disks]
    logged = [changelog.outputs(lane.lane, number, rows, 0) for number, rows in enumerate(tables)]
    sample = {"at": lane.now, "names": names, "records": records, "changelog": logged, "types": types}
    with tempfile.TemporaryDirectory() as name:
        Path(name, "kafka.msgpack").write_bytes(msgpack.encode(sample))
        for number, rows in enumerate(tables):
            with closing(RocksDisk(Path(name, str(number)))) as disk:
                disk.write(dict(rows), len(rows), len(rows))
            Path(name, str(number), "LOG").unlink()
        with tarfile.open(folder / f"{FORMAT_VERSION}.tar.xz", "x:xz") as archive:
            archive.add(
                name, ".", filter=lambda each: each.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)
            )


if __name__ == "__main__":
    record(HERE)
