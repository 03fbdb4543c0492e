"""A real broker with TLS, SCRAM and ACLs."""

import asyncio
import json
import re
import time
import tomllib
from contextlib import closing

import httpx
import pytest
import tomli_w
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)
from msgspec.structs import replace

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import RequestLiquidity
from cabine.client import OrderClient
from cabine.config import lanes, seals
from cabine.config.settings import KeyPair, SaslSettings, Secret, load
from cabine.pix import brasilia
from cabine.sandbox import people
from cabine.sandbox.authority import Authority
from cabine.sandbox.bank.operators import Operators
from cabine.sandbox.drills.lanes import scale
from cabine.sandbox.drills.registry import flows_again
from cabine.sandbox.system import Options, Sandbox, merged
from cabine.sandbox.traffic import Traffic
from cabine.streams import startup
from cabine.streams.clock import wall_clock
from cabine.streams.edge import Publisher
from cabine.streams.errors import Misconfigured
from cabine.streams.layout import Layout
from cabine.streams.seal import RoleSeals
from cabine.streams.topic import CHANGELOG
from cabine.tools import doctor, recovery, strimzi

# Written out here, and not taken from the code that grants them. Each role's reads, then its writes.
STAGES = "intake limits treasury operations inbox bulk general"
OUTBOXES = " ".join(topic.name for topic in topics.ALL_OUTBOXES)
PUBLISHED = "settled rejected events alerts archive audit notices positions str-requests"
EXPECTED = {
    "worker": (
        f"orders instructions str-replies commands {STAGES} changelog layout",
        f"{PUBLISHED} {STAGES} {OUTBOXES} changelog credit-checks fraud-checks state downloads views parked warmth "
        "order-answers",
    ),
    "link": (
        f"{OUTBOXES} state downloads layout",
        "inbox bulk operations archive statements views parked alerts warmth",
    ),
    "edges": ("credit-checks fraud-checks alerts layout", "operations audit parked alerts warmth"),
    "api": (
        "settled rejected events archive alerts positions views statements order-answers parked layout",
        "orders commands audit alerts warmth",
    ),
    "operator": (
        f"{PUBLISHED} orders instructions str-replies statements views parked layout",
        "general commands layout",
    ),
    "core": ("settled rejected notices positions", "orders instructions"),
    "gateway": ("str-requests", "str-replies"),
    "data": ("events alerts", ""),
}


@pytest.fixture(scope="module")
def idle(secure_kafka, new_ispb):
    """Two lanes' topics and ACLs, with users for the first alone."""
    with Sandbox(Options(lanes=(new_ispb(), new_ispb()), bare=True), secure_kafka) as sandbox:
        sandbox.settings.lanes[sandbox.options.lanes[1]].kafka_users = {}
        for ispb in sandbox.options.lanes:
            lanes.create(sandbox.settings, ispb)
        yield sandbox


def writable(cluster, names):
    producer, results = Producer(cluster.client() | {"message.timeout.ms": 20_000}), {}
    for name in names:
        producer.produce(name, b"", b"#test", 0, lambda error, message: results.update({message.topic(): error}))
    producer.flush()
    assert {error.code() for error in results.values() if error} <= {KafkaError.TOPIC_AUTHORIZATION_FAILED}
    return {name for name, error in results.items() if error is None}


def readable(cluster, group, names):
    results = {}
    with closing(
        Consumer(cluster.consumer(group) | {"enable.partition.eof": True, "fetch.wait.max.ms": 10})
    ) as consumer:
        known = consumer.list_topics(timeout=30).topics.keys() & names
        consumer.assign([TopicPartition(name, 0, 0) for name in known])
        while results.keys() != known:
            message = consumer.poll(30)
            results[message.topic()] = message.error() and message.error().code()
    return {name for name, code in results.items() if code != KafkaError.TOPIC_AUTHORIZATION_FAILED}


@pytest.mark.parametrize("role", EXPECTED)
def test_a_role_can_read_and_write_its_own_topics_and_no_other(idle, role):
    lane, other = (lanes.declared(idle.settings, ispb) for ispb in idle.options.lanes)
    cluster, names = lanes.cluster(idle.settings_of(role)), {each.name(t) for each in (lane, other) for t in topics.ALL}
    reads, writes = ({lane.name(topics.BY_NAME[name]) for name in each.split()} for each in EXPECTED[role])
    assert readable(cluster, lane.group("reader"), names) == reads
    assert writable(cluster, names) == writes

    client = AdminClient(cluster.client())
    attempts = [
        *client.delete_topics([lane.name(CHANGELOG)]).values(),
        *client.create_topics([NewTopic(lane.prefix + ".new", 1, 1)]).values(),
        *client.delete_records([TopicPartition(lane.name(topics.settled), 0, 1)]).values(),
        *client.delete_consumer_groups([lane.workers_group]).values(),
    ]
    for attempt in attempts:
        # To a user who may not even see a topic, it has no leader.
        with pytest.raises(KafkaException, match=r"AUTHORIZATION_FAILED|No leaders found"):
            attempt.result(30)
    if role != "worker":
        with pytest.raises(KafkaException, match="AUTHORIZATION_FAILED"):
            Producer(cluster.transactional_producer(lane.group("worker.a"))).init_transactions(30)


