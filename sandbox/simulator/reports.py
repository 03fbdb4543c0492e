"""The simulator's messages about a Conta PI as a whole: its balance, its remuneration, and its statement's name."""

from datetime import datetime
from functools import partial
from hashlib import sha256

from cabine.pix.time import DAY, Instant, from_datetime
from cabine.sandbox.simulator import statement_file
from cabine.sandbox.simulator.ledger import Ledger, Movement
from cabine.sandbox.simulator.mail import GENERIC_ERROR, Mail
from cabine.sandbox.simulator.switches import Switches
from cabine.spi.messages import camt052, camt053, camt060

_UNASKED = "0" * 32


def balance(ledger: Ledger, mail: Mail, ispb: str, question: camt060.Question, now: Instant) -> None:
    """Answers with the balance now or, given a date, with that at the end of that day in Brasília."""
    if question.from_date is None:
        blocked = ledger.blocked.get(ispb, 0)
        _send_balances(mail, ispb, question.message_id, {"SADP": ledger.balances[ispb] - blocked, "SABK": blocked}, now)
        return
    end = from_datetime(datetime.fromisoformat(f"{question.from_date}T00:00-03:00")) + DAY
    if end > now:
        mail.refuse(ispb, question.message_id, GENERIC_ERROR, "Data não encerrada")
    else:
        _send_balances(mail, ispb, question.message_id, {"SADP": ledger.balance_before(ispb, end), "SABK": 0}, end - 1)


def remunerate(ledger: Ledger, mail: Mail, ispb: str, cents: int, now: Instant) -> None:
    """Credits the Conta PI's remuneration, and says so unasked. The name of its source is our own invention."""
    basis = ledger.balances[ispb]
    ledger.move(Movement(ispb, cents, at=now, source="REMUNERACAO", str_number=None))
    _send_balances(mail, ispb, _UNASKED, {"REMN": cents, "PSSR": basis, "VSME": 0, "VVSR": 0}, now)


def statement(ledger: Ledger, mail: Mail, switches: Switches, ispb: str, question: camt060.Question) -> None:
    """Puts the period's file on ARQ, and answers with its name."""
    start = from_datetime(datetime.fromisoformat(f"{question.from_date}T{question.from_time}"))
    end = from_datetime(datetime.fromisoformat(f"{question.to_date}T{question.to_time}"))
    rows = statement_file.rows(ledger, switches, ispb, range(start, end + 1))
    content = statement_file.zipped(rows, switches)
    name = sha256(content).hexdigest()
    path = switches.statement_path.format(ispb=ispb, name=name)
    ledger.files[path if switches.statement_zip_suffix else path.removesuffix(".zip")] = ispb, content
    report = camt052.Report(query_id=question.message_id, owner_ispb=ispb, entries=len(rows), file_name=name)
    mail.send(ispb, camt052.TYPE, partial(camt052.Reports, transactions=[report]))


def _send_balances(mail: Mail, ispb: str, query_id: str, cents_by_kind: dict[str, int], as_of: Instant) -> None:
    balances = [camt053.Balance(kind, amount_cents=cents, as_of=as_of) for kind, cents in cents_by_kind.items()]
    found = camt053.Statement(query_id=query_id, owner_ispb=ispb, balances=balances)
    mail.send(ispb, camt053.TYPE, partial(camt053.Statements, transactions=[found]))
