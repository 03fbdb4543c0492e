"""The API on a running sandbox."""

import csv
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from confluent_kafka import Producer
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from cabine.agents.contracts import topics
from cabine.api.endpoints import ENDPOINTS
from cabine.api.routing import MAX_BODY_BYTES
from cabine.pix import brasilia
from cabine.sandbox.servers.children import HOST, free_port, wait_for
from cabine.streams import commit
from cabine.streams.clock import wall_clock
from tests.cabine.conftest import act

pytestmark = pytest.mark.on_both_databases


def test_the_same_order_gives_the_first_result_and_another_body_409(bank):
    # An API that has only just started is behind, and says of no order that it does not exist.
    assert wait_for(lambda: "cabine-behind" not in bank.core.get("/orders/unknown").headers, 20)
    order = bank.order(order_id="a/b c?", context={"user": "someone"})
    accepted = bank.core.post("/payments", json=order)
    assert bank.core.post("/payments", json=order | {"amount_cents": 1}).status_code == 409
    first, again = (bank.core.post("/payments", params={"wait": 20}, json=order) for _ in range(2))
    assert accepted.status_code == 202
    assert first.status_code == 200
    assert first.json()["status"] == "settled"
    assert first.json() == again.json() == bank.core.get("/orders/a%2Fb%20c%3F").json()
    conflict = bank.core.post("/payments", json=order | {"context": None})
    assert conflict.status_code == 409
    assert conflict.headers["content-type"] == "application/problem+json"
    assert conflict.json()["field"] == "order_id"
    assert bank.core.get("/orders/unknown").status_code == 404
    assert [each["order_id"] for each in bank.traffic.read("settled")].count("a/b c?") == 1


def test_an_order_sent_over_kafka_is_known_to_the_api(bank):
    order_id = bank.traffic.pay()
    assert bank.core.get(f"/orders/{order_id}", params={"wait": 20}).json()["outcome"]["order_id"] == order_id
    assert bank.core.post("/payments", json=bank.order(order_id=order_id)).status_code == 409


def test_a_batch_of_payments_and_returns_and_a_conflict_sends_none(bank):
    credit = bank.traffic.receive(amount_cents=500)
    bank.traffic.outcome(credit)
    payments = [bank.order(), bank.order(receiver_account="REJECTAC03"), bank.order(initiation_form="DICT")]
    body = {"payments": payments, "returns": [{"order_id": "back", "end_to_end_id": credit, "amount_cents": 200}]}
    results = bank.core.post("/batches", params={"wait": 20}, json=body).json()["results"]
    ends = [(each["status"], each["outcome"].get("code"), each["outcome"].get("field")) for each in results]
    assert ends == [
        ("settled", None, None),
        ("rejected", "AC03", None),
        ("rejected", "CH16", "pix_key"),
        ("settled", None, None),
    ]
    detail = bank.core.get(f"/operations/{credit}").json()
    assert detail["events"][-1]["returnable_cents"] == 300
    assert detail["returns"][0]["order_id"] == "back"

    fresh = bank.order()
    refused = bank.core.post("/batches", json={"payments": [fresh, payments[0] | {"amount_cents": 1}]})
    assert refused.status_code == 409
    assert refused.json()["field"] == "payments[1].order_id"
    assert bank.core.get(f"/orders/{fresh['order_id']}").status_code == 404


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"amount_cents": "1"}, "amount_cents"),
        ({"payer_document": "123.456.789-09"}, "payer_document"),
        ({"receiver_ispb": "99999004\n"}, "receiver_ispb"),
        ({"ammount": 1}, "ammount"),
        ({"context": {"groups": [1]}}, "context.groups[0]"),
        ({"accepted_at": "2027-01-05T12:00:00"}, "accepted_at"),
    ],
)
def test_a_problem_names_its_field(bank, change, field):
    response = bank.core.post("/payments", json=bank.order(**change))
    assert response.status_code == 422
    assert response.json()["field"] == field
    assert response.json()["status"] == 422


def test_a_body_that_is_too_large_or_not_json_is_refused(bank):
    for content, status in ((b" " * (MAX_BODY_BYTES + 1), 413), (b"{", 400), (b'{"order_id": "\xff"}', 400)):
        assert bank.core.post("/payments", content=content).status_code == status


