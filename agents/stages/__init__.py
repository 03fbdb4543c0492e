"""The Faust agents. They run inside Kafka transactions, and touch no network."""
