"""Mends two faults of aiokafka's, on import. They use its private names, which is why its version is pinned."""

from collections.abc import Awaitable
from typing import Any

from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.protocol.commit import OffsetFetchRequest, OffsetFetchRequest_v1
from aiokafka.protocol.metadata import MetadataRequest

# Later versions report a coordinator that has moved in a field that aiokafka ignores. It would take that for a group
# with no offsets, and the edge would do all its work again from the start of its topics.
OffsetFetchRequest._CLASSES = (OffsetFetchRequest_v1,)

_send: Any = AIOKafkaConnection.send


def _send_and_watch(connection: AIOKafkaConnection, request: Any, expect_response: bool = True) -> Any:
    """Closes a connection on which a request for metadata has timed out, as aiokafka does after any other.

    It would go on asking a connection that has gone silent, and so never hear that a leader had moved.
    """
    response = _send(connection, request, expect_response)
    return _closing_on_timeout(connection, response) if isinstance(request, MetadataRequest) else response


async def _closing_on_timeout(connection: AIOKafkaConnection, response: Awaitable[Any]) -> Any:
    try:
        return await response
    except TimeoutError:
        connection.close(reason=CloseReason.CONNECTION_TIMEOUT)
        raise


AIOKafkaConnection.send = _send_and_watch  # type: ignore[method-assign]
