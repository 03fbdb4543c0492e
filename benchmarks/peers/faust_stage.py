"""On stock Faust, with uvloop and raw bytes."""

import os
from typing import Any

import faust
import uvloop

uvloop.install()
app = faust.App(
    f"{os.environ['PREFIX']}.app",
    broker=f"kafka://{os.environ['BOOTSTRAP']}",
    store="rocksdb://",
    datadir=os.environ["STATE"],
    processing_guarantee="exactly_once",
    key_serializer="raw",
    value_serializer="raw",
    producer_compression_type="lz4",
    producer_linger=0.02,
    producer_max_batch_size=256 * 1024,
    broker_commit_interval=1,
    table_standby_replicas=0,
    topic_partitions=1,
    topic_allow_declare=False,
    topic_disable_leader=True,
    web_enabled=False,
)
rows: Any = app.Table("rows", key_type=bytes, value_type=bytes)
output = app.topic(os.environ["OUTPUT"], key_type=bytes, value_type=bytes)


@app.agent(app.topic(os.environ["INPUT"], key_type=bytes, value_type=bytes))
async def handle(stream: Any) -> None:
    async for key, value in stream.items():
        rows.get(key)
        rows[key] = value
        await output.send(key=key, value=value)


app.main()
