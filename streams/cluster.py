"""How to reach Kafka: the settings of every client that we make, in one place."""

import logging
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from cabine.streams.seal import FORMAT_VERSION

# An abandoned transaction blocks every reader of its partitions for this long.
TRANSACTION_TIMEOUT_MS = 7000
SESSION_TIMEOUT_MS = 6000
HEARTBEAT_MS = 500
MAX_BATCH_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True)
class Pem:
    ca: str | None = None
    certificate: str | None = None
    key: str | None = field(default=None, repr=False)


class Tls(Protocol):
    """Certificates that may be renewed: as a context for aiokafka, and as text for librdkafka."""

    context: ssl.SSLContext
    pem: Pem
    renewals: int


@dataclass(frozen=True)
class OAuth:
    token_url: str
    scope: str | None
    extensions: dict[str, str]
    ca_pem: str | None
    # For aiokafka. librdkafka fetches its own, in a thread that needs no polling.
    fetch_token: Callable[[], str] = field(repr=False)


@dataclass(frozen=True)
class Sasl:
    mechanism: str
    # With OAuth, these are the client's id and secret.
    user: str
    password: str = field(repr=False)
    oauth: OAuth | None = None

    def librdkafka(self) -> dict[str, str | None]:
        oauth = self.oauth
        if oauth is None:
            return {"sasl.mechanism": self.mechanism, "sasl.username": self.user, "sasl.password": self.password}
        return {
            "sasl.mechanism": self.mechanism,
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": oauth.token_url,
            "sasl.oauthbearer.client.id": self.user,
            "sasl.oauthbearer.client.secret": self.password,
            "sasl.oauthbearer.scope": oauth.scope,
            "sasl.oauthbearer.extensions": ",".join(f"{name}={value}" for name, value in oauth.extensions.items()),
            "https.ca.pem": oauth.ca_pem,
        }

    def aiokafka(self) -> dict[str, Any]:
        oauth = self.oauth
        if oauth is None:
            credentials = {"sasl_plain_username": self.user, "sasl_plain_password": self.password}
            return {"sasl_mechanism": self.mechanism} | credentials
        # Only the edges and the API pay for importing aiokafka.
        from cabine.streams.tokens import Tokens

        return {
            "sasl_mechanism": self.mechanism,
            "sasl_oauth_token_provider": Tokens(oauth.fetch_token, oauth.extensions),
        }


@dataclass(frozen=True)
class Security:
    """TLS, with a client certificate, SASL, or both."""

    tls: Tls
    sasl: Sasl | None = None

    @property
    def protocol(self) -> str:
        return "SASL_SSL" if self.sasl else "SSL"

    def librdkafka(self) -> dict[str, str]:
        pem = self.tls.pem
        settings = {
            "security.protocol": self.protocol,
            "ssl.ca.location": None if pem.ca else "probe",
            "ssl.ca.pem": pem.ca,
            "ssl.endpoint.identification.algorithm": "https",
            "ssl.certificate.pem": pem.certificate,
            "ssl.key.pem": pem.key,
        } | (self.sasl.librdkafka() if self.sasl else {})
        return {name: value for name, value in settings.items() if value}

    def aiokafka(self) -> dict[str, Any]:
        settings = {"security_protocol": self.protocol, "ssl_context": self.tls.context}
        return settings | (self.sasl.aiokafka() if self.sasl else {})


@dataclass(frozen=True)
class Cluster:
    bootstrap: str
    security: Security | None = None
    # The members of a group show it, so it is how a process says what it can read and write. See `members.py`.
    client_id: str = f"cabine-{FORMAT_VERSION}"

    @property
    def user(self) -> str:
        return self.security.sasl.user if self.security and self.security.sasl else "this client"

    @property
    def renewals(self) -> int:
        """Rises when the certificates change. A librdkafka client that is to last must then be made again."""
        return self.security.tls.renewals if self.security else 0

    def client(self) -> dict[str, Any]:
        """For any librdkafka client. The back-offs are short, so that a broker's death is a pause of seconds."""
        return {
            "bootstrap.servers": self.bootstrap,
            "client.id": self.client_id,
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
            # The CRC-32 of the key, as `partition_of` has it.
            "partitioner": "consistent_random",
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
        settings = {"bootstrap_servers": self.bootstrap, "client_id": self.client_id, "request_timeout_ms": timeout_ms}
        # Some errors do not make it ask again, and it knows only the brokers that were up when it last did.
        settings["metadata_max_age_ms"] = 10_000
        return settings | (self.security.aiokafka() if self.security else {})
