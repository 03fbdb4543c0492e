"""A day's statement and balance: first an ordinary day, which must agree, and then one with faults planted in it."""

from contextlib import closing
from datetime import date

import httpx

from cabine.agents.contracts.actions import CheckBalance, FetchStatement, ReleaseOrphan, RequestLiquidity
from cabine.pix import brasilia
from cabine.pix.transfers import Return
from cabine.sandbox.bank.operators import Operators
from cabine.sandbox.drills.registry import drill
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Json, Traffic
from cabine.service.access import Principals
from cabine.streams.clock import wall_clock

_UNANNOUNCED_CENTS = 50_000_00
# The treasury's deposit and withdrawal, and the remuneration.
_BY_OTHERS_CENTS = (70_000_00, -20_000_00, 1_234_56)


class _Books:
    """Reconciliation as an operator sees it, through the API."""

    def __init__(self, traffic: Traffic, operators: Operators) -> None:
        sandbox = traffic.sandbox
        assert sandbox.settings.api is not None
        token = Principals(sandbox.settings, sandbox.settings.api).issue_token("operator")
        self._traffic = traffic
        self._operators = operators
        self._first_day = brasilia.day_of(wall_clock())
        self._api = httpx.Client(
            base_url=f"{sandbox.api_url}/v1/lanes/{traffic.ispb}/lists/",
            headers={"Authorization": f"Bearer {token}"},
            trust_env=False,
            timeout=30,
        )

    def close(self) -> None:
        self._api.close()

    def rows(self, name: str) -> list[Json]:
        self._traffic.run(0.3)
        return list(self._api.get(name, params={"limit": 1000}).raise_for_status().json()["rows"])

    def alerts(self, kind: str) -> list[str]:
        return [each["text"] for each in self.rows("alerts") if each["kind"] == kind]

    def differences(self) -> dict[str, str]:
        """Fetches the statement afresh, or two if the drill has passed midnight. Returns each difference, by id."""
        for day in {self._first_day, brasilia.day_of(wall_clock())}:
            self._fetch(day)
        return {each["operation_id"]: each["difference"] for each in self.rows("differences")}

    def _fetch(self, day: date) -> None:
        def statement() -> Json:
            return next((each for each in self.rows("statements") if each["day"] == str(day)), {})

        before = statement().get("at")
        result = self._operators.do(FetchStatement(day))
        self._traffic.expect(result["state"] == "done", f"the statement to be read, but got {result}")
        self._traffic.wait(
            lambda: (now := statement()).get("at") != before and now["differences"] is not None,
            "the statement to be compared",
        )


def _settled(traffic: Traffic, name: str) -> str:
    """Waits for the order or credit to settle, and returns its operation's id."""
    outcome = traffic.outcome(name)
    traffic.expect(outcome["state"] == "settled", f"{name} to settle")
    return str(outcome["operation_id"])


def _rejected(traffic: Traffic, name: str) -> str:
    outcome = traffic.outcome(name)
    traffic.expect(outcome["state"] == "rejected", f"{name} to be rejected")
    return str(outcome["operation_id"])


def _return_to_us(traffic: Traffic, end_to_end_id: str, amount_cents: int) -> str:
    return traffic.originate([traffic.incoming_return(end_to_end_id, amount_cents)])[0]


def _ordinary_day(traffic: Traffic, operators: Operators) -> None:
    """Makes every kind of entry, each way."""
    paid = _settled(traffic, traffic.pay(amount_cents=900))
    received = _settled(traffic, traffic.receive(amount_cents=900))
    for cents in (100, 200):
        _settled(traffic, traffic.order(Return(cents, received)))
        _settled(traffic, _return_to_us(traffic, paid, cents))
    _rejected(traffic, traffic.pay(receiver_account="REJECTAC03"))
    _rejected(traffic, traffic.receive(receiver_account="REJECTAC03"))
    _rejected(traffic, traffic.order(Return(1, received, description="REJECTAC06")))
    _rejected(traffic, _return_to_us(traffic, paid, 901))
    # This one never reaches the SPI.
    _rejected(traffic, traffic.order(Return(901, received)))

    operators.do(RequestLiquidity("LPI0001", 9_000_00))
    operators.do(RequestLiquidity("LPI0004", 4_000_00))
    traffic.wait(
        lambda: [each["state"] for each in operators.views("liquidity").values()] == ["settled", "settled"],
        "both transfers of ours to settle",
    )
    deposit, withdrawal, remuneration = _BY_OTHERS_CENTS
    for route, cents in (("liquidity", deposit), ("liquidity", withdrawal), ("remuneration", remuneration)):
        traffic.sandbox.control(f"/{route}/{traffic.ispb}", {"cents": cents})


