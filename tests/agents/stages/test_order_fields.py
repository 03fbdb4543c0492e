"""How a lane treats the branches, keys and documents of orders, and of the payments that come in."""

from hashlib import sha256

import pytest
from msgspec.structs import replace

from cabine.agents.contracts.keys import order_key
from cabine.pix.facts import Party
from cabine.pix.limits import account_key
from cabine.schemas import orders
from tests.harness import ISPB, MemoryLane


@pytest.mark.parametrize(("given", "sent"), [("1", "0001"), ("012", "0012"), ("0001", "0001"), (None, None)])
def test_a_branch_leaves_with_four_digits_and_is_the_same_account(given, sent):
    lane = MemoryLane()
    lane.order("a", lane.payment(payer_branch=given, receiver_branch=given))
    [[payment]] = [body.transactions for body in lane.bodies("pacs.008")]
    assert (payment.payer_branch, payment.receiver_branch) == (sent, sent)
    assert account_key(Party(ISPB, "1", payment.payer_branch, "1")) == account_key(Party(ISPB, "1", given, "1"))


def test_an_order_is_remembered_as_its_client_spelt_it():
    lane = MemoryLane()
    payment = lane.payment(payer_branch="1")
    lane.order("a", payment)
    lane.order("a", payment)
    assert lane.causes() == []
    digest = sha256(orders.body(payment, None)).digest()[:16]
    [stored] = [row for key, row in lane.disks[0].items() if key == b"order:" + order_key("core", "a").encode()]
    assert digest in stored
    lane.order("a", replace(payment, payer_branch="2"))
    assert lane.causes() == ["order_id_reused"]


def test_a_rejection_does_not_quote_the_key():
    lane = MemoryLane()
    lane.order("a", lane.payment(initiation_form="DICT", pix_key="(61) 98888-7777"))
    [rejected] = lane.read("rejected")
    assert (rejected["field"], rejected["code"]) == ("pix_key", "CH16")
    assert "98888" not in rejected["detail"]


def test_an_incoming_payment_is_credited_as_it_came():
    lane = MemoryLane()
    lane.credited(initiation_form="DICT", pix_key="not a key!!", payer_document="0" * 11, receiver_branch="1")
    [settled] = lane.read("settled")
    assert settled["receiver_branch"] == "1"
