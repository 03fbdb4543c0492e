"""Creates a lane's topics, and checks that the ones in Kafka are as the lane needs them."""

import time
from collections.abc import Iterable, Mapping
from concurrent.futures import wait
from dataclasses import replace
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicCollection
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource
from confluent_kafka.cimpl import NewPartitions, NewTopic

from cabine.streams.cluster import MAX_BATCH_BYTES, Cluster
from cabine.streams.errors import Misconfigured
from cabine.streams.lane import Lane
from cabine.streams.topic import CHANGELOG, Kind, Topic

_HOUR_MS = 3_600_000
TOMBSTONE_RETENTION_MS = 7 * 24 * _HOUR_MS
# No record younger than this displaces an older one, so a forged row can still be mended for this long.
COMPACTION_LAG_MS = 6 * _HOUR_MS
_TIMEOUT_S = 15
_MARKER_BYTES = 90
PROBE_KEY = b"#probe"
REFUSALS = (KafkaError._AUTHENTICATION, KafkaError._SSL)
# With Kafka's defaults, a broker's death or an abandoned transaction pauses payments for many seconds more.
QUICK_FAILOVER = {
    "broker.session.timeout.ms": 3000,
    "broker.heartbeat.interval.ms": 500,
    "controller.quorum.fetch.timeout.ms": 1000,
    "controller.quorum.election.timeout.ms": 500,
    "controller.quorum.election.backoff.max.ms": 500,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
}


class NoSuchTopic(Misconfigured):
    pass


class Found(NamedTuple):
    id: str
    partitions: int
    replicas: int


def configuration(lane: Lane, topic: Topic[Any], replicas: int) -> dict[str, str]:
    config: dict[str, object] = {
        "cleanup.policy": "delete",
        "retention.ms": lane.retention_of(topic),
        "retention.bytes": -1,
        "max.message.bytes": MAX_BATCH_BYTES,
        "min.insync.replicas": min(2, replicas),
        "unclean.leader.election.enable": "false",
        # Retention then counts from the broker's clock, which no producer can set.
        "message.timestamp.type": "LogAppendTime",
    }
    if topic.kind in (Kind.CHANGELOG, Kind.COMPACTED):
        config |= {
            "cleanup.policy": "compact",
            "delete.retention.ms": TOMBSTONE_RETENTION_MS,
            "min.compaction.lag.ms": COMPACTION_LAG_MS,
            "segment.bytes": 256 * 1024 * 1024,
        }
    return {name: str(value) for name, value in config.items()}


def create(lane: Lane, topics: Iterable[Topic[Any]], replicas: int) -> list[str]:
    """Creates the topics that do not exist yet, and returns their names."""
    admin = AdminClient(lane.cluster.client())
    wanted = [
        NewTopic(lane.name(topic), lane.partitions_of(topic), replicas, config=configuration(lane, topic, replicas))
        for topic in topics
    ]
    created = []
    for name, result in admin.create_topics(wanted, request_timeout=_TIMEOUT_S).items():
        try:
            result.result()
            created.append(name)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise trouble(lane.cluster, name, error.args[0]) from None
    # The controller answers before the brokers have heard.
    deadline_s = time.monotonic() + _TIMEOUT_S
    while not admin.list_topics(timeout=_TIMEOUT_S).topics.keys() >= set(created) and time.monotonic() < deadline_s:
        time.sleep(0.02)
    return created


def grow(lane: Lane, topics: Iterable[Topic[Any]], partitions: int) -> dict[str, int]:
    """Gives each topic that has fewer so many partitions, for good. Returns every one's count, by its short name."""
    names = {lane.name(topic): topic.name for topic in topics}

    def counts() -> dict[str, int]:
        return {name: each.partitions for name, each in describe(lane.cluster, list(names)).items()} if names else {}

    admin = AdminClient(lane.cluster.client())
    if wanted := [NewPartitions(name, partitions) for name, count in counts().items() if count < partitions]:
        for name, result in admin.create_partitions(wanted, request_timeout=_TIMEOUT_S).items():
            try:
                result.result()
            except KafkaException as error:
                raise trouble(lane.cluster, name, error.args[0]) from None
    # The controller answers before the brokers have heard.
    while min((found := counts()).values(), default=partitions) < partitions:
        time.sleep(0.05)
    return {names[name]: count for name, count in found.items()}


