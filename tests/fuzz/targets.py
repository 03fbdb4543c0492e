"""The readers that we wrote, each as a function of bytes that raises only if it has found a fault."""

import io
import tempfile
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

import msgspec
import openpyxl
from msgspec.structs import replace

from cabine.agents.contracts import topics
from cabine.errors import UserError
from cabine.pix.transfers import Context, Return
from cabine.sandbox.system import catalog_from_environment
from cabine.schemas import NotAvro, contract, orders
from cabine.spi import body, envelope, signature, xml
from cabine.spi.body import Part
from cabine.streams import parking
from cabine.streams.seal import BrokenSeal, UnknownKey
from cabine.streams.topic import Record
from cabine.tools import importer
from cabine.tools.order_files import order_file
from tests.harness import ISPB, KEY, START, MemoryKafka, MemoryLane

_runs, _SEALED = count(), MemoryKafka(1, 0, START).lane
_MULTIPART = {"Content-Type": "multipart/mixed; boundary=b"}
_SIGNED = (topics.orders, topics.instructions)


@cache
def _lane(number):
    _lane.cache_clear()
    return MemoryLane()


def _works(give):
    """A record may be parked under any cause but `error`, which is an exception that nobody foresaw."""
    lane = _lane(next(_runs) // 200)
    lane.log.clear()
    give(lane)
    lane.settle()
    errors = [parked.text for parked in lane.parked() if parked.cause == "error"]
    assert not errors, errors


def message(data):
    """Whatever parses is signed as the SPI's, so that it gets past the signature. There is no XSD to stop it."""
    with suppress(xml.BadMessage):
        found = envelope.read(data)
        with suppress(xml.BadMessage):
            signature.examine(found)
        texts = [xml.canonical(each).decode().partition(">")[2].rpartition("</")[0] for each in found.root]
        unsigned = envelope.Unsigned(found.definition, texts[0].partition("<Sgntr")[0], texts[1])
        _works(lambda lane: lane.deliver(lane.spi_signer.sign(unsigned)))


def multipart(data):
    for headers in (
        _MULTIPART,
        _MULTIPART | {"Content-Encoding": "gzip"},
        {"Content-Type": data[:60].decode("latin-1")},
    ):
        with suppress(xml.BadMessage):
            parts = body.unpack(headers, data)
            assert body.unpack(*body.pack(parts, multipart=True)) == parts


@cache
def _folder():
    return tempfile.TemporaryDirectory()


def sheet(data):
    path = Path(_folder().name, "orders.xlsx" if data.startswith(b"PK") else "orders.csv")
    path.write_bytes(data)
    with suppress(UserError):
        for order_id, transfer in order_file.read(path).items():
            orders.encode(orders.Order(ISPB, "core", order_id, START, transfer))
    with suppress(UserError):
        for fact in importer.read(path, [ISPB], START, 10**13):
            topics.general.encode(fact)


def record(data):
    """The first byte picks a topic. The rest is a record's value, and its seal too."""
    topic, value = topics.ALL[data[0] % len(topics.ALL) if data else 0], data[1:]
    forged = Record(0, 0, b"key", value, [("seal", value[:42])])
    try:
        if topic not in _SIGNED:
            _SEALED.open(topic, forged)
    except UnknownKey:
        pass  # Not believed either: the process stops, since its own keys may be out of date.
    except BrokenSeal as error:
        topics.PARKED.encode(parking.describe(topic.name, topic.name, forged, error, 0))
    else:
        assert topic in _SIGNED, "a forged seal was believed"
        signed = replace(forged, headers=orders.sign(value, "core", "1", KEY))
        _works(lambda lane: lane.queues[topic, 0].append(signed))
    with suppress(NotAvro, msgspec.DecodeError, UnicodeError, RecursionError, TypeError):
        topic.decode(value)


def _messages():
    lane, catalog = MemoryLane(), catalog_from_environment()
    found = [lane.receive(lane.incoming()), lane.refuse("M" + "0" * 31), lane.entry(lane.mint("E"), 1, "CRDT", "BOOK")]
    for path in sorted(catalog.rglob("*.xml")) if catalog else ():
        with suppress(xml.BadMessage):
            example = envelope.read(path.read_bytes())
            for element, ispb in zip(example.header_element, ("00038166", ISPB), strict=False):
                next(element.iter("{*}Id")).text = ispb
            found.append(xml.canonical(example.root))
    return [each for each in found if len(each) < 8000]


def _records():
    lane = MemoryLane(partitions=3)
    lane.submit("1", lane.payment(), context=Context("user", send_at=START + 10**6))
    lane.submit("2", Return(1, lane.credited()))
    lane.paid()
    fields = {"end_to_end_id": lane.mint("E"), "amount_cents": 1, "payer_ispb": ISPB, "receiver_ispb": ISPB}
    [bodies] = (field["type"] for field in contract("instructions").schema["fields"] if field["name"] == "body")
    found = [(topic, each.value or b"") for topic, records in lane.log.items() for each in records[:3]]
    for kind in bodies:
        plain = {f["name"]: {"string": "a", "long": 1, "boolean": True}.get(str(f["type"])) for f in kind["fields"]}
        given = {"lane": ISPB, "client_id": "core", "instruction_id": "1", "issued_at": START}
        with suppress(TypeError, ValueError):
            value = contract("instructions").encode(given | {"body": (f"cabine.{kind['name']}", plain | fields)})
            found.append((topics.instructions, value))
    return [bytes([topics.ALL.index(topic)]) + value for topic, value in found]


def _sheets():
    text = [Path("examples", name).read_bytes() for name in ("orders.csv", "import.csv")]
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for line in text[0].decode().splitlines():
        book.active.append(line.split(",", 12))
    book.save(saved)
    return [
        *text,
        saved.getvalue(),
        b'{"order_id": "1", "amount": 1.5, "payer_account": "1", "accepted_at": "2027-01-05T09:00:00Z"}',
    ]


def _bodies():
    headers, content = body.pack([Part(b"<a/>", "one"), Part(b"<b/>")], multipart=True, gzip=False)
    return [content.replace(headers["Content-Type"].rpartition("=")[2].encode(), b"b")]


# Each with what gives its first inputs.
TARGETS = {
    "message": (message, _messages),
    "multipart": (multipart, _bodies),
    "sheet": (sheet, _sheets),
    "record": (record, _records),
}
