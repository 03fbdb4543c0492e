"""The docs' sample records, made by running the real stages through a few short stories.

The clock and the seed are fixed. Only the certificates differ between runs, so all that follows from an XML signature
is left out.
"""

import json
import re
from datetime import date, datetime
from functools import partial

from lxml import etree
from msgspec import to_builtins

from cabine.agents.contracts import actions, topics
from cabine.agents.edges.bank.credit_check import _Verdict as Verdict
from cabine.pix.facts import CreditChecked
from cabine.pix.time import from_datetime
from cabine.schemas import contract, orders
from cabine.spi.messages import pain014
from cabine.streams.topic import Output
from tests.harness import INDIRECT, ISPB, KEY, MemoryLane

# The harness's certificates are valid from 2027-01-01 at the latest, on whatever day they are made.
START = from_datetime(datetime.fromisoformat("2027-01-04T10:00:00-03:00"))
OTHER_BANK = "99999004"
PAYMENT = {
    "amount_cents": 150_00,
    "payer_name": "Maria Silva",
    "payer_document": "00000000191",
    "payer_branch": "0001",
    "payer_account": "123456",
    "receiver_ispb": OTHER_BANK,
    "receiver_document": "12345678909",
    "receiver_branch": "0002",
    "receiver_account": "987654",
    "description": "Aluguel",
}
OMITTED = "..."


def filled(value):
    """Drops the fields that are null or empty, at every depth."""
    if not isinstance(value, dict):
        return value
    return {name: filled(each) for name, each in value.items() if each not in (None, "", [])}


def spelled(value):
    return value.isoformat(timespec="milliseconds") if isinstance(value, datetime) else date.isoformat(value)


def as_json(value, indent=2):
    return f"```json\n{json.dumps(filled(value), indent=indent, ensure_ascii=False, default=spelled)}\n```"


def as_xml(document):
    """Lays out the contents of a Document, with an element that holds a single value on one line."""

    def lines(element, margin):
        text = etree.tostring(element, encoding="unicode")
        if sum(len(each) == 0 for each in element.iter()) == 1:
            return [margin + text]
        inner = [line for child in element for line in lines(child, margin + "  ")]
        return [f"{margin}<{element.tag}>", *inner, f"{margin}</{element.tag}>"]

    return "\n".join(["```xml", *lines(etree.fromstring(document), ""), "```"])


def as_table(events):
    lines = ["| `sequence` | `event` | `status` |", "|---|---|---|"]
    lines += [f"| {each['sequence']} | `{each['event']}` | `{each['status']}` |" for each in events]
    return "\n".join(lines)


class Story:
    """A lane, and the samples taken from it."""

    def __init__(self):
        clients = {"client_keys": {("core", "1"): KEY, ("gateway", "1"): KEY}, "str_gateway": "gateway"}
        self.lane = MemoryLane(seed=1, start=START, checks_credits=True, policy={"has_secondary": True}, setup=clients)
        self.samples = {}
        self.sampled_topics = set()

    def keep(self, name, topic, **replaced):
        """Keeps the topic's latest record, as `cabine tail` decodes it."""
        record = contract(topic.name).decode_rich(self.lane.log[topic][-1].value)
        self.samples[name] = as_json(record | replaced)
        self.sampled_topics.add(topic.name)

    def write_signed(self, topic, client, fields):
        value = contract(topic.name).encode({"lane": ISPB, "client_id": client} | fields)
        headers = orders.sign(value, client, "1", KEY)
        self.lane.write(Output(topic=self.lane.lane.name(topic), partition=0, key=b"", value=value, headers=headers))
        self.lane.settle()

    def order(self, order_id, kind, transfer, context=None):
        """Orders as a core does, with only the fields given. Returns the operation's id."""
        fields = {"order_id": order_id, "issued_at": self.lane.now, "transfer": (f"cabine.{kind}", transfer)}
        self.write_signed(topics.orders, "core", fields | {"context": context})
        return self.lane.read("events", order_id=order_id)[0]["operation_id"]

    def post(self, message_type):
        """Plays the link: ICOM takes the latest message of that type."""
        self.lane.advance(40)
        self.lane.report(self.lane.sent(message_type)[-1], resource_id=self.lane.random.randbytes(16).hex())
        self.lane.advance(800)


def pay(story):
    lane = story.lane
    end_to_end_id = story.order("rent-2027-01", "Payment", PAYMENT)
    story.keep("order", topics.orders)
    story.samples["pacs.008"] = as_xml(lane.sent("pacs.008")[-1].unsigned.document)
    story.post("pacs.008")
    answer = lane.status(end_to_end_id, "ACSC").decode()
    story.samples["pacs.002"] = as_xml(re.search("<Document>(.*)</Document>", answer)[1])
    story.keep("archive", topics.archive, event_id=OMITTED, xml=f"<Envelope {OMITTED}</Envelope>")
    story.keep("settled", topics.settled)
    story.keep("event", topics.events)
    story.samples["outgoing-events"] = as_table(lane.read("events", operation_id=end_to_end_id))


