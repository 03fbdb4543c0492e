"""The lanes' ACLs as Strimzi's KafkaUser objects, for a cluster whose operator deletes any that it did not declare."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from confluent_kafka.admin import AclOperation, ResourcePatternType, ResourceType

from cabine.config import lanes
from cabine.config.settings import Settings
from cabine.errors import UserError
from cabine.streams import acls
from cabine.streams.cluster import Cluster

Json = dict[str, Any]

_TYPES = {"TOPIC": "topic", "GROUP": "group", "TRANSACTIONAL_ID": "transactionalId"}


def kafka_users(settings: Settings, cluster_name: str, generations: int) -> list[Json]:
    """One for each user, with its rights in every lane, from the first generation to that one."""
    # By user, and then by resource: its operations.
    rights: dict[str, dict[tuple[str, str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for ispb in settings.lanes:
        lane = lanes.without_keys(ispb, Cluster(settings.kafka.bootstrap))
        each_generation = [replace(lane, generation=number) for number in range(1, generations + 1)]
        for binding in sorted(acls.wanted(each_generation, lanes.kafka_users(settings, ispb))):
            pattern = "prefix" if binding.resource_pattern_type == ResourcePatternType.PREFIXED else "literal"
            resource = _TYPES[ResourceType(binding.restype).name], binding.name, pattern
            operation = AclOperation(binding.operation).name.title().replace("_", "")
            rights[binding.principal.removeprefix("User:")][resource].append(operation)
    if not rights:
        raise UserError("no lane of these settings has `kafka_users`")
    return [_kafka_user(user, cluster_name, resources) for user, resources in sorted(rights.items())]


def _kafka_user(user: str, cluster_name: str, resources: dict[tuple[str, str, str], list[str]]) -> Json:
    name = user.removeprefix("CN=")
    if not re.fullmatch("[a-z0-9]([a-z0-9.-]*[a-z0-9])?", name):
        raise UserError(f"Strimzi cannot have a user named {user}: use lower case, digits, dots and hyphens")
    rules = [
        {"resource": {"type": kind, "name": name, "patternType": pattern}, "operations": operations}
        for (kind, name, pattern), operations in resources.items()
    ]
    return {
        "apiVersion": "kafka.strimzi.io/v1",
        "kind": "KafkaUser",
        "metadata": {"name": name, "labels": {"strimzi.io/cluster": cluster_name}},
        "spec": {
            "authentication": {"type": "tls" if user.startswith("CN=") else "scram-sha-512"},
            "authorization": {"type": "simple", "acls": rules},
        },
    }
