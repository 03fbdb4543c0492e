"""The commit: the one place where a worker's work becomes real."""

from collections.abc import Callable

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition
from msgspec.structs import astuple

from cabine.streams import changelog
from cabine.streams.inputs import Inputs
from cabine.streams.processor import Processor
from cabine.streams.rows import Rows
from cabine.streams.topic import Output
from cabine.streams.transactions import Transactor

STEPS = ("handled", "produced", "offsets_sent", "committed", "partly_stored", "stored")
_TIMEOUT_S = 20


def produce(producer: Producer, output: Output, on_delivery: Callable[..., None] | None = None) -> None:
    topic, value, key, partition, headers = astuple(output)
    while True:
        try:
            producer.produce(topic, value, key, partition, on_delivery, headers=headers)
        except BufferError:
            producer.poll(0.01)
        else:
            return


class Committer:
    def __init__(self, processor: Processor, worker: str, after_step: Callable[[str], None]) -> None:
        """`after_step` is called with each of STEPS. Drills crash the worker there."""
        self._processor = processor
        self._after_step = after_step
        self._transactor = Transactor(processor.lane, f"worker.{worker}")

    def commit(self, inputs: Inputs) -> None:
        """Makes the batch's outputs, rows and offsets real together, or not at all.

        1. Produce the outputs, and the rows to the changelog.
        2. Add the input offsets, under the generation that assigned them. The broker refuses a former owner here.
        3. Commit.
        4. Only then store the rows in RocksDB. After a crash the changelog brings it up to date.
        """
        processor = self._processor
        rows = {partition: processor.states[partition].finish() for partition in processor.touched}
        self._after_step("handled")

        ends = self._transactor.run(lambda producer: self._transact(producer, inputs, rows))  # 1 to 3
        self._after_step("committed")

        before = {partition: inputs.disks[partition].checkpoint for partition in rows}
        for partition, written in rows.items():  # 4
            state = processor.states[partition]
            state.sequence += len(written)
            inputs.disks[partition].write(written, ends[partition], state.sequence, [processor.lane.seals.active])
            self._after_step("partly_stored")
        processor.outputs.clear()
        inputs.offsets.clear()
        processor.touched.clear()
        self._after_step("stored")

        # Our rows and the last commit's marker should be all that the changelog has gained.
        for partition, checkpoint in before.items():
            if ends[partition] > checkpoint.next_offset + len(rows[partition]) + 1:
                inputs.mend(partition, changelog.foreign_keys(processor.lane, partition, checkpoint, ends[partition]))

    def flush(self) -> None:
        self._transactor.producer.flush(_TIMEOUT_S)

    def _transact(self, producer: Producer, inputs: Inputs, rows: dict[int, Rows]) -> dict[int, int]:
        """One Kafka transaction. Returns the offset that follows each partition's rows in the changelog."""
        ends: dict[int, int] = {}
        producer.begin_transaction()  # 1
        for output in self._processor.outputs:
            produce(producer, output)
        for partition, written in rows.items():
            self._produce_rows(producer, partition, written, ends)
        self._after_step("produced")

        if positions := inputs.offsets_to_commit():  # 2. A transaction with only ticks has none.
            offsets = [TopicPartition(*place, offset) for place, offset in positions.items()]
            _retrying(lambda: producer.send_offsets_to_transaction(offsets, inputs.membership.metadata, _TIMEOUT_S))
        self._after_step("offsets_sent")

        _retrying(lambda: producer.commit_transaction(_TIMEOUT_S))  # 3
        return ends

    def _produce_rows(self, producer: Producer, partition: int, rows: Rows, ends: dict[int, int]) -> None:
        """Writes the rows to the changelog. Once they are delivered, `ends` has the offset that follows them."""

        def note_end(error: KafkaError | None, message: Message) -> None:
            ends[partition] = (message.offset() or 0) + 1

        state = self._processor.states[partition]
        *head, last = changelog.outputs(self._processor.lane, partition, rows, state.sequence)
        for output in head:
            produce(producer, output)
        produce(producer, last, note_end)


def _retrying(call: Callable[[], None]) -> None:
    """Repeats a call that librdkafka says may be repeated. The worker's watchdog bounds the whole."""
    while True:
        try:
            return call()
        except KafkaException as error:
            if not error.args[0].retriable():
                raise
