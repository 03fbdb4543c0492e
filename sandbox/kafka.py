"""Apache Kafka in KRaft mode, on free loopback ports."""

import base64
import os
import subprocess
from pathlib import Path
from typing import Self

from sandbox import programs
from sandbox.children import HOST, Child, free_port
from streams.admin import QUICK_FAILOVER

# The quick compiler and the simplest collector: on two shared cores they leave the most for everything else.
_JVM = ["-Xms256m", "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]


class Kafka:
    def __init__(self, folder: Path, brokers: int = 1) -> None:
        self.folder, self.replicas = folder, brokers
        self._ports = [(free_port(), free_port()) for _ in range(brokers)]
        self.bootstrap = ",".join(f"{HOST}:{port}" for port, _ in self._ports)
        self._java = [programs.java(), *_JVM, "-cp", programs.kafka_class_path()]
        self.brokers = [
            Child(f"kafka-{node}", [*self._java, "kafka.Kafka", str(self._configure(node))], folder, "Server started")
            for node in range(brokers)
        ]

    def __enter__(self) -> Self:
        cluster_id = base64.urlsafe_b64encode(b"\0" + os.urandom(15)).decode().rstrip("=")
        try:
            for broker in self.brokers:
                command = [*self._java, "kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", broker.command[-1]]
                subprocess.run(command, check=True, capture_output=True)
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

    def _configure(self, node: int) -> Path:
        client_port, controller_port = self._ports[node]
        properties = {
            "process.roles": "broker,controller",
            "node.id": node,
            "controller.quorum.voters": ",".join(f"{n}@{HOST}:{port}" for n, (_, port) in enumerate(self._ports)),
            "listeners": f"PLAINTEXT://{HOST}:{client_port},CONTROLLER://{HOST}:{controller_port}",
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
        }
        path = self.folder / f"kafka-{node}.properties"
        path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        return path
