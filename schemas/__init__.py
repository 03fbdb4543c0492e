"""The public contracts: an Avro schema for each public topic, and their codec."""

from schemas.codec import Contract, NotAvro, contract

__all__ = ["Contract", "NotAvro", "contract"]
