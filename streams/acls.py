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
from cabine.streams.layout import LAYOUT, STANDBY_REPORTS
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


Users = Sequence[tuple[str, Rights]]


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


def wanted(generations: Sequence[Lane], users: Users) -> set[AclBinding]:
    return {_binding(user, *one) for user, rights in users for each in generations for one in _grants(each, rights)}


def _present(admin: AdminClient, lane: Lane, principals: set[str]) -> set[AclBinding]:
    """What is allowed within the lane to these principals, and to any other who has been given one of its roles."""
    every: Any = None
    allowing = AclBindingFilter(
        ResourceType.ANY, every, ResourcePatternType.ANY, every, every, AclOperation.ANY, AclPermissionType.ALLOW
    )
    found = admin.describe_acls(allowing, request_timeout=_TIMEOUT_S).result()
    in_lane = {each for each in found if each.name.startswith(f"{lane.prefix}.")}
    # Every role has one of these, and nobody else has a use for any.
    marks = {
        (lane.group("reader"), AclOperation.DESCRIBE),
        (lane.name(STANDBY_REPORTS), AclOperation.WRITE),
        (lane.name(LAYOUT), AclOperation.WRITE),
    }
    with_a_role = principals | {each.principal for each in in_lane if (each.name, each.operation) in marks}
    return {each for each in in_lane if each.principal in with_a_role}


def grant(generations: Sequence[Lane], users: Users) -> None:
    """Leaves these users with just those rights within the lane, and takes away those of any other that had a role.

    Denials, and users who were given rights by hand, are not touched.
    """
    lane = generations[0]
    admin = AdminClient(lane.cluster.client())
    bindings = wanted(generations, users)
    try:
        found = _present(admin, lane, {each.principal for each in bindings})
        principals = {each.principal for each in found | bindings}
        results: list[Any] = []
        if missing := list(bindings - found):
            results += admin.create_acls(missing, request_timeout=_TIMEOUT_S).values()
        if stale := [AclBindingFilter(*_FIELDS(each)) for each in found - bindings]:
            results += admin.delete_acls(stale, request_timeout=_TIMEOUT_S).values()
        for result in results:
            result.result()
        # The controller answers before the brokers have heard.
        deadline_s = time.monotonic() + _TIMEOUT_S
        while _present(admin, lane, principals) != bindings and time.monotonic() < deadline_s:
            time.sleep(0.05)
    except KafkaException as error:
        raise Misconfigured(f"cannot set the ACLs of {lane.prefix}: {error.args[0].str()}") from None


def require(lane: Lane, users: Users) -> None:
    """Raises unless whoever manages the ACLs has given these users their rights on the lane's generation."""
    bindings = wanted([lane], users)
    try:
        found = _present(AdminClient(lane.cluster.client()), lane, {each.principal for each in bindings})
    except KafkaException as error:
        raise Misconfigured(f"cannot see the ACLs of {lane.prefix}: {error.args[0].str()}") from None
    if missing := sorted(bindings - found):
        raise Misconfigured(
            f"{missing[0].principal} has no right to {missing[0].name}: "
            f"apply what `cabine acls --generations {lane.generation}` prints, and run this again"
        )
