"""The running processes of a lane, as its consumer groups show them: each one's release and active seal key."""

from collections.abc import Sequence
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from cabine.streams.cluster import Cluster

_TIMEOUT_S = 15


class Member(NamedTuple):
    group: str
    host: str
    # The latest format that its release can read.
    format: int
    # A release of format 1 does not say.
    active_key: str | None

    def __str__(self) -> str:
        return f"{self.group} on {self.host}"


def client_id(active_key: str) -> str:
    """What this process calls itself, so that `of` can tell these things of it."""
    return f"{Cluster.client_id}-{active_key}"


def of(cluster: Cluster, groups: Sequence[str]) -> list[Member]:
    admin = AdminClient(cluster.client())
    found = []
    for group, result in admin.describe_consumer_groups(list(groups), request_timeout=_TIMEOUT_S).items():
        try:
            described = result.result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
                raise
            continue
        for member in described.members:
            _, version, key = [*member.client_id.split("-", 2), "", ""][:3]
            host = member.host.lstrip("/")
            found.append(Member(group, host, format=int(version) if version.isdecimal() else 1, active_key=key or None))
    return found
