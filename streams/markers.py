"""Proves, from what is left of a partition, that an offset which Kafka has deleted held no committed record.

A transaction's marker follows all of its records. So if only transactions write to a partition, a committed record
in the last deleted offset has its commit marker among the offsets that are left. When every commit there closes a
transaction that also began there, the deleted offset was a marker or an aborted record.

The proof stops at one offset, since two can be a record and its marker. Nor does it hold where a plain producer
writes, whose record leaves no trace.
"""

import asyncio
import struct
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from aiokafka import AIOKafkaClient, TopicPartition
from aiokafka.errors import LeaderNotAvailableError, NoError, for_code
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.memory_records import MemoryRecords

from cabine.streams.cluster import MAX_BATCH_BYTES, Cluster
from cabine.streams.lane import Lane
from cabine.streams.processor import AnyTopic
from cabine.streams.reading import TIMEOUT_S, Place

_READ_UNCOMMITTED = 0
# A marker's key is its version, and then its type.
_MARKER_KEY = struct.Struct(">hh")
_ABORT = 0


def nothing_lost(lane: Lane, topic: AnyTopic, partition: int, position: int, first_offset: int) -> bool:
    """Whether a reader at `position` is sure to miss no record, now that the partition starts at `first_offset`."""
    if position >= first_offset:
        return True
    if first_offset - position > 1 or topic.name not in lane.transactional:
        return False
    return asyncio.run(_commits_are_whole(lane.cluster, (lane.name(topic), partition), first_offset))


async def _commits_are_whole(cluster: Cluster, place: Place, first_offset: int) -> bool:
    """Whether no transaction that may have begun before `first_offset` has committed since, or still can.

    Only each producer's first transaction can have begun earlier. It has not if it starts at sequence number 0, which
    a producer gives to its first record on a partition.
    """
    seen: set[int] = set()
    begun_earlier: set[int] = set()
    async with aclosing(_batches(cluster, place, first_offset)) as batches:
        async for batch in batches:
            producer = batch.producer_id
            if not batch.is_transactional:
                continue
            if producer not in seen and (batch.is_control_batch or batch.base_sequence != 0):
                begun_earlier.add(producer)
            seen.add(producer)
            if batch.is_control_batch and producer in begun_earlier:
                _, marker_type = _MARKER_KEY.unpack_from(next(batch).key)
                if marker_type != _ABORT:
                    return False
                begun_earlier.remove(producer)
    return not begun_earlier


async def _batches(cluster: Cluster, place: Place, offset: int) -> AsyncGenerator[Any]:
    """A partition's record batches from `offset` on. No consumer shows markers, so this asks the broker."""
    name, partition = place
    client = AIOKafkaClient(**cluster.aiokafka(TIMEOUT_S * 1000))
    try:
        await client.bootstrap()
        await client.add_topic(name)
        leader = client.cluster.leader_for_partition(TopicPartition(name, partition))
        if leader in (None, -1):
            raise LeaderNotAvailableError(name)
        while True:
            request = FetchRequest(
                max_wait_time=0,
                min_bytes=0,
                max_bytes=MAX_BATCH_BYTES,
                isolation_level=_READ_UNCOMMITTED,
                topics=[(name, [(partition, offset, MAX_BATCH_BYTES)])],
            )
            [(_, [answer])] = (await client.send(leader, request)).topics
            _, error_code, high_watermark, *_, data = answer
            if error_code != NoError.errno:
                raise for_code(error_code)(name)
            records = MemoryRecords(data)
            while batch := records.next_batch():
                offset = batch.next_offset
                yield batch
            if offset >= high_watermark:
                return
    finally:
        await client.close()
