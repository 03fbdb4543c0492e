"""Has a broker's own retention delete records. The broker must have been started with QUICK_RETENTION."""

from confluent_kafka.admin import AdminClient, ConfigResource

from cabine.sandbox.servers.children import wait_for
from cabine.streams import admin

QUICK_RETENTION = {"log.initial.task.delay.ms": 0, "log.retention.check.interval.ms": 200}


def configure(lane, topic, settings):
    admin.configure(lane.cluster, {lane.name(topic): settings})
    client = AdminClient(lane.cluster.client())
    resource = ConfigResource("topic", lane.name(topic))

    def applied():
        found = client.describe_configs([resource])[resource].result()
        return all(found[name].value == str(value) for name, value in settings.items())

    assert wait_for(applied, 30)


def expire(lane, *topics):
    """Returns once the topics are as after weeks with no new record: empty, and starting where they ended."""
    for topic in topics:
        configure(lane, topic, {"retention.ms": 1000})
    assert wait_for(lambda: all(low == high for low, high in lane.ends(*topics).values()), 30)
    for topic in topics:
        configure(lane, topic, {"retention.ms": topic.retention_ms})
