"""The bank's core and its customers, with the other banks that pay them."""

from msgspec.structs import replace

from cabine.agents.contracts import topics
from cabine.pix import documents
from cabine.pix.codes import Rejection
from cabine.pix.facts import CreditChecked, Screened
from cabine.pix.time import DAY, HOUR, MINUTE, SECOND
from cabine.pix.transfers import Context, Payment, Return
from cabine.sandbox import people
from cabine.sandbox.simulator.ledger import Entry
from cabine.schemas import orders
from tests.harness import INDIRECT, ISPB
from tests.simulation.world import MIDNIGHT

# The words that force a payment's fate at the simulator. "1" is a plain account.
SCRIPTS = ["1"] * 9 + ["REJECTAC03", "REJECTED05", "TIMEOUT", "LOSTANSWER", "LOSTREJECTION", "NEVERARRIVES"]
SCRIPTS += ["LATEANSWER", "RACING", "DOUBTFUL"]
# The people who pay, by account. The second is there to spoil a batch, and the third banks with the participant.
MAIN_ACCOUNT, OTHER_ACCOUNT, INDIRECT_ACCOUNT = "77", "78", "79"
PAYERS = {
    account: {
        "payer_ispb": ispb,
        "payer_document": documents.with_check_digits(f"{account:0>9}"),
        "payer_branch": "1",
        "payer_account": account,
    }
    for account, ispb in ((MAIN_ACCOUNT, ISPB), (OTHER_ACCOUNT, ISPB), (INDIRECT_ACCOUNT, INDIRECT))
}
PERSON = documents.with_check_digits("123456789")