def test_every_route_needs_a_token_and_a_role_in_the_lane(bank):
    other_core = bank.sandbox.api_key(bank.sandbox.options.lanes[1])
    for token, status in (
        (None, 401),
        (bank.token("operator")[:-2], 401),
        (bank.token("nobody"), 401),
        (bank.token("outsider"), 403),
        (other_core, 403),
    ):
        with bank.client(token) as client:
            for endpoint in ENDPOINTS:
                path = re.sub(r"{.*?}", "x", endpoint.path)
                assert client.request(endpoint.method, path, json={}).status_code == status, path


def test_each_role_can_do_its_own_work_and_no_other(bank):
    viewer = bank.operator("viewer")
    operator = bank.operator()
    assert viewer.get("/lists/parked").status_code == 200
    assert bank.core.get("/lists/parked").status_code == 403
    assert act(viewer, "check-balance").status_code == 403
    assert act(bank.core, "check-balance").status_code == 403
    assert act(operator, "check-balance").status_code == 200
    assert operator.post("/payments", json=bank.order()).status_code == 403
    seen = {(each["actor"], each["action"], each["result"]) for each in bank.traffic.read("audit")}
    assert {("viewer", "check-balance", "denied"), ("operator", "check-balance", "done")} <= seen


def test_one_search_finds_a_payment_by_each_of_its_ids_and_viewing_it_is_audited(bank):
    result = bank.pay()
    viewer = bank.operator("viewer")
    name = result["operation_id"]
    assert wait_for(lambda: len(viewer.get(f"/operations/{name}").json()["messages"]) == 2, 10)
    detail = viewer.get(f"/operations/{name}").json()
    last = next(event for event in detail["events"] if event["event"] == "settled_by_spi")
    for text in (
        name,
        result["order_id"],
        detail["messages"][0]["message_id"],
        last["message_id"],
        last["resource_id"],
    ):
        assert name in [
            each["operation_id"] for each in viewer.get("/search", params={"q": f" {text} "}).json()["operations"]
        ]
    assert name in viewer.get(f"/messages/{last['message_id']}").text
    assert bank.core.get(f"/messages/{last['message_id']}").status_code == 403
    views = {
        each["subject"] for each in bank.traffic.read("audit") if (each["actor"], each["action"]) == ("viewer", "view")
    }
    assert {name, last["message_id"]} <= views


def test_asking_the_spi_now_gives_each_answer_and_ends_a_stuck_payment(bank):
    def ask(name, wait=10):
        return bank.core.post("/actions/ask", params={"wait": wait}, json={"operation_id": name}).json()

    order = bank.order(receiver_account="LOSTANSWER")
    name = bank.core.post("/payments", params={"wait": 1}, json=order).json()["operation_id"]
    found = ask(name)
    assert found["answer"] == "found"
    assert found["status"] == "BOOK"
    assert found["amount_cents"] == order["amount_cents"]
    assert bank.core.get(f"/orders/{order['order_id']}", params={"wait": 10}).json()["status"] == "settled"
    assert ask(name[:-3] + "xxx")["answer"] == "not_found"
    assert ask("E1")["answer"] == "invalid_id"
    bank.sandbox.switch(refuse_next_messages=1)
    assert ask(name)["answer"] == "error"
    bank.sandbox.switch(down=True)
    assert ask(name, 0.3)["answer"] == "timed_out"
    bank.sandbox.switch(down=False)


