"""Days of a lane's work in minutes: the real stages, commits and RocksDB, on a clock that this file moves.

It stands in for the core, the link and the SPI. It hands their records straight to the stages. Orders and the
SPI's messages are signed; ours go to the archive unsigned.
"""

from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from random import Random
from typing import Any

from benchmarks import population
from cabine.agents.app import build
from cabine.agents.contracts import topics
from cabine.agents.contracts.archive import archived
from cabine.agents.contracts.records import Arrived, LinkReport, Outgoing
from cabine.client import OrderSigner
from cabine.config import lanes, stages
from cabine.pix import brasilia, ids
from cabine.pix.facts import CreditChecked, SendReported
from cabine.pix.time import DAY, SECOND
from cabine.pix.transfers import Payment
from cabine.sandbox.configuration import CLIENT_ID
from cabine.sandbox.counterparties import signer_in
from cabine.sandbox.system import Sandbox
from cabine.spi import envelope
from cabine.spi.messages import pacs002, pacs008
from cabine.spi.messages.common import AnyType
from cabine.streams.app import App
from cabine.streams.clock import wall_clock
from cabine.streams.commit import Committer
from cabine.streams.inputs import Inputs
from cabine.streams.processor import AnyTopic, HandOver, Processor, RecordsByInput
from cabine.streams.topic import Record

_OPERATIONS_A_DAY = 1_000_000
_OPERATIONS_A_ROUND = 1000


class History:
    def __init__(self, sandbox: Sandbox, folder: Path, per_message: int) -> None:
        """`per_message` is how many transactions each message has, ours and the SPI's."""
        self._ispb = sandbox.ispb
        self._per_message = per_message
        self._random = Random(1)
        self._now = wall_clock()
        self._core = OrderSigner(sandbox.settings, self._ispb, CLIENT_ID)
        self._signer = signer_in(sandbox.folder, "spi-signing")
        self.lane = lanes.attached(sandbox.settings, self._ispb)
        self._processor = Processor(self.lane, clock=lambda: self._now)
        build(App(self._processor), stages.setup_of(sandbox.settings, self._ispb, []))
        folder.mkdir()
        self._committer = Committer(self._processor, "history", after_step=lambda step: None)
        self._inputs = Inputs(self._processor, "history", folder)
        while not self._processor.states:
            self._work(self._inputs.take(0.1))

    def make(self, operations: int) -> None:
        """Settles so many payments, half each way, at a million a day."""
        for _ in range(operations // _OPERATIONS_A_ROUND):
            ends_at = self._now + DAY * _OPERATIONS_A_ROUND // _OPERATIONS_A_DAY
            self._round()
            self.pass_time(ends_at - self._now, wait_s=0)

    def pass_time(self, duration_ms: int, wait_s: float = 0.5) -> None:
        """Fires the timers that fall due, until no tick has come back within `wait_s`."""
        self._now += max(0, duration_ms)
        while True:
            self._processor.tick()
            has_ticks = bool(self._processor.outputs)
            self._commit()
            batch = self._inputs.take(0.5 if has_ticks else wait_s)
            if not (batch or has_ticks):
                return
            self._work(batch)
            self._commit()

    def touch(self) -> None:
        """Commits a transaction that changes nothing."""
        self._processor.touched.add(0)
        self._commit()

    def compact(self) -> None:
        self._inputs.disks[0].compact()

    def close(self) -> None:
        self._inputs.close()

    def _round(self) -> None:
        credits = []
        for group in batched(range(_OPERATIONS_A_ROUND // 2), self._per_message, strict=False):
            self._give(topics.orders, [self._order() for _ in group])
            payments = [self._credit() for _ in group]
            self._from_spi(pacs008.TYPE, pacs008.Payments, "PAGPRI", payments)
            credits.append([HandOver(each.end_to_end_id, CreditChecked(None)) for each in payments])
        messages = list(self._outgoing(topics.payments_outbox))
        self._commit()
        for verdicts in credits:
            self._give(topics.operations, verdicts)
        messages += self._outgoing(topics.answers_outbox)
        self._commit()
        for message in messages:
            self._post(message)
        self._commit()
        day = str(brasilia.day_of(self._now))
        for message in messages:
            word = "ACSC" if message.role == "transfer" else "ACCC"
            statuses = [
                pacs002.Status(name, name, word, [], self._now - self._random.randrange(200), day)
                for name in message.operation_keys
            ]
            self._from_spi(pacs002.TYPE, pacs002.Statuses, statuses)
        self._commit()

    def _order(self) -> Record:
        random = self._random
        payment = Payment(receiver_ispb=population.other_bank(random), **population.payment(random))
        output = self._core.signed(population.uuid(random), payment, self._now - random.randrange(400))
        return Record(0, 0, output.key, output.value, output.headers)

    def _credit(self) -> Payment:
        random = self._random
        bank = population.other_bank(random)
        return Payment(
            end_to_end_id=ids.mint_operation_id("E", bank, self._now, random.randbytes(11)),
            accepted_at=self._now - random.randrange(SECOND),
            payer_ispb=bank,
            receiver_ispb=self._ispb,
            **population.payment(random),
        )

    def _outgoing(self, outbox: AnyTopic) -> Iterator[Outgoing]:
        name = self.lane.name(outbox)
        return (outbox.decode(each.value or b"") for each in self._processor.outputs if each.topic == name)

    def _post(self, message: Outgoing) -> None:
        """Does what the link does with a message of ours."""
        name = message.message_id
        xml = message.unsigned.to_bytes()
        self._processor.emit(*archived(self._ispb, "outgoing", self._now, message.unsigned.definition, name, None, xml))
        report = SendReported("posted", name, message.role, "link", self._now, self._random.randbytes(16).hex())
        self._give(topics.inbox, [HandOver(name, LinkReport(report, message.operation_keys))])

    def _from_spi(self, kind: AnyType, body_type: Any, *fields: object) -> None:
        name = ids.mint_message_id(ids.SPI_ISPB, self._now, self._random.randbytes(11))
        body = body_type(name, self._now, *fields)
        unsigned = envelope.write(kind, kind.versions[-1], body, ids.SPI_ISPB, self._ispb, name, self._now)
        arrived = Arrived(self._signer.sign(unsigned), self._random.randbytes(16).hex(), self._now)
        self._give(topics.inbox, [HandOver(name, arrived)])

    def _give(self, topic: AnyTopic, items: list[Any]) -> None:
        # A round's payments are all over within 10 s or so.
        self._now += self._random.randrange(7 * self._per_message)
        self._work({(topic, 0): items})

    def _work(self, batch: RecordsByInput) -> None:
        while batch:
            for (topic, partition), items in batch.items():
                self._processor.run(topic, partition, items)
            batch = self._processor.handed_over()

    def _commit(self) -> None:
        if self._processor.touched or self._processor.outputs:
            self._committer.commit(self._inputs)
