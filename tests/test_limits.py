"""Input past each stated limit is refused by name, in a process whose memory is capped."""

import asyncio
import io
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import msgspec
import openpyxl
import pytest
from starlette.requests import Request

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import Stop
from cabine.api.models import ManyOrders
from cabine.api.routing import read_body, validated
from cabine.config import settings
from cabine.pix.time import DAY
from cabine.spi import body, statement, xml
from cabine.streams import seal
from cabine.streams.cluster import MAX_BATCH_BYTES
from cabine.streams.processor import Declined
from cabine.streams.topic import MAX_RECORD_BYTES, Record
from cabine.tools.order_files import order_file, sheets
from tests.harness import MemoryLane

CAPPED = """
import resource, sys, pathlib
from cabine.errors import UserError
from cabine.service.access import Problem
from cabine.streams.lane import Refused
from tests import test_limits
resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
for name in sys.argv[2:]:
    try:
        test_limits.PAST_A_LIMIT[name][0](pathlib.Path(sys.argv[1]))
    except (UserError, Problem, Refused, test_limits.xml.BadMessage) as error:
        print(name, repr(str(error)), sep=": ", flush=True)
"""
HEADER = b"order_id,amount,payer_account\n"


def gibibyte_of_zeros():
    compressor = zlib.compressobj(1, zlib.DEFLATED, 31)
    block = compressor.compress(bytes(1 << 20)) + compressor.flush(zlib.Z_FULL_FLUSH)
    return block + (compressor.compress(bytes(1 << 20)) + compressor.flush(zlib.Z_FULL_FLUSH)) * 1023


def saved(folder, name, content=b"", size=None):
    with (folder / name).open("wb") as file:
        file.write(content)
        file.truncate(size)
    return folder / name


def zipped(content, claimed_size=None):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", content)
        archive.infolist()[0].file_size = claimed_size or len(content)
    return buffer


def far_cells(folder, *places):
    workbook = openpyxl.Workbook()
    for place in places:
        workbook.active[place] = "order_id"
    workbook.save(folder / "far.xlsx")
    return folder / "far.xlsx"


def orders(name, *arguments, **options):
    return lambda folder: order_file.read(saved(folder, name, *(each() for each in arguments), **options))


def lines_of(file):
    return list(statement.lines(file, statement.Columns()))


def endless_request(_):
    async def receive():
        return {"type": "http.request", "body": bytes(65_536), "more_body": True}

    asyncio.run(read_body(Request({"type": "http"}, receive)))


def large_order(_):
    MemoryLane().setup.authenticate(Record(0, 0, b"", bytes(50_000_000), []))


def large_batch(_):
    validated(lambda: msgspec.convert({"returns": [{}] * 1_000_000}, ManyOrders))


LAUGHS = b'<!DOCTYPE a [<!ENTITY e0 "ha">%b]><a>&e30;</a>' % b"".join(
    b'<!ENTITY e%d "&e%d;&e%d;">' % (n + 1, n, n) for n in range(30)
)
MULTIPART = {"Content-Type": "multipart/mixed; boundary=b"}
PAST_A_LIMIT = {
    "a large order": (large_order, "at most 16384 bytes"),
    "a large batch": (large_batch, "length <= 1000"),
    "an endless request": (endless_request, "at most 4194304 bytes"),
    "a large message": (lambda _: xml.parse(b"<a>" + b"<b/>" * xml.MAX_MESSAGE_BYTES + b"</a>"), "is over"),
    "a deep message": (lambda _: xml.parse(b"<a>" * 200_000 + b"</a>" * 200_000), "not well-formed"),
    "entities": (lambda _: xml.parse(LAUGHS), "has a DTD"),
    "gzip": (lambda _: body.unpack({"Content-Encoding": "gzip"}, gibibyte_of_zeros()), "at most"),
    "many parts": (lambda _: body.unpack(MULTIPART, b"\r\n--b\r\n\r\n" * 2_000_000 + b"--b--"), "too many parts"),
    "a large statement": (lambda _: lines_of(zipped(b"id", statement.MAX_BYTES + 1)), "at most"),
    "a statement's long line": (lambda _: lines_of(zipped(b"\n" + b"," * 50_000_000)), "line 2 is longer"),
    "a large file": (orders("large.csv", size=sheets.MAX_FILE_BYTES + 1), "split it"),
    "many rows": (orders("long.csv", lambda: HEADER + b"1,1,1\n" * (sheets.MAX_ROWS + 100)), "more than 1000000 rows"),
    "many columns": (orders("wide.csv", lambda: HEADER + b"," * 30_000_000), "is longer than"),
    "deep JSON": (orders("deep.jsonl", lambda: b'{"a":' * 10_000), "one whole JSON object"),
    "a workbook that expands": (orders("a.xlsx", lambda: zipped(b"a", 1 << 40).getvalue()), "expands to over"),
    "two far cells": (lambda folder: order_file.read(far_cells(folder, "A1", "XFD1048576")), "Cell limit"),
    "one far cell": (lambda folder: order_file.read(far_cells(folder, "XFD1000000")), "no header"),
    "large settings": (lambda folder: settings.load(saved(folder, "large.toml", size=1 << 32)), "is over"),
    "deep settings": (lambda folder: settings.load(saved(folder, "deep.toml", b"a=" + b"[" * 100_000)), "recursion"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    command = [sys.executable, "-c", CAPPED, tmp_path_factory.mktemp("limits"), *PAST_A_LIMIT]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False, cwd=Path(__file__).parent.parent)
    return dict(line.split(": ", 1) for line in result.stdout.splitlines())


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_it_is_refused_within_400_megabytes(refusals, name):
    assert PAST_A_LIMIT[name][1] in refusals[name]


@pytest.mark.parametrize(("version", "least_bytes"), [(1, 100_000), (2, 40_000)])
def test_the_longest_order_ids_cannot_make_a_timer_or_a_pack_too_large_for_kafka(monkeypatch, version, least_bytes):
    monkeypatch.setattr(seal, "FORMAT_VERSION", version)
    lane = MemoryLane()
    for number in range(200):
        lane.submit(f"{number}" + "%" * 15_000, lane.payment())
    lane.settle()
    lane.now += lane.policy.timing.retention_ms
    sizes, finish = [], lane.processor.states[0].finish

    def measured():
        rows = finish()
        sizes.extend(len(key) + len(value or b"") for key, value in rows.items())
        return rows

    lane.processor.states[0].finish = measured
    lane.advance(DAY)
    assert (len(lane.outcomes()), lane.causes()) == (200, [])
    assert least_bytes < max(sizes) < MAX_BATCH_BYTES - 100_000
    assert not [key for key in lane.rows() if key.startswith(b"order:")]


def test_a_refusal_that_is_too_large_to_write_parks_its_command():
    lane = MemoryLane()

    def decline(key, record):
        def instead():
            lane.processor.emit(topics.views, "small", {})
            lane.processor.emit(topics.views, "large", {"": bytes(MAX_RECORD_BYTES)})

        raise Declined(instead)

    lane.processor.handlers[topics.commands] = decline
    lane.command(Stop("a reason"))
    assert lane.causes() == ["too_large"]
    assert b"small" not in [record.key for record in lane.log[topics.views]]