def test_the_statement_and_the_balance_are_compared_with_ours(bank, cabine):
    def ops(*words, operator="operator"):
        environment = {
            "CABINE_API": bank.sandbox.api_url,
            "CABINE_LANE": bank.ispb,
            "CABINE_TOKEN": bank.token(operator),
        }
        return cabine("ops", *words, **environment)[1][-1]

    def differences():
        ops("check-balance")
        fetched = ops("fetch-statement", f"day={brasilia.day_of(wall_clock())}")
        bank.rows(
            "statements",
            lambda rows: any(
                each["entries"] == fetched["entries"] and each["differences"] is not None for each in rows
            ),
        )
        return {each["operation_id"]: each["difference"] for each in ops("differences")["rows"]}

    bank.pay()
    assert differences() == {}
    [ours, reading, *_] = bank.rows("balance")
    assert reading["difference_cents"] == 0
    assert ours["ours_cents"] == reading["available_cents"]

    name = bank.orphan()
    bank.rows("orphans")
    proposal = ops("release-orphan", f"operation_id={name}", "statement=line 7")["proposal_id"]
    assert "cannot confirm" in ops("confirm", proposal)["error"]
    assert ops("confirm", proposal, operator="second-operator")["status"] == "settled"
    unheard = bank.core.post("/payments", params={"wait": 1}, json=bank.order(receiver_account="LOSTANSWER")).json()
    assert differences() == {name: "only_ours", unheard["operation_id"]: "only_theirs"}
    bank.rows("alerts", lambda rows: any(each["kind"] == "statement_differs" for each in rows))
    # Nobody asks the SPI about the payment but the lane itself.
    assert bank.core.get(f"/orders/{unheard['order_id']}", params={"wait": 20}).json()["status"] == "settled"


def test_a_flood_of_one_cause_is_delivered_as_one_message(bank):
    for _ in range(8):
        bank.traffic.client.producer.produce(bank.traffic.client.topic, b"garbage")
    bank.traffic.client.flush()
    assert wait_for(lambda: any("parked (1)" in each["title"] for each in bank.notices), 15)
    assert len(bank.rows("parked", lambda rows: len(rows) == 8)) == 8
    assert sum("parked" in each["title"] for each in bank.notices) == 1


def test_a_formula_stays_text_in_csv(bank):
    name = bank.pay(payer_name="=SUM(A1)", order_id="@cmd")["operation_id"]
    rows = csv.DictReader(bank.operator().get("/lists/outcomes.csv").content.decode("utf-8-sig").splitlines())
    assert [(row["payer_name"], row["order_id"]) for row in rows if row["operation_id"] == name] == [
        ("'=SUM(A1)", "'@cmd")
    ]


