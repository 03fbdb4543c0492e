"""The keys of records and rows, and what is derived from an order's.

A key is routed to a partition by what precedes its first slash. So keys that start alike are handled together.
"""

from hashlib import sha256
from urllib.parse import quote

from cabine.streams.lane import EVERYWHERE
from cabine.streams.seal import Seals

# The one routing key of the treasury, and that of the count of ageing operations.
TREASURY = "treasury"
AGES = "ages"
FLOOD_PREFIX = "flood:"
LANE_STATE = EVERYWHERE + "state"


def order_key(client_id: str, order_id: str) -> str:
    return f"{client_id}:{quote(order_id, safe='')}"


def treasury_key(subject: str) -> str:
    return f"{TREASURY}/{subject}"


def age_key(operation_key: str) -> str:
    return f"{AGES}/{operation_key}"


def flood_key(kind: str, cause: str) -> str:
    return f"{FLOOD_PREFIX}{kind}:{cause}"


def reference_key(ispb: str, reference: str) -> str:
    """Where to find what an admi.002 cites: a MsgId of ours, or a PI-ResourceId with or without an R before it."""
    return reference if reference.startswith(("M" + ispb, "R")) else "R" + reference


def hold_key(account_key: str, operation_key: str) -> str:
    return f"{account_key}/{operation_key}"


def batch_key(account_key: str, client_id: str, batch_id: str) -> str:
    """Where a batch is kept, beside its payer's account."""
    return f"{account_key}/{client_id}/{quote(batch_id, safe='')}"


def roll_member_key(client_id: str, batch_id: str, operation_key: str) -> str:
    """Starts with the key of the batch's roll, whatever the member's account."""
    roll_key = sha256(f"{client_id} {batch_id}".encode()).hexdigest()[:24]
    return f"{roll_key}/{operation_key}"


def first_part(key: str) -> str:
    return key.partition("/")[0]


def last_part(key: str) -> str:
    return key.rpartition("/")[2]


def body_digest(body: bytes) -> bytes:
    """What the lane remembers of an order or an instruction, to tell a repeat from another under the same id."""
    return sha256(body).digest()[:16]


def order_digest(seals: Seals, body: bytes, key_id: str) -> str:
    """A keyed hash of an order, for `events`. An unkeyed one would let anyone confirm a guess at its personal data."""
    return f"{key_id}:{seals.derive('order digest', body, key_id)[:12].hex()}"


def id_entropy(seals: Seals, key: str, key_id: str | None = None) -> bytes:
    """The random part of an operation's id. It is derived from the order's key, so that a rerun mints the same id."""
    return seals.derive("operation id", key.encode(), key_id)
