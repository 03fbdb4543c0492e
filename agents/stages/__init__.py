"""The stages' handlers. They run inside Kafka transactions, and touch no network."""