def set_retention(lane: Lane, topics: Iterable[Topic[Any]]) -> None:
    configure(lane.cluster, {lane.name(topic): {"retention.ms": lane.retention_of(topic)} for topic in topics})


def configure(cluster: Cluster, settings_by_topic: Mapping[str, Mapping[str, object]]) -> None:
    resources = [
        ConfigResource(
            "topic",
            name,
            incremental_configs=[
                ConfigEntry(setting, str(value), incremental_operation=AlterConfigOpType.SET)
                for setting, value in settings.items()
            ],
        )
        for name, settings in settings_by_topic.items()
    ]
    if resources:
        admin = AdminClient(cluster.client())
        for result in admin.incremental_alter_configs(resources).values():
            result.result(_TIMEOUT_S)


def close_to_writes(lane: Lane, topics: list[Topic[Any]]) -> None:
    """Makes the topics refuse records, and returns once every partition does.

    It lowers their size limit, so that a transaction's marker still fits and nothing sealed does.
    """
    names = [lane.name(topic) for topic in topics]
    configure(lane.cluster, {name: {"max.message.bytes": _MARKER_BYTES} for name in names})
    # Each leader applies the change a moment after it is made. Only its refusal of a record proves that it has.
    producer = Producer(lane.cluster.client() | {"linger.ms": 0})
    still_open = set(lane.places(*topics))

    def note(error: KafkaError | None, message: Message) -> None:
        if error is not None and error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            still_open.discard((message.topic() or "", message.partition() or 0))

    for name in names:
        producer.list_topics(name, _TIMEOUT_S)
    while still_open:
        time.sleep(0.2)
        for name, number in list(still_open):
            producer.produce(name, bytes(_MARKER_BYTES), PROBE_KEY, number, note)
        producer.flush(_TIMEOUT_S)


def delete(cluster: Cluster, names: list[str]) -> None:
    """Deletes those of the topics that exist."""
    admin = AdminClient(cluster.client())
    if present := [name for name in admin.list_topics(timeout=_TIMEOUT_S).topics if name in names]:
        for result in admin.delete_topics(present, request_timeout=_TIMEOUT_S).values():
            result.result()


def exists(cluster: Cluster, name: str) -> bool:
    """Also the way to find out, in words, that Kafka refuses this client or cannot be reached."""
    try:
        describe(cluster, [name])
    except NoSuchTopic:
        return False
    return True


def describe(cluster: Cluster, names: list[str]) -> dict[str, Found]:
    # A refused password or certificate is told only to the callback. The request itself just times out.
    errors: list[KafkaError] = []
    settings: dict[str, Any] = cluster.client() | {"error_cb": errors.append}
    admin = AdminClient(settings)
    found = {}
    for name, result in admin.describe_topics(TopicCollection(names), request_timeout=_TIMEOUT_S).items():
        while not wait([result], 0.1).done:
            admin.poll(0)
            if refused := [error for error in errors if error.code() in REFUSALS]:
                raise trouble(cluster, name, refused[0])
        try:
            topic = result.result()
        except KafkaException as error:
            has_timed_out = error.args[0].code() == KafkaError._TIMED_OUT
            raise trouble(cluster, name, errors[0] if has_timed_out and errors else error.args[0]) from None
        found[name] = Found(
            id=str(topic.topic_id),
            partitions=len(topic.partitions),
            replicas=min(len(partition.replicas) for partition in topic.partitions),
        )
    return found