class Core:
    def __init__(self, world, spi):
        self.world = world
        self.lane = world.lane
        self.random = random = world.random
        self.spi = spi
        # Each order's amount, by its id.
        self.orders = {}
        # The payments that another cabine has sent, by EndToEndId; and those of them that the lane has yet to hear of.
        self.paid_elsewhere = {}
        self._unheard_of = set()
        self._share_to_people = 1 if "nightfall" in world.features else random.choice([0, 0.5, 1])
        self.account = INDIRECT_ACCOUNT if "participant" in world.features else MAIN_ACCOUNT

        for _ in range(random.randint(2, 6)):
            world.sometime(random.choice([self.pay, self.pay, self.be_paid]))
        for feature, action in (("batches", self.pay_batch), ("schedules", self.schedule)):
            for _ in range(random.randint(1, 2) if feature in world.features else 0):
                world.sometime(action)
        if "nightfall" in world.features and random.random() < 0.5:
            self.pay_batch_across_nightfall()
        if "other cabine" in world.features:
            world.sometime(self.pay_elsewhere)

    # Orders.

    def order(self, transfer, **context):
        order_id = f"order-{len(self.orders)}"
        self.orders[order_id] = transfer.amount_cents
        context["user"] = self.random.choice([None, None, "first"])
        facts = {"id": order_id, "cents": transfer.amount_cents} | context
        if isinstance(transfer, Payment):
            facts |= {"account": transfer.payer_account, "to_person": transfer.receiver_document == PERSON}
        self.world.journal.append(("order", facts))
        self.submit(order_id, transfer, Context(**context))
        if self.world.fault():
            self.world.later(self.world.delay(), self.submit, order_id, transfer, Context(**context))

    def submit(self, order_id, transfer, context):
        key_id = self.random.choice("12")
        value = orders.encode(orders.Order(ISPB, "core", order_id, self.lane.now, transfer, context))
        self.lane.put_on_orders(value, orders.sign(value, "core", key_id, self.world.core_keys["core", key_id]))

    def _payment(self, **changes):
        random = self.random
        fields = PAYERS[self.account] | {
            "amount_cents": random.choice([500, 1000, 1000, 1000, 2000]),
            "receiver_account": random.choice(SCRIPTS),
            "priority": random.choice(["PAGPRI", "PAGFRD"]),
        }
        if random.random() < self._share_to_people:
            fields["receiver_document"] = PERSON
        return self.lane.payment(**fields | changes)

    def pay(self):
        payment = self._payment(end_to_end_id=self.lane.mint("E", ISPB))
        self.order(payment)
        if self.world.fault(0.3):
            self.order(payment)
        self._plan_returns(self.be_repaid, payment)

    def _date(self):
        """Soon, in the coming night, in its small hours, or days ahead."""
        now = self.lane.now
        tonight = [MIDNIGHT + hour * HOUR for hour in (21, 23, 27) if MIDNIGHT + hour * HOUR > now]
        return self.random.choice([now + 10 * MINUTE, now + 2 * HOUR, now + 2 * DAY, *tonight])

    def schedule(self):
        self.order(self._payment(priority="PAGAGD"), send_at=self._date())

    def pay_batch(self):
        random = self.random
        size = random.choice([2, 2, 3])
        context = {"batch_id": f"batch-{random.randbytes(4).hex()}", "batch_size": size}
        changes = {"amount_cents": random.choice([500, 1000, 1000])}
        if "participant" in self.world.features and random.random() < 0.5:
            # The position often covers one of these, and not all.
            changes["amount_cents"] = 1400
        if random.random() < 0.3:
            context["send_at"] = self._date()
            changes["priority"] = "PAGAGD"
        members = [self._payment(**changes) for _ in range(size)]
        flaw = random.choice([None] * 7 + ["incomplete", "invalid", "mixed"])
        if flaw == "incomplete":
            members.pop()
        elif flaw == "invalid":
            members[0] = replace(members[0], receiver_document="12345678900")
        elif flaw == "mixed":
            members[0] = replace(members[0], **PAYERS[OTHER_ACCOUNT])
        for member in members:
            self.world.later(
                random.choice([0, 0, SECOND, 20 * MINUTE, 20 * MINUTE]), self.order_member, member, context
            )

    def pay_batch_across_nightfall(self):
        context = {"batch_id": "batch-at-nightfall", "batch_size": 2}
        for delay_ms in (0, 11 * MINUTE):
            payment = self._payment(amount_cents=self.random.choice([500, 1000]))
            self.world.later(delay_ms, self.order_member, payment, context)

    def order_member(self, payment, context):
        self.order(payment, **context)

    # What comes in, and returns both ways.

    def be_paid(self):
        script = self.random.choice(SCRIPTS)
        ispb = PAYERS[self.account]["payer_ispb"]
        payment = self.lane.incoming(amount_cents=1000, payer_account=script, receiver_ispb=ispb)
        self.spi.originate(payment, self.lane.now)
        self._plan_returns(self.give_back, payment)

    def _plan_returns(self, action, payment):
        random = self.random
        delay_ms = random.choice([30, SECOND, MINUTE, HOUR])
        for _ in range(random.choice([0, 1, 3]) if "returns" in self.world.features else 0):
            transfer = Return(random.choice([400, 600]), payment.end_to_end_id, description=random.choice(SCRIPTS))
            self.world.later(delay_ms, action, transfer)

    def give_back(self, transfer):
        self.order(transfer)

    def be_repaid(self, transfer):
        ispb = PAYERS[self.account]["payer_ispb"]
        whole = replace(transfer, return_id=self.lane.mint("D"), payer_ispb=people.OTHER_BANK, receiver_ispb=ispb)
        self.spi.originate(whole, self.lane.now)

    # A payment that another cabine has sent, and that the core orders again once the lane has it as an orphan.

    def pay_elsewhere(self):
        now, end_to_end_id = self.lane.now, self.lane.mint("E", ISPB)
        payment = self.lane.payment(end_to_end_id=end_to_end_id, payer_ispb=ISPB, accepted_at=now)
        entry = self.spi.ledger.entries[end_to_end_id] = Entry(payment, ISPB, None, "", now)
        self.spi.ledger.block(entry)
        self.spi.ledger.close(entry, None, now)
        self.paid_elsewhere[end_to_end_id] = payment
        self._unheard_of.add(end_to_end_id)
        self.report_entry(entry)

    def report_entry(self, entry):
        if entry.transfer.end_to_end_id in self._unheard_of:
            self.spi.mail.entry(ISPB, self.lane.mint("M", ISPB), entry)
            self.world.later(10 * MINUTE, self.report_entry, entry)

    def see_orphan(self, end_to_end_id):
        if end_to_end_id in self._unheard_of:
            self._unheard_of.remove(end_to_end_id)
            self.world.later(SECOND, self.order, self.paid_elsewhere[end_to_end_id])

    # The core's services. Either may be silent, or answer twice.

    def check_credit(self, key):
        if not self.world.fault():
            self.lane.publish(topics.operations, key, CreditChecked(self.random.choice([None, None, None, "AC07"])))
        if self.world.fault():
            self.world.later(self.world.delay(), self.check_credit, key)

    def screen(self, key):
        if not self.world.fault():
            refusal = Rejection("antifraud", "antifraud", "FRAD") if self.random.random() < 0.1 else None
            self.lane.publish(topics.operations, key, Screened("antifraud", refusal))
        if self.world.fault():
            self.world.later(self.world.delay(), self.screen, key)