def _plant_misprints(traffic: Traffic, operators: Operators) -> dict[str, str]:
    """Has the SPI's statement get some rows wrong. Returns the difference that each should be."""
    left_out, other_amount, said_rejected, odd = (_settled(traffic, traffic.pay(amount_cents=700)) for _ in range(4))
    return_left_out = _settled(traffic, traffic.order(Return(50, _settled(traffic, traffic.receive(amount_cents=90)))))
    said_settled = _rejected(traffic, traffic.pay(receiver_account="REJECTAC03"))
    transfer_left_out = next(iter(operators.views("liquidity").values()))["str_number"]
    planted: dict[str, tuple[dict[str, str] | None, str]] = {
        left_out: (None, "only_ours"),
        return_left_out: (None, "only_ours"),
        transfer_left_out: (None, "only_ours"),
        other_amount: ({"valor": "7.01"}, "different"),
        said_rejected: ({"situacaoDaTransacao": "INFO"}, "different"),
        said_settled: ({"situacaoDaTransacao": "BOOK"}, "different"),
        odd: ({"nomeMensagemOrigem": "PACS009"}, "unclassified"),
    }
    traffic.sandbox.control("/misprints", {name: cells for name, (cells, _) in planted.items()})
    return {name: difference for name, (_, difference) in planted.items()}


@drill(lambda small: Options(api=True))
def statement_day(traffic: Traffic, small: bool) -> Json:
    """Payments, rejections, returns and STR transfers both ways. Only the planted differences are found."""
    with Operators(traffic) as operators, closing(_Books(traffic, operators)) as books:
        _ordinary_day(traffic, operators)
        # Payments are in flight at each of these readings, and the lane has not been told of the treasury's transfers.
        for _ in range(3 if small else 20):
            traffic.expect(operators.do(CheckBalance())["state"] == "done", "the balance to be read")
            traffic.run(0.5 if small else 1)
        traffic.wait(
            lambda: books.rows("balance")[0]["by_others_cents"] == sum(_BY_OTHERS_CENTS),
            "the lane to find out by itself what others moved",
        )
        false_differences = books.differences()
        traffic.expect(not false_differences, f"no difference on an ordinary day, but found {false_differences}")
        traffic.expect(books.rows("balance")[1]["difference_cents"] == 0, "our figure to be the SPI's")
        false_alerts = books.alerts("balance_drift") + books.alerts("statement_differs")
        traffic.expect(not false_alerts, f"no alert on an ordinary day, but got {false_alerts}")

        # A credit that the SPI settles without a word, and a payment whose answer is lost.
        planted = _plant_misprints(traffic, operators)
        unannounced = traffic.receive(payer_account="UNANNOUNCED", amount_cents=_UNANNOUNCED_CENTS)
        planted[unannounced] = "only_theirs"
        unanswered = traffic.pay(receiver_account="LOSTANSWER")
        traffic.run(2)
        found = books.differences()
        planted[_settled(traffic, unanswered)] = "only_theirs"
        traffic.expect(found == planted, f"the differences {planted}, but found {found}")

        # The lane has asked about both by itself. The credit is an orphan, so the balance drifts until it is released.
        traffic.wait(lambda: [each["operation_id"] for each in books.rows("orphans")] == [unannounced], "an orphan")
        # With nothing in flight, the alert must give the amount to the centavo.
        traffic.outgoing = traffic.arriving = None
        traffic.wait(lambda: len(books.rows("open")) == 1, "all but the orphan to end")
        traffic.run(1)
        operators.do(CheckBalance())
        traffic.sandbox.control("/misprints", {})
        traffic.expect(books.differences() == {unannounced: "only_theirs"}, "only the orphan to be left")
        traffic.wait(lambda: books.alerts("balance_drift"), "the drift to raise an alert")
        drifts = books.alerts("balance_drift")
        traffic.expect(f"{_UNANNOUNCED_CENTS} centavos more" in "".join(drifts), f"the credit's drift, not {drifts}")
        operators.do(ReleaseOrphan(unannounced, "the statement has it"), operation_key=unannounced)
        traffic.wait(lambda: books.rows("balance")[1]["difference_cents"] == 0, "the balance to agree again")

        questions = [each for each in traffic.read("audit") if each["actor"] == "reconciliation"]
        asked = sorted(each["subject"] for each in questions if each["action"] == "ask")
        only_theirs = sorted(name for name, difference in planted.items() if difference == "only_theirs")
        traffic.expect(asked == only_theirs, f"one question about each of {only_theirs}, but there were {asked}")
        entries = sum(each["entries"] for each in books.rows("statements"))
    return {"statement_entries": entries, "planted": len(planted), "found": len(found)}
