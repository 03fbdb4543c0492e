"""What a long-running process waits for before it works: Kafka, and a clock that agrees with Kafka's."""

import logging
import time
from collections.abc import Callable

from confluent_kafka import KafkaError, Message, Producer

from cabine.streams import clock
from cabine.streams.admin import PROBE_KEY, REFUSALS, trouble
from cabine.streams.clock import wall_clock
from cabine.streams.lane import Lane
from cabine.streams.layout import STANDBY_REPORTS

log = logging.getLogger(__name__)

_ATTEMPT_MS = 3000
_MISCONFIGURED = (
    *REFUSALS,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._UNKNOWN_TOPIC,
)


def wait_for_kafka(lane: Lane, stopping: Callable[[], bool]) -> None:
    """Returns once Kafka answers and its clock agrees with ours.

    It waits instead of exiting, since a supervisor's back-off would outlast the outage by minutes.
    """
    name = lane.name(STANDBY_REPORTS)
    errors: list[KafkaError] = []
    stamps: list[int] = []
    settings = {"error_cb": errors.append, "message.timeout.ms": _ATTEMPT_MS, "topic.metadata.propagation.max.ms": 1000}
    producer = Producer(lane.cluster.client() | settings | {"linger.ms": 0})

    def note(error: KafkaError | None, message: Message) -> None:
        if error is None:
            stamps.append(message.timestamp()[1])
        else:
            errors.append(error)

    while not stopping():
        before = wall_clock()
        # The broker stamps it with its own time. Having no seal, it means nothing to any reader.
        producer.produce(name, b"", PROBE_KEY, 0, note)
        producer.flush()
        if stamps:
            after = wall_clock()
            right_now = stamps.pop() + (after - before) // 2
            if abs(after - right_now) < clock.TOLERANCE_MS - _ATTEMPT_MS:
                clock.guard(right_now)
                return
            log.error("waiting: this machine's clock is %+d s from Kafka's", (after - right_now) // 1000)
        elif lasting := [error for error in errors if error.code() in _MISCONFIGURED]:
            raise trouble(lane.cluster, name, lasting[0])
        else:
            log.error("waiting for Kafka at %s: %s", lane.cluster.bootstrap, errors[0].str())
        errors.clear()
        time.sleep(0.5)
