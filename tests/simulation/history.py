"""One seeded history: the real stages and the simulator's clearing, with a faulty world between them."""

import heapq
from collections import Counter
from itertools import count
from random import Random
from typing import get_args, get_type_hints

from msgspec import msgpack
from msgspec.structs import replace

from agents import topics
from agents.actions import Approve, Cancel, Refuse
from agents.records import LinkReport
from pix import brasilia, limits
from pix.codes import Rejection
from pix.controls import Brake, Cap, Controls, Regulatory, Rule
from pix.facts import CreditChecked, Party, Screened, SendReported, Taken
from pix.limits import Account
from pix.time import DAY, HOUR, MINUTE, SECOND
from pix.transfers import Return
from sandbox import auditor, people
from sandbox.spi.clearing import Clearing
from sandbox.spi.mail import Mail
from sandbox.spi.switches import Switches
from schemas import contract
from spi import envelope
from spi.signature import Signer, Trust
from streams.state import NEVER
from streams.topic import Kind
from tests.harness import ISPB, NO_SUCH_ENTRY, START, MemoryLane, issued

SCRIPTS = ["1"] * 6 + ["REJECTAC03", "REJECTED05", "TIMEOUT", "LOSTANSWER", "LOSTREJECTION", "NEVERARRIVES"]
SCRIPTS += ["LATEANSWER", "RACING", "DOUBTFUL"]
DELAYS = [0, 0, 0, 20, SECOND, 10 * SECOND, 45 * SECOND, 7 * MINUTE]
PAUSES = [35 * SECOND, 20 * MINUTE, 2 * HOUR, 13 * HOUR]
# What a faulty world may rightly leave parked: word of a payment, or of a message id, that never reached us.
EXPECTED_PARKING = {"unknown_operation", "unknown_message"}
# Early enough that every order of a history is charged to one day.
MORNING = brasilia.midnight(brasilia.day_of(START)) + 6 * HOUR
# One account pays. Its own limit is 2,500 centavos a day, and past 1,500 two approvers are needed.
ACCOUNT = {"payer_document": "00000000191", "payer_account": "77", "payer_branch": "1"}
CONTROLS = Controls(
    rules=[Rule(name="rule", kind="payment", daily_cents=1500, approvals=2)],
    regulatory=Regulatory(company_daily_cents=2500),
    hold_minutes=90,
)
CAPPED = Brake(caps=[Cap(window_seconds=86_400, amount_cents=2200)])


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


