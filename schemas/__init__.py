"""The public contracts: an Avro schema for each public topic, and their codec.

`released/` has every version that has been in a release. A test holds the present ones compatible with them all.
"""

from cabine.schemas.codec import Contract, NotAvro, UnknownSchema, contract

NAMES = (
    "orders",
    "settled",
    "rejected",
    "events",
    "alerts",
    "archive",
    "audit",
    "instructions",
    "notices",
    "positions",
    "str-requests",
    "str-replies",
)

__all__ = ["NAMES", "Contract", "NotAvro", "UnknownSchema", "contract"]