def test_a_user_given_another_role_loses_the_first(idle):
    idle.kafka.add_users([user := f"{idle.ispb}-moved"])
    lane = lanes.declared(idle.settings, idle.ispb)
    for role, expected in (("core", {lane.name(topics.orders)}), ("data", set())):
        idle.settings.lanes[idle.ispb].kafka_users = {role: [user]}
        lanes.create(idle.settings, idle.ispb)
        assert writable(idle.kafka.cluster(user), [lane.name(topics.orders)]) == expected


def test_a_user_removed_from_the_settings_loses_its_rights_and_one_given_rights_by_hand_does_not(idle):
    users = {role: f"{idle.ispb}-removed-{role}" for role in EXPECTED}
    lane = lanes.declared(idle.settings, idle.ispb)
    client = AdminClient(lane.cluster.client())
    kind, pattern, allow = ResourceType.TOPIC, ResourcePatternType.PREFIXED, AclPermissionType.ALLOW
    by_hand = AclBinding(kind, f"{lane.prefix}.", pattern, "User:mirror", "*", AclOperation.READ, allow)
    client.create_acls([by_hand])[by_hand].result()

    def principals(kafka_users):
        idle.settings.lanes[idle.ispb].kafka_users = kafka_users
        lanes.create(idle.settings, idle.ispb)
        every = AclBindingFilter(ResourceType.ANY, None, ResourcePatternType.ANY, None, None, AclOperation.ANY, allow)
        found = client.describe_acls(every).result()
        return {each.principal.removeprefix("User:") for each in found if each.name.startswith(lane.prefix)}

    assert principals({role: [user] for role, user in users.items()}) == {*users.values(), "mirror"}
    assert principals({"core": []}) == {"mirror"}


def test_acls_that_are_left_to_strimzi_are_printed_in_its_form_and_checked_before_a_new_generation(idle):
    settings = replace(idle.settings, kafka=replace(idle.settings.kafka, manage_acls=False))
    settings.lanes[idle.ispb].kafka_users = {"link": [user := "by-strimzi"]}
    lanes.create(settings, idle.ispb)
    planned = Layout(1, generation=1, partitions=1, phase="copying", next_generation=2, next_partitions=1, format=2)
    with pytest.raises(Misconfigured, match="cabine acls --generations 2"):
        lanes.grant(settings, idle.ispb, planned)

    # As Strimzi's operator would.
    [declared] = strimzi.kafka_users(settings, "main", generations=2)
    assert declared["metadata"] == {"name": user, "labels": {"strimzi.io/cluster": "main"}}
    kinds = {"topic": "TOPIC", "group": "GROUP", "transactionalId": "TRANSACTIONAL_ID"}
    patterns = {"literal": "LITERAL", "prefix": "PREFIXED"}
    operations = {"Read": "READ", "Write": "WRITE", "Describe": "DESCRIBE", "DescribeConfigs": "DESCRIBE_CONFIGS"}
    bindings = [
        AclBinding(
            kinds[on["type"]], on["name"], patterns[on["patternType"]], f"User:{user}", "*", operations[each], "ALLOW"
        )
        for rule in declared["spec"]["authorization"]["acls"]
        for on in [rule["resource"]]
        for each in rule["operations"]
    ]
    client = AdminClient(lanes.cluster(settings).client())
    for result in client.create_acls(bindings).values():
        result.result()
    time.sleep(1)
    lanes.grant(settings, idle.ispb, planned)


def test_a_new_lane_is_like_another_in_its_kafka_users_but_shares_no_core(idle, cabine, new_ispb):
    config, ispb = idle.folder / "adding.toml", new_ispb()
    users = {"worker": [f"{idle.ispb}-worker"], "api": ["shared-api"], "core": ["their-core", f"{idle.ispb}-core"]}
    document = tomllib.loads(idle.config.read_text())
    document["lanes"][idle.ispb]["kafka_users"] = users
    config.write_text(tomli_w.dumps(document))
    assert cabine("lanes", "add", ispb, "--like", idle.ispb, "--config", config, **idle.environment_of("admin"))[0] == 0
    added = load(config).lanes[ispb]
    assert added.kafka_users == {"worker": [f"{ispb}-worker"], "api": ["shared-api"], "core": [f"{ispb}-core"]}
    assert isinstance(seals.load(added.seal, ispb, ["edges"]), RoleSeals)


