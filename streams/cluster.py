"""How to reach Kafka: the settings of every client that we make, in one place."""

import logging
from dataclasses import dataclass
from typing import Any

# An abandoned transaction blocks every reader of its partitions for this long.
TRANSACTION_TIMEOUT_MS = 7000
SESSION_TIMEOUT_MS = 6000
HEARTBEAT_MS = 500
MAX_BATCH_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True)
class Cluster:
    bootstrap: str

    def client(self) -> dict[str, Any]:
        """For any librdkafka client. The back-offs are short, so that a broker's death is a pause of seconds."""
        return {
            "bootstrap.servers": self.bootstrap,
            "client.id": "cabine",
            "socket.nagle.disable": True,
            "reconnect.backoff.max.ms": 500,
            "retry.backoff.max.ms": 250,
            "topic.metadata.refresh.interval.ms": 2000,
            "enable.metrics.push": False,
            "logger": logging.getLogger("librdkafka"),
            "log_level": 3,
        }

    def producer(self) -> dict[str, Any]:
        return self.client() | {
            "enable.idempotence": True,
            "compression.type": "lz4",
            "message.max.bytes": MAX_BATCH_BYTES,
            "partitioner": "murmur2_random",
        }

    def transactional_producer(self, transactional_id: str) -> dict[str, Any]:
        return self.producer() | {
            "transactional.id": transactional_id,
            "transaction.timeout.ms": TRANSACTION_TIMEOUT_MS,
            # A transaction that follows another at once is told to retry; the default would wait 100 ms.
            "retry.backoff.ms": 2,
            # Without this, sending offsets to a coordinator that has died can hang past its timeout.
            "connections.max.idle.ms": 1000,
        }

    def consumer(self, group: str) -> dict[str, Any]:
        return self.client() | {
            "group.id": group,
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            # Records that expired unread are lost payments: stop, and never skip them quietly.
            "auto.offset.reset": "error",
            "fetch.queue.backoff.ms": 10,
            "fetch.wait.max.ms": 250,
            "session.timeout.ms": SESSION_TIMEOUT_MS,
            "heartbeat.interval.ms": HEARTBEAT_MS,
            "coordinator.query.interval.ms": 1000,
        }

    def aiokafka(self) -> dict[str, Any]:
        return {"bootstrap_servers": self.bootstrap, "client_id": "cabine", "request_timeout_ms": 10_000}