class History:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.lane = lane = MemoryLane(
            partitions=random.choice([1, 1, 3]),
            seed=seed,
            start=MORNING,
            checks_credits=random.random() < 0.5,
            controls=random.choice([None, CONTROLS, replace(CONTROLS, brake=CAPPED)]),
            policy={"antifraud_deadline_ms": random.choice([None, 2 * SECOND])},
            stuck_after_ms=random.choice([SECOND, 20 * SECOND, 50 * MINUTE]),
            query_backoff_ms=random.choice([5 * SECOND, MINUTE, 10 * MINUTE]),
        )
        self.switches = random_switches(random)
        mail = Mail(lane.spi_signer, self.switches, random.randbytes)
        self.spi = Clearing({ISPB: Trust([issued(ISPB).certificate])}, {}, None, mail, self.switches)
        self.signer = Signer(*issued(ISPB))
        self.fault_rate = random.choice([0, 0.1, 0.3])
        self.faults_end_at = lane.now + random.choice([MINUTE, 70 * MINUTE])
        self.account_row = b"account:" + limits.account_key(Party(ISPB, "00000000191", "1", "77")).encode()
        self.spent_cents, self.day_ends_at = 0, MORNING + 40 * HOUR
        self.orders, self.seen_by_us, self.trace = {}, set(), []
        self._agenda, self._serial, self._read = [], count(), Counter()
        for _ in range(random.randint(2, 7)):
            self.later(random.choice([0, 0, 5, 3 * SECOND]), random.choice([self.pay, self.be_paid]))

    def later(self, delay_ms, action, *arguments):
        heapq.heappush(self._agenda, (self.lane.now + delay_ms, next(self._serial), action, arguments))

    def fault(self, scale=1.0):
        return self.lane.now < self.faults_end_at and self.random.random() < self.fault_rate * scale

    def delay(self):
        return self.random.choice(DELAYS) if self.fault(2) else self.random.choice([0, 10])

    # The core and the other banks.

    def order(self, transfer):
        order_id = f"order-{len(self.orders)}"
        self.orders[order_id] = transfer.amount_cents
        self.lane.submit(order_id, transfer)
        if self.fault():
            self.later(self.delay(), self.lane.submit, order_id, transfer)

    def pay(self):
        random, end_to_end_id = self.random, self.lane.mint("E", ISPB)
        payment = self.lane.payment(
            amount_cents=1000, receiver_account=random.choice(SCRIPTS), end_to_end_id=end_to_end_id, **ACCOUNT
        )
        self.order(replace(payment, priority=random.choice(["PAGPRI", "PAGFRD"])))
        if self.fault(0.3):
            self.order(payment)
        self._plan_returns(self.be_repaid, end_to_end_id)

    def be_paid(self):
        payment = self.lane.incoming(amount_cents=1000, payer_account=self.random.choice(SCRIPTS))
        self.spi.originate(payment, self.lane.now)
        self._plan_returns(self.give_back, payment.end_to_end_id)

    def _plan_returns(self, action, end_to_end_id):
        delay_ms = self.random.choice([30, SECOND, MINUTE, HOUR])
        for _ in range(self.random.choice([0, 0, 1, 3])):
            self.later(
                delay_ms,
                action,
                Return(self.random.choice([400, 600]), end_to_end_id, description=self.random.choice(SCRIPTS)),
            )

    def give_back(self, transfer):
        self.order(transfer)

    def be_repaid(self, transfer):
        whole = replace(transfer, return_id=self.lane.mint("D"), payer_ispb=people.OTHER_BANK, receiver_ispb=ISPB)
        self.spi.originate(whole, self.lane.now)

    def check_credit(self, key):
        if not self.fault():
            self.lane.publish(topics.operations, key, CreditChecked(self.random.choice([None, None, None, "AC07"])))
        if self.fault():
            self.later(self.delay(), self.check_credit, key)

    def screen(self, key):
        if not self.fault():
            refusal = Rejection("antifraud", "antifraud", "FRAD") if self.random.random() < 0.1 else None
            self.lane.publish(topics.operations, key, Screened("antifraud", refusal))
        if self.fault():
            self.later(self.delay(), self.screen, key)

    def decide(self, name, key):
        action = self.random.choice([Approve(name)] * 6 + [Refuse(name, "no"), Cancel(name)])
        self.lane.give(action, self.random.choice(["first", "second", "third"]), operation_key=key)

    # The link. It follows the real sender's steps, and may die or be paused between any two.

    def take(self, message):
        taker = f"link-{next(self._serial)}"
        if message.needs_taking and self.lane.now < message.send_by:
            for key in message.operation_keys:
                self.lane.publish(topics.operations, key, Taken(taker))
        self.attempt(message, taker)

    def attempt(self, message, taker):
        if self.lane.now >= message.send_by:
            self.report(message, taker, "gave_up")
        elif self.fault(0.7):
            if self.random.random() < 0.8:
                self.later(self.random.choice(PAUSES), self.post, message, taker)
            self.later(self.random.choice([6 * SECOND, 11 * MINUTE]), self.take, message)
        else:
            self.post(message, taker)

    def post(self, message, taker):
        resource_id, now = self.random.randbytes(16).hex(), self.lane.now
        stored, answered = not self.fault(), not self.fault()
        if stored:
            self.later(self.delay(), self.process, self.signer.sign(message.unsigned), resource_id, now)
        if stored and answered:
            self.later(self.delay(), self.report, message, taker, "posted", resource_id)
        else:
            self.report(message, taker, "failed")
            self.later(self.random.choice([100, 20 * SECOND, 11 * MINUTE]), self.attempt, message, taker)

    def report(self, message, taker, result, resource_id=None):
        report = SendReported(result, message.message_id, message.role, taker, self.lane.now, resource_id)
        self.lane.publish(topics.inbox, message.message_id, LinkReport(report, message.operation_keys))

    def process(self, data, resource_id, stored_at):
        self.switches.refuse_next_messages = int(self.fault(0.3))
        self.spi.process(ISPB, data, resource_id, stored_at, self.lane.now)

    def arrive(self, data):
        if b"/pacs.008/" in data or b"/pacs.004/" in data:
            self.seen_by_us.update(each.operation_id for each in envelope.read(data).body().transactions)
        self.lane.deliver(data, envelope.glimpse_message_id(data) if self.random.random() < 0.8 else None)

    def replay(self, topic, record):
        self.lane.queues[topic, record.partition].append(record)

    # The whole.

    def _work(self):
        """One transaction, over any part of what is waiting. It may abort, and its input may come again later."""
        lane, random = self.lane, self.random
        waiting = lane.waiting()
        counts = {
            place: random.randint(1, waiting[place])
            for place in random.sample(list(waiting), random.randint(1, len(waiting)))
        }
        for topic, partition in counts:
            if topic.kind is Kind.STAGE and self.fault(0.2):
                self.later(self.delay(), self.replay, topic, lane.queues[topic, partition][0])
        lane.transact(counts, abort=self.fault(0.3))

    def _dispatch(self):
        lane = self.lane
        for topic in (*topics.ALL_OUTBOXES, topics.credit_checks, topics.fraud_checks, topics.views):
            for record in lane.log[topic][self._read[topic] :]:
                if topic is topics.credit_checks:
                    self.later(self.delay(), self.check_credit, record.key.decode())
                elif topic is topics.fraud_checks:
                    self.later(self.delay(), self.screen, record.key.decode())
                elif topic is topics.views:
                    if record.key.startswith(b"hold/") and record.value:
                        hold = record.key[5:].decode(), lane.lane.open(topic, record)["key"]
                        for _ in range(self.random.randint(0, 3)):
                            self.later(self.random.choice([0, MINUTE, 90 * MINUTE]), self.decide, *hold)
                else:
                    self.later(self.delay(), self.take, lane.lane.open(topic, record))
            self._read[topic] = len(lane.log[topic])
        for _, data in self.spi.mail.collect(lane.now):
            for _ in range(0 if self.fault(0.7) else 1 + self.fault()):
                self.later(self.delay(), self.arrive, data)

    def run(self):
        lane = self.lane
        horizon = lane.now + 3 * DAY
        while lane.now < horizon:
            self.spi.advance(lane.now)
            while self._agenda and self._agenda[0][0] <= lane.now:
                _, _, action, arguments = heapq.heappop(self._agenda)
                self.trace.append((lane.now, action.__name__))
                action(*arguments)
            tick_at = lane.processor.tick()
            lane.flush()
            if busy := bool(lane.waiting()):
                self._work()
            self._dispatch()
            if busy and lane.now < self.day_ends_at:
                rows = (disk.get(self.account_row) for disk in lane.disks)
                spent = [msgpack.decode(row[8:], type=Account).spent for row in rows if row]
                self.spent_cents = sum(
                    cents for each in spent for name, cents in each.items() if name.startswith("daily")
                )
            if busy and not self.fault(0.1):
                continue
            # Time passes, even over waiting records if the worker has stalled.
            times = [tick_at, self.spi.next_due_at or NEVER, self._agenda[0][0] if self._agenda else NEVER]
            lane.now = max(lane.now, min(*times, lane.now + 50 * SECOND if busy else horizon))
        return self.problems()

    def problems(self):
        lane, ledger = self.lane, self.spi.ledger.statement(ISPB)
        # A payment whose every delivery was dropped timed out at the SPI without our ever hearing of it.
        ledger["entries"] = [e for e in ledger["entries"] if e["direction"] == "outgoing" or e["id"] in self.seen_by_us]
        public = (
            [contract(n).decode_rich(r.value) for r in lane.log[topics.BY_NAME[n]]]
            for n in ("settled", "rejected", "events")
        )
        problems = auditor.audit(self.orders, ledger, *public).problems

        returned, entries = Counter(), self.spi.ledger.entries
        for entry in entries.values():
            if isinstance(entry.transfer, Return) and entry.state == "settled":
                returned[entry.transfer.end_to_end_id] += entry.transfer.amount_cents
        for name, cents in returned.items():
            if name not in entries or entries[name].state != "settled" or cents > entries[name].transfer.amount_cents:
                problems.append(f"{cents} centavos were returned of {name}, which is more than it paid")
        problems += [f"an alert: {kind}" for kind in lane.alerts() if kind in ("reconciliation_break", "orphan")]
        problems += [f"parked: {each.text}" for each in lane.parked() if each.cause not in EXPECTED_PARKING]
        problems += self._limit_problems()
        if not problems:
            lane.advance(101 * DAY)
            problems += [
                f"the row {key} outlives its retention"
                for key in lane.rows()
                if not key.startswith((b"state:", b"outflow:"))
            ]
        return problems

    def _limit_problems(self):
        lane, controls = self.lane, self.lane.setup.controls
        paid = lane.read("settled", direction="outgoing")
        if controls.brake and sum(each["amount_cents"] for each in paid) > 2200:
            yield "more than the cap has left"
        approvers = Counter(each["subject"] for each in lane.read("audit", action="approve", result="done"))
        payments = [each for each in paid if each["kind"] == "payment"]
        if controls.rules and 1000 * len(payments) > 2500:
            yield "the account's limit is overspent"
        if controls.rules and 1000 * sum(approvers[each["operation_id"]] < 2 for each in payments) > 1500:
            yield "the rule's limit is overspent without approval"
        if controls.rules and self.spent_cents != 1000 * len(payments):
            yield f"{self.spent_cents} centavos stay charged for {len(payments)} payments"
