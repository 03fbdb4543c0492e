"""How to reach Kafka: the settings of every client that we make, in one place."""

import logging
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# An abandoned transaction blocks every reader of its partitions for this long.
TRANSACTION_TIMEOUT_MS = 7000
SESSION_TIMEOUT_MS = 6000
HEARTBEAT_MS = 500
MAX_BATCH_BYTES = 4 * 1024 * 1024


def _pem(path: Path | None) -> str | None:
    """A PEM file's ASCII. The text around its certificates may be in any encoding."""
    return path.read_text("ascii", errors="ignore") if path else None


@dataclass
class Security:
    """TLS, with a client certificate, a SCRAM password, or both."""

    # For aiokafka. librdkafka takes the same things from the fields below.
    context: ssl.SSLContext
    ca: Path | None = None
    certificate: Path | None = None
    key: str | None = field(default=None, repr=False)
    mechanism: str | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    # Read once, as the key is. Clients are made all through a process's life, and the files may be replaced meanwhile.
    ca_pem: str | None = field(init=False, repr=False)
    certificate_pem: str | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.ca_pem = _pem(self.ca)
        self.certificate_pem = _pem(self.certificate)

    @property
    def protocol(self) -> str:
        return "SASL_SSL" if self.mechanism else "SSL"

    def librdkafka(self) -> dict[str, str]:
        settings = {
            "security.protocol": self.protocol,
            "ssl.ca.location": None if self.ca_pem else "probe",
            "ssl.ca.pem": self.ca_pem,
            "ssl.endpoint.identification.algorithm": "https",
            "ssl.certificate.pem": self.certificate_pem,
            "ssl.key.pem": self.key,
            "sasl.mechanism": self.mechanism,
            "sasl.username": self.user,
            "sasl.password": self.password,
        }
        return {name: str(value) for name, value in settings.items() if value}

    def aiokafka(self) -> dict[str, Any]:
        sasl = {
            "sasl_mechanism": self.mechanism,
            "sasl_plain_username": self.user,
            "sasl_plain_password": self.password,
        }
        return {"security_protocol": self.protocol, "ssl_context": self.context} | (sasl if self.mechanism else {})


@dataclass(frozen=True)
class Cluster:
    bootstrap: str
    security: Security | None = None

    @property
    def user(self) -> str:
        return (self.security and self.security.user) or "this client"

    def client(self) -> dict[str, Any]:
        """For any librdkafka client. The back-offs are short, so that a broker's death is a pause of seconds."""
        return {
            "bootstrap.servers": self.bootstrap,
            "client.id": "cabine",
            "socket.nagle.disable": True,
            "socket.keepalive.enable": True,
            # A frozen broker closes no socket. By default a request to it would hold up its client for a minute.
            "socket.timeout.ms": 5000,
            "reconnect.backoff.max.ms": 500,
            "retry.backoff.max.ms": 250,
            "topic.metadata.refresh.interval.ms": 2000,
            "enable.metrics.push": False,
            "logger": logging.getLogger("librdkafka"),
            "log_level": 3,
        } | (self.security.librdkafka() if self.security else {})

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

    def aiokafka(self, timeout_ms: int) -> dict[str, Any]:
        """For any aiokafka client. It asks even a frozen broker for metadata, and then waits out `timeout_ms`."""
        settings = {"bootstrap_servers": self.bootstrap, "client_id": "cabine", "request_timeout_ms": timeout_ms}
        # Some errors do not make it ask again, and it knows only the brokers that were up when it last did.
        settings["metadata_max_age_ms"] = 10_000
        return settings | (self.security.aiokafka() if self.security else {})