def pay_a_closed_account(story):
    payment = PAYMENT | {"initiation_form": "DICT", "pix_key": "pix@example.com"}
    end_to_end_id = story.order("42", "Payment", payment, context={"user": "maria", "channel": "app"})
    story.keep("order-by-key", topics.orders)
    headers = story.lane.log[topics.orders][-1].headers
    story.samples["headers"] = "\n".join(["```", *(f"{name}: {value.decode()}" for name, value in headers), "```"])
    story.post("pacs.008")
    story.lane.status(end_to_end_id, "RJCT", "AC07")
    story.keep("rejected", topics.rejected)


def receive_and_refund(story):
    lane = story.lane
    payment = lane.incoming(**PAYMENT | {"payer_ispb": OTHER_BANK, "receiver_ispb": ISPB})
    end_to_end_id = payment.end_to_end_id
    lane.receive(payment)
    story.samples["credit-check"] = as_json(lane.opened(topics.credit_checks)[-1].request)
    for name, verdict in ("accept", Verdict(accept=True)), ("refuse", Verdict(accept=False, code="AC03")):
        story.samples[f"credit-check-{name}"] = as_json(to_builtins(verdict), indent=None)
    lane.publish(topics.operations, end_to_end_id, CreditChecked(code=None))
    story.post("pacs.002")
    lane.status(end_to_end_id, "ACCC")
    story.keep("credit", topics.settled)
    story.samples["incoming-events"] = as_table(lane.read("events", operation_id=end_to_end_id))

    refund = {"amount_cents": 50_00, "end_to_end_id": end_to_end_id, "return_reason": "MD06"}
    return_id = story.order("refund-7", "Return", refund)
    story.keep("return", topics.orders)
    story.post("pacs.004")
    lane.status(return_id, "ACSC", payment=end_to_end_id)


def charge(story):
    lane = story.lane
    fields = {
        "recurrence_id": f"RR{ISPB}2027010100000000001",
        "transaction_id": "academia2027010000000000042",
        "amount_cents": 99_90,
        "due_date": "2027-01-10",
        "payer_document": "00000000191",
        "payer_ispb": OTHER_BANK,
        "receiver_ispb": ISPB,
        "receiver_document": "11222333000181",
        "receiver_account": "555001",
    }
    instruction = {"instruction_id": "gym-2027-01", "issued_at": lane.now, "body": ("cabine.Charge", fields)}
    story.write_signed(topics.instructions, "core", instruction)
    story.keep("instruction", topics.instructions)
    story.post("pain.013")
    [sent] = lane.bodies("pain.013")[-1].transactions
    answer = pain014.ChargeAnswer(
        status="ACSP",
        decided_at=lane.now,
        end_to_end_id=sent.end_to_end_id,
        transaction_id=sent.transaction_id,
        receiver_ispb=ISPB,
        receiver_document=sent.receiver_document,
    )
    lane.from_spi(pain014.TYPE, partial(pain014.ChargeAnswers, transactions=[answer]))
    story.keep("notice", topics.notices)


def operate(story):
    lane = story.lane
    lane.by_two(actions.FundParticipant(ispb=INDIRECT, amount_cents=10_000_00))
    story.keep("position", topics.positions)

    requested = lane.by_two(actions.RequestLiquidity(code="LPI0001", amount_cents=500_000_00))
    story.keep("str-request", topics.str_requests)
    reply = {"control_number": requested["control_number"], "settled": True, "situation": "1", "at": lane.now}
    story.write_signed(topics.str_replies, "gateway", reply | {"str_number": "STR20270104000000001"})
    story.keep("str-reply", topics.str_replies)

    lane.command(actions.Stop(reason="a client's key has leaked"), actor="ana")
    story.keep("audit", topics.audit)
    story.keep("alert", topics.alerts)


def samples():
    """Each sample as Markdown, by the name that a page gives in its `generated` marker."""
    story = Story()
    for tell in (pay, pay_a_closed_account, receive_and_refund, charge, operate):
        tell(story)
    lane = story.lane
    assert lane.causes() == [], "a story's record was parked"
    assert [each["cause"] for each in lane.read("rejected")] == ["refused"], "a story's order was rejected"
    assert story.sampled_topics == {topic.name for topic in topics.PUBLIC}, "every public topic needs a sample"
    return story.samples
