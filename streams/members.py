"""The running processes of a lane, as its consumer groups show them: release, active seal key and copies."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from confluent_kafka import ConsumerGroupState, KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from cabine.streams.cluster import Cluster

_TIMEOUT_S = 15


class Member(NamedTuple):
    group: str
    host: str
    # The latest format that its release can read.
    format: int
    # A release of format 1 says none of the next three.
    active_key: str | None
    worker: str
    copies: frozenset[int]
    instance_id: str
    # Whether its group is between rebalances.
    is_settled: bool

    def __str__(self) -> str:
        return f"{self.group} on {self.host}"


def client_id(active_key: str) -> str:
    """What this process calls itself, so that `of` can tell these things of it."""
    return f"{Cluster.client_id}-{active_key}"


def instance_id(worker: str, cluster: Cluster, copies: Iterable[int]) -> str:
    """What a worker joins its group as. The broker may keep an instance's first client id, so that is part of it."""
    return f"{worker}.{cluster.client_id}.{sum(1 << number for number in copies):x}"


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
            instance = member.group_instance_id or ""
            worker, has_copies, bits = instance.rpartition(f".{member.client_id}.")
            mask = int(bits, 16) if has_copies else 0
            found.append(
                Member(
                    group,
                    host=member.host.lstrip("/"),
                    format=int(version) if version.isdecimal() else 1,
                    active_key=key or None,
                    worker=worker,
                    copies=frozenset(number for number in range(mask.bit_length()) if mask >> number & 1),
                    instance_id=instance,
                    is_settled=described.state is ConsumerGroupState.STABLE,
                )
            )
    return found
