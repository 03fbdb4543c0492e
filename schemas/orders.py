"""An order as it crosses the `orders` topic, and the signature that its client puts on it."""

import hmac
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import msgpack
from msgspec.structs import asdict

from cabine.pix.time import Instant
from cabine.pix.transfers import Context, Payment, Return, Transfer
from cabine.schemas.codec import contract

# A full order is under 2 kB.
MAX_ORDER_BYTES = 16 * 1024

CLIENT_HEADER = "cabine-client"
KEY_HEADER = "cabine-key"
SIGNATURE_HEADER = "cabine-signature"


class Order(NamedTuple):
    lane: str
    client_id: str
    order_id: str
    issued_at: Instant
    transfer: Transfer
    context: Context | None = None


def encode(order: Order) -> bytes:
    transfer = f"cabine.{type(order.transfer).__name__}", asdict(order.transfer)
    context = order.context and ("cabine.Context", asdict(order.context))
    return contract("orders").encode(order._asdict() | {"transfer": transfer, "context": context})


def build[T: (Payment, Return, Context)](kind: type[T], fields: Mapping[str, Any]) -> T:
    """A struct from its Avro fields. Null and empty text both leave a field at its default."""
    return kind(**{name: value for name, value in fields.items() if value is not None and value != ""})


def from_record(record: Mapping[str, Any]) -> Order:
    name, fields = record["transfer"]
    context = record["context"] and build(Context, record["context"][1])
    transfer: Transfer = build(Return, fields) if name == "cabine.Return" else build(Payment, fields)
    return Order(record["lane"], record["client_id"], record["order_id"], record["issued_at"], transfer, context)


def body(transfer: Transfer, context: Context | None) -> bytes:
    """What makes two orders the same. It does not change when a later release adds fields."""
    return msgpack.encode([transfer, context or Context()])


def _signature(key: bytes, value: bytes) -> bytes:
    return hmac.digest(key, value, "sha256").hex().encode()


def sign(value: bytes, client_id: str, key_id: str, key: bytes) -> list[tuple[str, bytes]]:
    """The headers with which a client signs an encoded order."""
    return [
        (CLIENT_HEADER, client_id.encode()),
        (KEY_HEADER, key_id.encode()),
        (SIGNATURE_HEADER, _signature(key, value)),
    ]


def signer(
    value: bytes, headers: Sequence[tuple[str, bytes | None]], keys: Mapping[tuple[str, str], bytes]
) -> str | None:
    """The client that signed `value`, or None. `keys` is by client id and key id."""
    found = dict(headers)
    client_id, key_id = ((found.get(name) or b"").decode(errors="replace") for name in (CLIENT_HEADER, KEY_HEADER))
    key = keys.get((client_id, key_id))
    if key and hmac.compare_digest(_signature(key, value), (found.get(SIGNATURE_HEADER) or b"").lower()):
        return client_id
    return None
