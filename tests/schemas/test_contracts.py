import io
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import avro.schema
import fastavro
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from hypothesis import given
from hypothesis import strategies as st

from cabine.agents.contracts import topics
from cabine.pix.transfers import Context, Payment, Return
from cabine.sandbox.drills import procedures
from cabine.sandbox.servers.children import HOST
from cabine.sandbox.system import Options, Sandbox
from cabine.sandbox.traffic import Traffic
from cabine.schemas import NAMES, NotAvro, contract, orders
from tests.harness import MemoryLane


def compatible(first, second):
    one, other = (avro.schema.parse(json.dumps(each)) for each in (first, second))
    results = (ReaderWriterCompatibilityChecker().get_compatibility(*pair) for pair in ((one, other), (other, one)))
    return all(result.compatibility is SchemaCompatibilityType.compatible for result in results)


@pytest.mark.parametrize("name", NAMES)
def test_a_schema_breaks_no_reader_or_writer_of_any_release(name):
    ours = contract(name)
    assert ours.schema in ours.released, f"copy {name}.avsc into schemas/released, under the next number"
    assert all(compatible(ours.schema, released) for released in ours.released)


def test_that_check_sees_a_breaking_change():
    schema = contract("settled").schema
    fields = schema["fields"]
    assert compatible(
        schema, schema | {"fields": [*fields, {"name": "new", "type": ["null", "string"], "default": None}]}
    )
    for broken in (
        fields[1:],
        [*fields, {"name": "new", "type": "string"}],
        [fields[0] | {"type": "long"}, *fields[1:]],
    ):
        assert not compatible(schema, schema | {"fields": broken})


def test_events_and_alerts_hold_no_personal_data_even_when_it_is_in_the_wrong_field():
    lane = MemoryLane()
    secrets = {
        "payer_name": "Secreta Pessoa",
        "payer_document": "12345678909",
        "payer_account": "SECRETA1",
        "receiver_document": "12ABC34501DE35",
        "receiver_account": "SECRETA2",
        "description": "Secreta descrição",
    }
    lane.paid(initiation_form="DICT", pix_key="secreta@example.com", **secrets)
    lane.order("r", Return(1, lane.credited(**secrets), description="Secreta", return_reason_text="Secreta"))
    for name, default in zip(Payment.__struct_fields__[1:], Payment.__struct_defaults__, strict=True):
        if not isinstance(default, int) and not name.endswith("_cents"):
            lane.order(name, lane.payment(**secrets | {name: "Secreta Pessoa 12345678909"}))
    lane.order("bad return", Return(1, "Secreta", priority="Secreta"))
    lane.order("forged", lane.payment(**secrets), key_id="none")
    assert len(lane.read("rejected")) > 15
    for record in (*lane.log[topics.events], *lane.log[topics.alerts]):
        assert not re.search(rb"(?i)secreta|12345678909|12ABC34501DE35", record.key + record.value)
    assert not any(isinstance(value, dict | list | tuple) for event in lane.read("events") for value in event.values())


@given(st.binary(max_size=300), st.text(), st.integers(-(2**63), 2**63 - 1))
def test_an_order_survives_its_encoding_and_garbage_is_named(garbage, text, number):
    order = orders.Order("l", "c", text, number, Payment(number, payer_name=text), Context(text or None, [text]))
    encoded = orders.encode(order)
    assert orders.from_record(contract("orders").decode(encoded)) == order
    with pytest.raises(NotAvro):
        contract("orders").decode(encoded + b"\0" + garbage)


class Registry(BaseHTTPRequestHandler):
    """The few routes of Confluent's registry that Cabine and Confluent's own client use."""

    schemas = []
    subjects = {}

    def do_POST(self):
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["schema"]
        if schema not in self.schemas:
            self.schemas.append(schema)
        self.subjects[self.path] = self.schemas.index(schema) + 1
        self.answer({"id": self.subjects[self.path]})

    def do_GET(self):
        if self.path in self.subjects:
            return self.answer([1])
        if found := re.match(r"/schemas/ids/(\d+)", self.path):
            return self.answer({"schema": self.schemas[int(found[1]) - 1]})
        if (number := self.subjects.get(self.path.removesuffix("/1"))) is None:
            return self.answer({"error_code": 40401, "message": "not found"}, 404)
        return self.answer({"id": number, "schema": self.schemas[number - 1]})

    def answer(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def registry(monkeypatch):
    """This process's contracts are as they were afterwards."""
    for name in NAMES:
        monkeypatch.setattr(contract(name), "look_up", None)
        for version in contract(name).written:
            monkeypatch.setattr(version, "marker", version.marker)
    with HTTPServer((HOST, 0), Registry) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_with_a_registry_the_topics_are_in_confluents_wire_format_even_while_it_is_down(kafka, new_ispb, registry):
    url = f"http://{HOST}:{registry.server_port}"
    options = Options((new_ispb(),), shared_settings={"schema_registry": {"url": url}})
    with Sandbox(options, kafka) as sandbox, Traffic(sandbox) as traffic:
        order_id = traffic.pay()
        assert traffic.outcome(order_id)["state"] == "settled"
        deserialize = AvroDeserializer(SchemaRegistryClient({"url": url}))
        for topic in (topics.orders, topics.settled):
            [(_, record)] = traffic.lane.history(topic)
            context = SerializationContext(traffic.lane.name(topic), MessageField.VALUE)
            assert deserialize(record.value, context)["order_id"] == order_id

        # Java's Avro adds a property to each string, which makes the same schema a new one to the registry.
        ours = contract("orders")
        Registry.schemas.append(json.dumps(ours.schema | {"avro.java.string": "String"}))
        own_marker = ours.first.marker
        ours.first.marker = b"\0" + len(Registry.schemas).to_bytes(4)
        assert traffic.outcome(traffic.pay())["state"] == "settled"
        ours.first.marker = own_marker

        registry.shutdown()
        registry.server_close()
        procedures.restart(traffic, procedures.running(traffic))
        assert traffic.outcome(traffic.pay())["state"] == "settled"
        assert {record.value[:5] for _, record in traffic.lane.history(topics.settled)} == {
            contract("settled").first.marker
        }


@pytest.mark.parametrize("name", ["events", "settled", "rejected", "alerts", "archive", "audit"])
@given(data=st.data())
def test_a_record_has_the_bytes_that_the_published_schema_gives_it_whichever_fields_are_null(name, data):
    values = {"null": st.none(), "string": st.text(max_size=3), "bytes": st.binary(max_size=3)}
    values |= {"long": st.integers(-(2**63), 2**63 - 1), "int": st.integers(-(2**31), 2**31 - 1)}
    schema = contract(name).plain
    expected = io.BytesIO()
    branches = {
        each["name"]: each["type"] if isinstance(each["type"], list) else [each["type"]] for each in schema["fields"]
    }
    record = data.draw(st.fixed_dictionaries({n: st.one_of(*map(values.get, kinds)) for n, kinds in branches.items()}))
    fastavro.schemaless_writer(expected, schema, record)
    assert contract(name).encode(record)[10:] == expected.getvalue()
