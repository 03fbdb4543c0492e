"""Redriving and dismissing by cause and period."""

import time
from datetime import UTC, datetime

from msgspec.structs import replace

from cabine.pix.transfers import Payment
from cabine.sandbox import people
from cabine.streams import commit
from cabine.streams.clock import wall_clock
from tests.cabine.conftest import act


def park_unsigned(bank, *amounts_cents):
    client = bank.traffic.client
    before = len(bank.rows("parked", lambda rows: True))
    for cents in amounts_cents:
        payment = Payment(**people.payment(bank.traffic.random, amount_cents=cents))
        commit.produce(client.producer, replace(client.signed(f"unsigned-{cents}", payment, wall_clock()), headers=[]))
    client.flush()
    bank.rows("parked", lambda rows: len(rows) == before + len(amounts_cents))


def test_dismissing_many_shows_their_count_and_amount_and_takes_two_operators(bank):
    operator, second = bank.operator(), bank.operator("second-operator")
    park_unsigned(bank, 1)
    time.sleep(0.01)
    since = datetime.now(UTC).isoformat()
    park_unsigned(bank, 100, 200, 300)
    bank.sandbox.control(f"/raw/{bank.ispb}", b"another cause")
    bank.rows("parked", lambda rows: len(rows) == 5)

    proposed = act(operator, "dismiss", cause="unauthenticated", since=since, reason="a test run").json()
    assert (proposed["state"], proposed["count"], proposed["amount_cents"]) == ("proposed", 3, 600)
    [shown] = bank.rows("proposals")
    assert (shown["arguments"]["count"], shown["arguments"]["amount_cents"]) == (3, 600)
    assert act(operator, "confirm", proposal_id=proposed["proposal_id"]).status_code == 409
    # Nobody has seen this one, so it stays.
    park_unsigned(bank, 400)

    done = act(second, "confirm", proposal_id=proposed["proposal_id"]).json()
    assert (done["state"], done["done"], done["refused"]) == ("done", 3, 0)
    left = bank.rows("parked", lambda rows: len(rows) == 3)
    assert [row["cause"] for row in left] == ["unauthenticated", "not_xml", "unauthenticated"]
    audited = [each for each in bank.traffic.read("audit") if each["action"] == "dismiss" and each["subject"]]
    assert [(each["actor"], '"proposer":"operator"' in each["detail"]) for each in audited] == [
        ("second-operator", True)
    ] * 3


def test_a_redrive_of_many_says_how_each_ended(bank):
    sandbox, operator = bank.sandbox, bank.operator()
    park_unsigned(bank, 500)
    refused = act(operator, "redrive", cause="unauthenticated")
    assert (refused.status_code, "parked again" in refused.json()["detail"]) == (409, True)

    # The core signs with a key that the lane is given only afterwards.
    client = bank.traffic.client
    client._key_id = "2"
    before = [row["cause"] for row in bank.rows("parked")]
    names = [bank.traffic.pay(priority="PAGFRD") for _ in range(3)]
    client.flush()
    client._key_id = "1"
    bank.rows("parked", lambda rows: len(rows) == len(before) + 3)
    sandbox.reconfigure(bank.ispb, {"clients": {"core": {"keys": {"2": {"file": f"{bank.ispb}-core.key"}}}}})
    sandbox.workers[0].stop()
    sandbox.workers[0].start()
    sandbox.workers[0].wait_until_ready()
    result = act(operator, "redrive", cause="unauthenticated").json()
    assert (result["state"], result["done"], result["pending"]) == ("partly_done", 3, 0)
    assert result["refused"] == sum(result["reasons"].values()) == before.count("unauthenticated")
    assert {bank.traffic.outcome(name)["state"] for name in names} == {"settled"}


def test_a_selection_that_makes_no_sense_is_refused_in_words(bank):
    operator = bank.operator()
    for arguments, status, words in (
        ({}, 409, "either `parked_id`"),
        ({"parked_id": "0" * 20, "cause": "error"}, 409, "either `parked_id`"),
        ({"since": "05/01/2027"}, 409, "such as 2027-01-05 14:30"),
        ({"until": "2020-01-01 10:00"}, 404, "No parked record"),
    ):
        response = act(operator, "redrive", **arguments)
        assert (response.status_code, words in response.json()["detail"]) == (status, True)
