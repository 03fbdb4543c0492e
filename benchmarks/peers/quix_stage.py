"""On Quix Streams: bytes throughout, so that it pays for no JSON, and commits as often as Kafka Streams."""

import os
from typing import Any

from quixstreams import Application


def handle(value: bytes, state: Any) -> bytes:
    state.get_bytes("row")
    state.set_bytes("row", value)
    return value


app = Application(
    os.environ["BOOTSTRAP"],
    consumer_group=os.environ["PREFIX"],
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=0.1,
    state_dir=os.environ["STATE"],
    loglevel="WARNING",
    consumer_extra_config={"fetch.queue.backoff.ms": 10, "socket.nagle.disable": True},
    producer_extra_config={"compression.type": "lz4", "retry.backoff.ms": 2, "socket.nagle.disable": True},
)
source = app.topic(os.environ["INPUT"], value_deserializer="bytes")
app.dataframe(source).apply(handle, stateful=True).to_topic(app.topic(os.environ["OUTPUT"], value_serializer="bytes"))
app.run()
