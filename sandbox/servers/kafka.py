"""Apache Kafka in KRaft mode, on free loopback ports."""

import base64
import os
import secrets
import shutil
import subprocess
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from cabine.config import kafka
from cabine.config.settings import KafkaSettings, SaslSettings, Secret
from cabine.sandbox.authority import Authority
from cabine.sandbox.servers import programs
from cabine.sandbox.servers.children import HOST, Child, free_port, wait_for
from cabine.streams.admin import QUICK_FAILOVER
from cabine.streams.cluster import Cluster

ADMIN = "admin"
# The quick compiler and the simplest collector: on two shared cores they leave the most for everything else.
_JVM = ["-Xms256m", "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]


class _Ports(NamedTuple):
    client: int
    controller: int


class Kafka:
    def __init__(
        self, folder: Path, brokers: int = 1, secure: bool = False, more: dict[str, Any] | None = None, proxies: int = 0
    ) -> None:
        """A secure one takes clients over TLS alone, by SCRAM or by certificate, and allows only what ACLs do.

        `more` has further properties for each broker.
        With `proxies`, each broker has so many more listeners, which tell their clients to come by way of a proxy.
        """
        self.folder = folder
        self.replicas = brokers
        self.secure = secure
        self._more = more or {}
        self._ports = [_Ports(client=free_port(), controller=free_port()) for _ in range(brokers)]
        # For each proxy and broker: the proxy's port, and the listener's.
        self.proxied_ports = [[(free_port(), free_port()) for _ in range(brokers)] for _ in range(proxies)]
        self.bootstrap = ",".join(f"{HOST}:{ports.client}" for ports in self._ports)
        self.mutual_tls_bootstrap = f"{HOST}:{free_port()}"
        self.ca = folder / "kafka-ca.pem"
        if secure:
            self.authority = Authority()
            self.authority.root.save(folder, self.ca.stem)
            self.password_file(ADMIN).write_text(secrets.token_hex(16))
        self._java = [programs.java(), *_JVM, "-cp", programs.kafka_class_path()]
        self.brokers = [
            Child(f"kafka-{node}", [*self._java, "kafka.Kafka", str(self._configure(node))], folder, "Server started")
            for node in range(brokers)
        ]

    def __enter__(self) -> Self:
        """Starts as a new, empty cluster."""
        cluster_id = base64.urlsafe_b64encode(b"\0" + os.urandom(15)).decode().rstrip("=")
        command = [*self._java, "kafka.tools.StorageTool", "format", "-t", cluster_id]
        if self.secure:
            command += ["--add-scram", f"SCRAM-SHA-512=[name={ADMIN},password={self.password_file(ADMIN).read_text()}]"]
        try:
            for broker in self.brokers:
                shutil.rmtree(self.folder / broker.name, ignore_errors=True)
                subprocess.run([*command, "-c", broker.command[-1]], check=True, capture_output=True)
                broker.start()
            for broker in self.brokers:
                broker.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        for broker in self.brokers:
            broker.stop()

    def password_file(self, user: str) -> Path:
        return self.folder / f"kafka-{user}.password"

    def settings(self, user: str = ADMIN) -> KafkaSettings:
        sasl = SaslSettings(user=user, password=Secret(file=self.password_file(user)))
        security: dict[str, Any] = {"ca": self.ca, "sasl": sasl} if self.secure else {}
        return KafkaSettings(bootstrap=self.bootstrap, replicas=self.replicas, **security)

    def cluster(self, user: str = ADMIN) -> Cluster:
        return kafka.cluster(self.settings(user))

    def add_users(self, users: list[str]) -> None:
        admin = AdminClient(self.cluster().client())
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, iterations=4096)
        for user in users:
            self.password_file(user).write_text(password := secrets.token_hex(16))
            upsertion = UserScramCredentialUpsertion(user, scram, password.encode())
            admin.alter_user_scram_credentials([upsertion])[user].result()
        wait_for(lambda: admin.describe_user_scram_credentials().result().keys() >= set(users), 15)  # type: ignore[union-attr]

    def renew_certificate(self, authority: Authority) -> None:
        """Has each broker take a certificate from that authority, as it runs."""
        self.authority = authority
        admin = AdminClient(self.cluster().client())
        for node, broker in enumerate(self.brokers):
            store = str(self._key_store(f"kafka-{node}-renewed"))
            entry = ConfigEntry(
                "listener.name.sasl_ssl.ssl.keystore.location", store, incremental_operation=AlterConfigOpType.SET
            )
            resource = ConfigResource("broker", str(node), incremental_configs=[entry])
            admin.incremental_alter_configs([resource])[resource].result()
            wait_for(partial(broker.said, "Created new SERVER SSL engine"), 30)

    def _configure(self, node: int) -> Path:
        """Writes one broker's properties, and returns their file."""
        ports = self._ports[node]
        voters = (f"{voter}@{HOST}:{its.controller}" for voter, its in enumerate(self._ports))
        properties = {
            "process.roles": "broker,controller",
            "node.id": node,
            "controller.quorum.voters": ",".join(voters),
            "listeners": f"PLAINTEXT://{HOST}:{ports.client},CONTROLLER://{HOST}:{ports.controller}",
            "controller.listener.names": "CONTROLLER",
            "log.dirs": self.folder / f"kafka-{node}",
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "num.network.threads": 1,
            "num.io.threads": 2,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": self.replicas,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": self.replicas,
            "transaction.state.log.min.isr": min(2, self.replicas),
            **QUICK_FAILOVER,
            **(self._security(node) if self.secure else {}),
            **(self._behind_proxies(node) if self.proxied_ports else {}),
            **self._more,
        }
        path = self.folder / f"kafka-{node}.properties"
        path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        return path

    def _behind_proxies(self, node: int) -> dict[str, object]:
        ports = self._ports[node]
        listeners = {"PLAINTEXT": (ports.client,) * 2, "CONTROLLER": (ports.controller,) * 2}
        listeners |= {f"PROXY{number}": each[node] for number, each in enumerate(self.proxied_ports)}
        return {
            "listeners": ",".join(f"{name}://{HOST}:{own}" for name, (_, own) in listeners.items()),
            "advertised.listeners": ",".join(f"{name}://{HOST}:{told}" for name, (told, _) in listeners.items()),
            "listener.security.protocol.map": ",".join(f"{name}:PLAINTEXT" for name in listeners),
        }

    def _key_store(self, name: str) -> Path:
        """A new key and certificate for a broker, in one file."""
        self.authority.issue("broker").save(self.folder, "broker")
        store = self.folder / f"{name}.pem"
        store.write_text("".join((self.folder / f"broker.{ending}").read_text() for ending in ("key", "pem")))
        return store

    def _security(self, node: int) -> dict[str, object]:
        """The properties for TLS, SCRAM and ACLs. Among themselves, brokers use plaintext, as the anonymous user."""
        ports = self._ports[node]
        addresses = {
            "SASL_SSL": f"{HOST}:{ports.client}",
            "SSL": self.mutual_tls_bootstrap if node == 0 else f"{HOST}:{free_port()}",
            "PLAINTEXT": f"{HOST}:{free_port()}",
            "CONTROLLER": f"{HOST}:{ports.controller}",
        }
        module = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        return {
            "listeners": ",".join(f"{name}://{address}" for name, address in addresses.items()),
            "listener.security.protocol.map": "SASL_SSL:SASL_SSL,SSL:SSL,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._key_store(f"kafka-{node}"),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca,
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": module,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:{ADMIN};User:ANONYMOUS",
        }
