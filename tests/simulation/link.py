"""The link and the network, between the lane's outboxes and the simulator's clearing.

The link follows the real sender's steps, and may die or be paused between any two. The network delays, repeats and
loses what the SPI sends.
"""

from itertools import count
from typing import get_args, get_type_hints

from cabine.agents.contracts import topics
from cabine.agents.contracts.records import LinkReport
from cabine.pix.brake import LaneState
from cabine.pix.facts import SendReported, Taken
from cabine.pix.time import HOUR, MINUTE, SECOND
from cabine.sandbox.simulator.clearing import Clearing
from cabine.sandbox.simulator.mail import Mail
from cabine.sandbox.simulator.switches import Switches
from cabine.spi import envelope
from cabine.spi.signature import Signer, Trust
from tests.harness import INDIRECT, ISPB, NO_SUCH_ENTRY, issued

PAUSES = [35 * SECOND, 20 * MINUTE, 2 * HOUR, 13 * HOUR]


def random_switches(random):
    choices = {name: get_args(kind) for name, kind in get_type_hints(Switches).items() if get_args(kind)}
    return Switches(
        **{name: random.choice(values) for name, values in choices.items()},
        no_such_entry_text=random.choice(
            [NO_SUCH_ENTRY, "NAO EXISTE LANCAMENTO com o identificador da operacao solicitado"]
        ),
        confirms_receivers_rejection=random.random() < 0.5,
        transactions_per_message=random.choice([1, 10]),
        deliver_twice=random.random() < 0.1,
        late_answer_ms=random.choice([MINUTE, 2 * HOUR]),
    )


class Link:
    def __init__(self, world):
        self.world = world
        self.lane = world.lane
        self.random = world.random
        self.switches = random_switches(self.random)
        mail = Mail(self.lane.spi_signer, self.switches, self.random.randbytes)
        self.spi = Clearing({ISPB: Trust([issued(ISPB).certificate])}, {INDIRECT: ISPB}, None, mail, self.switches)
        self.lane_state = LaneState()
        # The incoming operations of which some delivery has reached the lane.
        self.delivered = set()
        self._signer = Signer(*issued(ISPB))
        self._takers = count()
        self._secondary_ids = set()

    def see_message(self, outbox, message):
        if outbox in topics.OUTBOXES["secondary"]:
            self._secondary_ids.add(message.message_id)
        self.world.later(self.world.delay(), self.take, message)

    def take(self, message):
        taker = f"link-{next(self._takers)}"
        if message.needs_taking and not self._is_barred(message):
            for key in message.operation_keys:
                self.lane.publish(topics.operations, key, Taken(taker))
        self.attempt(message, taker)

    def _is_barred(self, message):
        was_stopped = self.lane_state.stopped or message.created_at < self.lane_state.braked_at
        return self.lane.now >= message.send_by or (message.role == "transfer" and was_stopped)

    def attempt(self, message, taker):
        world = self.world
        if self._is_barred(message):
            self.report(message, taker, "gave_up")
        elif world.fault(0.7):
            if self.random.random() < 0.8:
                world.later(self.random.choice(PAUSES), self.post, message, taker)
            world.later(self.random.choice([6 * SECOND, 11 * MINUTE]), self.take, message)
        else:
            self.post(message, taker)

    def post(self, message, taker):
        world = self.world
        resource_id = self.random.randbytes(16).hex()
        is_stored = not world.fault()
        is_answered = not world.fault()
        if is_stored:
            world.later(world.delay(), self.process, message, resource_id, self.lane.now)
        if is_stored and is_answered:
            world.later(world.delay(), self.report, message, taker, "posted", resource_id)
        else:
            self.report(message, taker, "failed")
            world.later(self.random.choice([100, 20 * SECOND, 11 * MINUTE]), self.attempt, message, taker)

    def report(self, message, taker, result, resource_id=None):
        report = SendReported(result, message.message_id, message.role, taker, self.lane.now, resource_id)
        self.lane.publish(topics.inbox, message.message_id, LinkReport(report, message.operation_keys))

    def process(self, message, resource_id, stored_at):
        sender = f"{ISPB}/secondary" if message.message_id in self._secondary_ids else ISPB
        self.switches.refuse_next_messages = int(self.world.fault(0.3))
        self.spi.process(sender, self._signer.sign(message.unsigned), resource_id, stored_at, self.lane.now)

    def collect_mail(self):
        world = self.world
        for _, data in self.spi.mail.collect(self.lane.now):
            for _ in range(0 if world.fault(0.7) else 1 + world.fault()):
                world.later(world.delay(), self.arrive, data)

    def arrive(self, data):
        if b"/pacs.008/" in data or b"/pacs.004/" in data:
            self.delivered.update(each.operation_id for each in envelope.read(data).body().transactions)
        self.lane.deliver(data, envelope.glimpse_message_id(data) if self.random.random() < 0.8 else None)
