"""Exactly-once stages and at-least-once edges on Kafka, Faust and RocksDB. Knows nothing of Pix."""