def test_probes_metrics_and_logs(bank):
    [worker, _] = bank.sandbox.workers
    port = free_port()
    worker.stop(signal.SIGTERM)
    worker.command += ["--probes", str(port)]
    worker.start()
    worker.wait_until_ready()
    bank.pay()
    samples = {}
    for each in (port, bank.sandbox.probe_port):
        with httpx.Client(base_url=f"http://{HOST}:{each}", trust_env=False) as probes:
            assert [probes.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
            for family in text_string_to_metric_families(probes.get("/metrics").text):
                samples |= {
                    (s.name, *sorted(set(s.labels.values()) - {bank.ispb})): s.value
                    for s in family.samples
                    if s.labels.get("lane") == bank.ispb
                }
    settled = [each for each in bank.traffic.read("settled") if each["direction"] == "outgoing"]
    assert samples["cabine_settled_cents_total", "outgoing"] == sum(each["amount_cents"] for each in settled)
    assert samples["cabine_service_level_seconds_bucket", "10.0", "payer_side"] >= 1
    assert samples["cabine_link_up",] == 1
    assert samples["cabine_records_handled_total", "0", "orders"] == 1
    assert all("message" in json.loads(line) for line in worker.log.read_text().splitlines())


def test_a_forged_outcome_does_not_reach_the_api_and_a_deleted_projection_is_rebuilt(bank):
    result = bank.pay()
    operator = bank.operator()
    before = operator.get("/lists/outcomes").json()
    invented = {"operation_id": "forged", "finished_at": wall_clock(), "settled_at": 0, "accounting_date": 0}
    forged = bank.traffic.lane.output(topics.settled, "", bank.traffic.read("settled")[0] | invented)
    commit.produce(bank.traffic.client.producer, replace(forged, headers=[]))
    # An open transaction keeps the rebuild from reaching the end.
    blocker = Producer(bank.traffic.lane.cluster.transactional_producer("blocker") | {"transaction.timeout.ms": 60_000})
    blocker.init_transactions()
    blocker.begin_transaction()
    commit.produce(blocker, forged)
    blocker.flush()
    assert bank.sandbox.api.stop(signal.SIGTERM) == 0
    if bank.sandbox.options.postgresql:
        bank.sandbox.postgresql.execute(f"DROP SCHEMA lane_{bank.ispb} CASCADE")
    else:
        (bank.sandbox.settings.data_dir / f"projection-{bank.ispb}.sqlite").unlink()
    bank.sandbox.api.start()
    bank.sandbox.api.wait_until_ready()
    assert operator.get("/lists/outcomes").headers["cabine-behind"] == "true"
    assert bank.core.get("/orders/unknown").json()["type"] == "urn:cabine:behind"
    assert bank.core.post("/payments", json=bank.order(order_id=result["order_id"])).status_code == 409
    blocker.abort_transaction()
    assert wait_for(lambda: "cabine-behind" not in operator.get("/overview").headers, 20)
    assert operator.get("/lists/outcomes").json() == before
    assert bank.core.get(f"/orders/{result['order_id']}").json() == result


def test_controls_are_worked_through_the_api_and_explained(bank, cabine):
    operator = bank.operator()
    second = bank.operator("second-operator")

    def explain(*options):
        arguments = "rules", "explain", "--amount", "20.000,00", "--config", bank.sandbox.config, "--lane", bank.ispb
        [found] = cabine(*arguments, *options)[1]
        return found["rule"], found["decision"], [each["why"] for each in found["rules"]]

    orders = [bank.order(amount_cents=20_000_00, context={"user": "operator"}) for _ in range(2)]
    bank.core.post("/batches", json={"payments": orders})
    kept, dropped = (each["operation_id"] for each in bank.rows("held", lambda rows: len(rows) == 2))
    assert act(bank.core, "approve", operation_id=kept).status_code == 403
    assert act(operator, "approve", operation_id=kept).status_code == 409, "its maker approved it"
    assert act(second, "approve", operation_id=kept).status_code == 200
    assert act(second, "approve", operation_id=kept).status_code == 409, "it was approved twice"
    assert act(bank.core, "cancel", operation_id=dropped).status_code == 200
    assert {bank.core.get(f"/orders/{each['order_id']}?wait=10").json()["status"] for each in orders} == {
        "settled",
        "rejected",
    }

    account = {"payer_document": "00000000191", "payer_account": "5", "payer_branch": "1"}
    act(bank.core, "set-customer-limit", limit="daily", value=100, **account)
    assert bank.pay(amount_cents=101, **account)["outcome"]["cause"] == "limit"
    assert act(bank.core, "remaining-limits", **account).json()["remaining_cents"]["daily"] == 100

    assert act(bank.core, "stop", reason="x").status_code == 403
    act(bank.operator("viewer"), "stop", reason="a drill")
    assert bank.pay()["outcome"]["cause"] == "stopped"
    rules = [
        {"name": "all", "maximum_cents": 1},
        {"name": "boss", "user": "boss"},
        {"name": "returns", "kind": "return"},
    ]
    bank.by_two("resume", reason="over")
    bank.by_two("set-controls", controls={"rules": rules})
    assert bank.pay(context={"user": "boss"})["status"] == "settled"
    assert explain("--offline")[:2] == ("large", "held")
    whys = ["it fits, but boss is more particular", "it is the most particular that fits", "it is for the kind return"]
    assert explain("--user", "boss") == ("boss", "passes", whys)
    bank.by_two("set-controls", controls={})


# Last, since it may stop the lane.
@pytest.mark.parametrize("who", ["core", "operator"])
def test_schemathesis_finds_no_fault(bank, who, tmp_path):
    token = bank.sandbox.api_key(bank.ispb) if who == "core" else bank.token(who)
    (tmp_path / "schemathesis.toml").write_text(f'[parameters]\nispb = "{bank.ispb}"\nwait = 0\n')
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{bank.sandbox.api_url}/openapi.json"]
    command += [
        "--header",
        f"Authorization: Bearer {token}",
        "--seed",
        "1",
        "--max-examples",
        "10",
        "--phases",
        "examples,fuzzing",
    ]
    command += [
        "--include-path-regex" if who == "core" else "--exclude-path-regex",
        "/(payments|returns|batches|orders)",
    ]
    result = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | {"NO_PROXY": "*"}, check=False
    )
    assert result.returncode == 0, result.stdout[-6000:]