def test_the_edges_refuse_a_root_key(idle, cabine):
    config = idle.folder / "with-root.toml"
    config.write_text(
        tomli_w.dumps(merged(tomllib.loads(idle.config.read_text()), {"lanes": {idle.ispb: {"seal": {"roles": None}}}}))
    )
    status, [result] = cabine("edges", "--config", config, "--lane", idle.ispb, **idle.environment_of("admin"))
    assert status == 2
    assert "must not have a root key" in result["error"]


def test_a_wrong_password_authority_or_role_is_refused_at_once_and_by_name(idle, tmp_path):
    (tmp_path / "wrong").write_text("hunter2")
    Authority().root.save(tmp_path, "other")
    right = idle.settings_of("worker").kafka
    wrong = SaslSettings(user=right.sasl.user, password=Secret(file=tmp_path / "wrong"))
    for kafka, message in (
        (replace(right, sasl=wrong), "invalid credentials"),
        (replace(right, ca=tmp_path / "other.pem"), "certificate verify failed"),
        (idle.settings_of("data").kafka, "see `kafka_users`"),
    ):
        lane = lanes.declared(replace(idle.settings, kafka=kafka), idle.ispb)
        for attempt in (lanes.layout_of, lambda lane: startup.wait_for_kafka(lane, bool)):
            with pytest.raises(Misconfigured, match=message) as error:
                attempt(lane)
            assert "hunter2" not in str(error.value) + repr(lane.cluster)
        with pytest.raises(Misconfigured, match=message):
            lanes.create(replace(idle.settings, kafka=kafka), idle.ispb)


def test_both_kafka_clients_can_sign_in_with_a_certificate(idle, tmp_path):
    issued = idle.kafka.authority.issue("by certificate")
    issued.save(tmp_path, "client")
    idle.settings.lanes[idle.ispb].kafka_users = {"edges": [issued.certificate.subject.rfc4514_string()]}
    lanes.create(idle.settings, idle.ispb)
    pair = KeyPair(certificate=tmp_path / "client.pem", key=Secret(file=tmp_path / "client.key"))
    kafka = replace(idle.settings.kafka, bootstrap=idle.kafka.mutual_tls_bootstrap, sasl=None, tls=pair)
    lane = lanes.attached(replace(idle.settings, kafka=kafka), idle.ispb)

    async def publish():
        async with Publisher(lane) as publisher:
            await publisher.send([lane.output(topics.alerts, "by certificate", None)])

    asyncio.run(publish())
    assert b"by certificate" in [record.key for _, record in lane.history(topics.alerts)]


def test_a_lane_refuses_topics_that_one_broker_holds_unless_it_asks_for_them(idle):
    lane = lanes.attached(idle.settings, idle.ispb)
    kafka = replace(idle.settings.kafka, replicas=3)
    idle.settings.sandbox, idle.settings.kafka = False, kafka
    try:
        with pytest.raises(Misconfigured, match=r"has one replica.*allow_unreplicated"):
            lanes.check_replication(idle.settings, lane)
        kafka.allow_unreplicated = True
        lanes.check_replication(idle.settings, lane)
    finally:
        idle.settings.sandbox, kafka.replicas = True, 1


def test_every_role_can_do_its_job_before_and_after_scaling(secure_kafka, new_ispb):
    options = Options(lanes=(new_ispb(),), api=True, antifraud={})
    with Sandbox(options, secure_kafka) as sandbox, Traffic(sandbox) as traffic, Operators(traffic) as desk:
        ispb, operator = traffic.ispb, sandbox.settings_of("operator")
        traffic.client = OrderClient(sandbox.settings_of("core"), ispb, "core")
        flows_again(traffic, "the start")
        traffic.client = OrderClient(sandbox.settings, ispb, "core")
        scale(traffic, 2)

        fields = people.payment(traffic.random, order_id="by the API")
        traffic.orders["by the API"] = fields["amount_cents"]
        with httpx.Client(trust_env=False, headers={"Authorization": f"Bearer {sandbox.api_key(ispb)}"}) as client:
            answer = client.post(f"{sandbox.api_url}/v1/lanes/{ispb}/payments?wait=30", json=fields, timeout=40)
        assert answer.json()["status"] == "settled"

        desk.do(RequestLiquidity("LPI0001", 100))
        traffic.wait(lambda: "settled" in json.dumps(desk.views("liquidity")), "the gateway to reply")
        assert len(recovery.statement(lanes.attached(operator, ispb), brasilia.day_of(wall_clock()))) > 0
        assert [each for each in doctor.examine(operator, ispb, 30) if each.state == "failed"] == []
        result = traffic.finish()
        logs = "".join(child.log.read_text() for child in sandbox.children)
        assert result["problems"] == []
        assert result["rejected"] == 0
        assert re.findall("(?i).*authoriz.*", logs) == []