def require_replication(lane: Lane, topics: Iterable[Topic[Any]]) -> None:
    """Refuses topics that could lose a committed record together with one broker."""
    names = [lane.name(topic) for topic in topics]
    admin = AdminClient(lane.cluster.client())
    found = describe(lane.cluster, names)
    for resource, result in admin.describe_configs([ConfigResource("topic", name) for name in names]).items():
        config = result.result(_TIMEOUT_S)
        faults = {
            "has one replica": found[resource.name].replicas < 2,
            "has min.insync.replicas=1": config["min.insync.replicas"].value == "1",
            "allows an unclean leader election": config["unclean.leader.election.enable"].value == "true",
        }
        if fault := next((text for text, present in faults.items() if present), None):
            raise Misconfigured(
                f"{resource.name} {fault}, so the loss of one broker could lose payments. "
                "Mend that, or set `kafka.allow_unreplicated = true`"
            )


def tombstone_retention_ms(lane: Lane) -> int:
    """For how long the lane's changelog remembers a deletion, as Kafka has it set."""
    admin = AdminClient(lane.cluster.client())
    [result] = admin.describe_configs([ConfigResource("topic", lane.name(CHANGELOG))]).values()
    return int(result.result(_TIMEOUT_S)["delete.retention.ms"].value)


def attach(lane: Lane, topics: Iterable[Topic[Any]]) -> Lane:
    """The lane with its topics' real partition counts. Refuses if keys would be routed to the wrong place."""
    by_name = {lane.name(topic): topic for topic in topics}
    counts = {}
    for name, found in describe(lane.cluster, list(by_name)).items():
        topic = by_name[name]
        if topic.kind in (Kind.OUTSIDE, Kind.OUTPUT):
            counts[topic.name] = found.partitions
        elif found.partitions != lane.partitions_of(topic):
            raise Misconfigured(f"{name} has {found.partitions} partitions, not {lane.partitions_of(topic)}")
    return replace(lane, counts=counts)


def drift(lane: Lane, topics: Iterable[Topic[Any]], replicas: int) -> list[tuple[str, str, str, str]]:
    """Each setting that is not as `create` would make it: topic, key, what it should be, and what it is."""
    by_name = {lane.name(topic): topic for topic in topics}
    admin = AdminClient(lane.cluster.client())
    thin = (name for name, found in describe(lane.cluster, list(by_name)).items() if found.replicas < replicas)
    found = [(name, "replicas", str(replicas), "fewer") for name in thin]
    for resource, result in admin.describe_configs([ConfigResource("topic", name) for name in by_name]).items():
        for key, wanted in configuration(lane, by_name[resource.name], replicas).items():
            actual = result.result(_TIMEOUT_S)[key].value
            keeps_longer = key == "retention.ms" and (actual == "-1" or 0 <= int(wanted) <= int(actual))
            if actual != wanted and not keeps_longer:
                found.append((resource.name, key, wanted, actual))
    return found


def slow_broker_settings(cluster: Cluster) -> dict[str, int]:
    """Those of QUICK_FAILOVER that some broker has set higher."""
    admin = AdminClient(cluster.client())
    slow: dict[str, int] = {}
    for broker in admin.list_topics(timeout=_TIMEOUT_S).brokers:
        [result] = admin.describe_configs([ConfigResource("broker", str(broker))]).values()
        actual = result.result(_TIMEOUT_S)
        slow |= {key: most for key, most in QUICK_FAILOVER.items() if key in actual and int(actual[key].value) > most}
    return slow


def trouble(cluster: Cluster, name: str, error: KafkaError) -> Misconfigured:
    """Kafka's error about a topic, in words that tell the operator what to do."""
    if error.code() in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC):
        return NoSuchTopic(f"the topic {name} does not exist: run `cabine topics`")
    if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        return Misconfigured(
            f"Kafka denies {cluster.user} the topic {name}: see `kafka_users`, and run `cabine topics`"
        )
    if error.code() == KafkaError._AUTHENTICATION:
        return Misconfigured(f"Kafka refuses the user or password of {cluster.user}: see `kafka.sasl`. {error.str()}")
    if error.code() == KafkaError._SSL:
        return Misconfigured(f"TLS with Kafka fails: see `kafka.ca` and `kafka.tls`. {error.str()}")
    return Misconfigured(f"Kafka at {cluster.bootstrap}, about {name}: {error.str()}")
