"""Kafka's ACLs for a lane, from what each role needs."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from confluent_kafka import KafkaException
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from cabine.streams.errors import Misconfigured
from cabine.streams.lane import Lane
from cabine.streams.topic import Topic

_TIMEOUT_S = 15
_FIELDS = attrgetter("restype", "name", "resource_pattern_type", "principal", "host", "operation", "permission_type")
_LITERAL, _PREFIXED = ResourcePatternType.LITERAL, ResourcePatternType.PREFIXED


@dataclass(frozen=True)
class Rights:
    reads: Sequence[Topic[Any]] = ()
    writes: Sequence[Topic[Any]] = ()
    # Names within the lane. One that ends in `*` is a prefix, and `{generation}` is filled in.
    groups: Sequence[str] = ()
    transactions: Sequence[str] = ()
    # Whether it may see every topic's and group's name, offsets and settings, which holds no record.
    inspects: bool = False


def _grants(lane: Lane, rights: Rights) -> Iterator[tuple[ResourceType, str, AclOperation]]:
    yield from ((ResourceType.TOPIC, lane.name(topic), AclOperation.READ) for topic in rights.reads)
    yield from ((ResourceType.TOPIC, lane.name(topic), AclOperation.WRITE) for topic in rights.writes)
    for group in rights.groups:
        yield ResourceType.GROUP, lane.group(group.format(generation=lane.generation)), AclOperation.READ
    yield from ((ResourceType.TRANSACTIONAL_ID, lane.group(name), AclOperation.WRITE) for name in rights.transactions)
    # librdkafka looks up its group's coordinator even when it never joins.
    yield ResourceType.GROUP, lane.group("*" if rights.inspects else "reader"), AclOperation.DESCRIBE
    if rights.inspects:
        yield ResourceType.TOPIC, f"{lane.prefix}.*", AclOperation.DESCRIBE
        yield ResourceType.TOPIC, f"{lane.prefix}.*", AclOperation.DESCRIBE_CONFIGS


def _binding(user: str, kind: ResourceType, name: str, operation: AclOperation) -> AclBinding:
    pattern = _PREFIXED if name.endswith("*") else _LITERAL
    return AclBinding(kind, name.removesuffix("*"), pattern, f"User:{user}", "*", operation, AclPermissionType.ALLOW)


def grant(generations: Sequence[Lane], users: Sequence[tuple[str, Rights]]) -> None:
    """Leaves these users with just those rights within the lane. Other users, and denials, are not touched."""
    if not users:
        return
    lane = generations[0]
    admin = AdminClient(lane.cluster.client())
    wanted = {_binding(user, *one) for user, rights in users for each in generations for one in _grants(each, rights)}
    principals = {binding.principal for binding in wanted}

    def present() -> set[AclBinding]:
        every: Any = None
        allowing = AclBindingFilter(
            ResourceType.ANY, every, ResourcePatternType.ANY, every, every, AclOperation.ANY, AclPermissionType.ALLOW
        )
        found = admin.describe_acls(allowing, request_timeout=_TIMEOUT_S).result()
        return {each for each in found if each.principal in principals and each.name.startswith(f"{lane.prefix}.")}

    try:
        found = present()
        results: list[Any] = []
        if missing := list(wanted - found):
            results += admin.create_acls(missing, request_timeout=_TIMEOUT_S).values()
        if stale := [AclBindingFilter(*_FIELDS(each)) for each in found - wanted]:
            results += admin.delete_acls(stale, request_timeout=_TIMEOUT_S).values()
        for result in results:
            result.result()
        # The controller answers before the brokers have heard.
        deadline_s = time.monotonic() + _TIMEOUT_S
        while present() != wanted and time.monotonic() < deadline_s:
            time.sleep(0.05)
    except KafkaException as error:
        raise Misconfigured(f"cannot set the ACLs of {lane.prefix}: {error.args[0].str()}") from None
