"""A core in Python, with none of Cabine's code: it signs one order and waits for its outcome.

python core.py BOOTSTRAP ISPB KEY_FILE SCHEMA_FOLDER
"""

import hmac
import io
import json
import sys
import uuid
from datetime import UTC, datetime
from pathlib import Path

import fastavro
from confluent_kafka import Consumer, Producer

bootstrap, ispb, key_file, folder = sys.argv[1:]
schemas = {name: json.loads(Path(folder, f"{name}.avsc").read_bytes()) for name in ("orders", "settled", "rejected")}

payment = {
    "amount_cents": 12_50,
    "payer_name": "Cliente de Demonstração",
    "payer_document": "00000000191",
    "payer_account": "0012345",
    "receiver_ispb": "99999004",
    "receiver_document": "12345678909",
    "receiver_account": "0098765",
}
order = {"lane": ispb, "client_id": "core", "order_id": str(uuid.uuid4()), "issued_at": datetime.now(UTC)}

# Avro's single-object encoding: two bytes, the schema's fingerprint, the record.
fingerprint = fastavro.schema.fingerprint(fastavro.schema.to_parsing_canonical_form(schemas["orders"]), "CRC-64-AVRO")
record = io.BytesIO()
fastavro.schemaless_writer(record, schemas["orders"], order | {"transfer": ("cabine.Payment", payment)})
value = b"\xc3\x01" + bytes.fromhex(fingerprint) + record.getvalue()

signature = hmac.new(Path(key_file).read_bytes().strip(), value, "sha256").hexdigest()
headers = {"cabine-client": "core", "cabine-key": "1", "cabine-signature": signature}
producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True})
producer.produce(f"pix.{ispb}.orders", value, order["order_id"], headers=headers)
producer.flush()

# A real core keeps one group, and stores each operation_id together with its posting.
settings = {"group.id": order["order_id"], "isolation.level": "read_committed", "auto.offset.reset": "earliest"}
consumer = Consumer({"bootstrap.servers": bootstrap} | settings)
consumer.subscribe([f"pix.{ispb}.settled", f"pix.{ispb}.rejected"])
while message := consumer.poll(60):
    state = message.topic().rpartition(".")[2]
    outcome = fastavro.schemaless_reader(io.BytesIO(message.value()[10:]), schemas[state])
    if outcome["order_id"] == order["order_id"]:
        print(state, outcome["end_to_end_id"], outcome["amount_cents"])
        break
else:
    print("No outcome yet: keep the customer's hold.")
consumer.close()
