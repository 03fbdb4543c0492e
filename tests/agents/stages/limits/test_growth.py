"""An order's work does not grow with the number of rules, nor with its batch."""

from random import Random

import pytest
from msgspec import convert

from cabine.agents.contracts.actions import Approve, SetControls
from cabine.pix import rule_index
from cabine.pix.controls import Controls, Hours, Rule
from cabine.pix.facts import Party, Screening
from cabine.pix.time import DAY, HOUR
from cabine.pix.transfers import Context, Payment, Return
from tests.harness import NO_CONTROLS, START, MemoryLane

ACCOUNT = {"payer_document": "00000000191", "payer_account": "1", "amount_cents": 100}


@pytest.mark.parametrize("seed", range(30))
def test_the_index_finds_the_rule_that_trying_them_all_would(seed):
    random = Random(seed)
    choices = {
        "user": ["Ana", " ana", "bia"],
        "group": ["a", "B", "c"],
        "client": ["core", "other"],
        "institution": ["11111111", "22222222"],
        "kind": ["payment", "return"],
        "days": ["business", "other"],
        "start": ["06:00", "20:00"],
        "end": ["06:00", "20:01"],
    }
    rules = [
        {"name": str(number)} | {name: random.choice(each) for name, each in choices.items() if random.random() < 0.35}
        for number in range(random.randint(1, 40))
    ]
    controls = convert({"rules": rules}, Controls)
    for _ in range(50):
        party = Party(random.choice(choices["institution"]), "", None, "")
        context = Context(random.choice([None, "ANA", "bia"]), random.sample(["A", "b", "d"], random.randint(0, 3)))
        transfer = random.choice([Payment(1), Return(1)])
        order = Screening("", transfer, party, party, random.choice(choices["client"]), context, deadline_at=0)
        at = START + random.randrange(7 * DAY)
        fitting = (rule for rule in controls.rules if rule_index.mismatch(rule, order, at, []) is None)
        assert controls.rule_index.find(order, at) == max(fitting, key=rule_index.precedence, default=None)


def test_an_order_looks_at_one_rule_of_a_thousand(monkeypatch):
    rules = [Rule(name=str(number), user=f"user-{number}", maximum_cents=number) for number in range(1000)]
    lane = MemoryLane()
    lane.by_two(SetControls(Controls(rules=rules, regulatory=NO_CONTROLS.regulatory)))
    lane.order("first")
    looked_at = []
    day_of = Hours.day_of
    monkeypatch.setattr(Hours, "day_of", lambda self, at: looked_at.append(self.name) or day_of(self, at))
    monkeypatch.setattr(Controls, "__post_init__", lambda self: looked_at.append("decoded again"))
    lane.order("over", lane.payment(amount_cents=501), context=Context("user-500"))
    assert lane.outcomes(order_id="over") == [("rejected", "AM02")]
    assert set(looked_at) == {"500"}


def test_a_large_batch_has_no_large_row_and_leaves_whole_after_its_last_approval():
    rule = Rule(name="boss", user="boss", maximum_cents=1, approvals=1)
    lane = MemoryLane(controls=Controls(rules=[rule], regulatory=NO_CONTROLS.regulatory))
    size = 95
    for number in range(size):
        context = Context("boss" if number in (3, 94) else None, batch_id="payroll", batch_size=size)
        lane.submit(str(number), lane.payment(**ACCOUNT), context=context)
    lane.advance(HOUR)
    assert max(len(row) for key, row in lane.disks[0].items() if key.startswith(b"batch")) < 1000
    held = {name: view for name, view in lane.views("hold").items() if view["state"] == "held"}
    for name, view in reversed(held.items()):
        assert not lane.sent("pacs.008")
        lane.command(Approve(name), operation_key=view["key"])
    assert len(held) == 2
    assert sum(len(message.operation_keys) for message in lane.sent("pacs.008")) == size
