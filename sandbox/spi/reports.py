"""The simulator's answers about a Conta PI as a whole: its balance, and its statement for ARQ."""

import csv
import io
import zipfile
from datetime import datetime
from functools import partial
from hashlib import sha256

from pix import money
from pix.time import Instant, from_datetime
from sandbox.spi.ledger import Ledger
from sandbox.spi.mail import Mail
from sandbox.spi.switches import Switches
from spi.messages import camt052, camt053, camt060


def balance(ledger: Ledger, mail: Mail, ispb: str, question: camt060.Question, now: Instant) -> None:
    blocked = ledger.blocked.get(ispb, 0)
    balances = [camt053.Balance("SADP", ledger.balances[ispb] - blocked, now), camt053.Balance("SABK", blocked, now)]
    mail.send(
        ispb,
        camt053.TYPE,
        partial(camt053.Statements, transactions=[camt053.Statement(question.message_id, ispb, balances)]),
    )


def statement(ledger: Ledger, mail: Mail, switches: Switches, ispb: str, question: camt060.Question) -> None:
    period = (question.from_date, question.from_time), (question.to_date, question.to_time)
    start, end = (from_datetime(datetime.fromisoformat(f"{day}T{time}")) for day, time in period)
    rows = [
        (name, money.to_text(entry.transfer.amount_cents), "DBIT" if entry.payer == ispb else "CRDT")
        for name, entry in ledger.entries.items()
        if ispb in (entry.payer, entry.receiver) and start <= (entry.settled_at or 0) <= end
    ]
    rows += [
        (number, money.to_text(abs(cents)), "DBIT" if cents < 0 else "CRDT")
        for number, (owner, cents, at) in ledger.liquidity.items()
        if owner == ispb and start <= at <= end
    ]
    text, content = io.StringIO(), io.BytesIO()
    csv.writer(text).writerows([switches.statement_columns, *rows])
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("extrato.csv", text.getvalue())
    name = sha256(content.getvalue()).hexdigest()
    ledger.files[switches.statement_path.format(ispb=ispb, name=name)] = ispb, content.getvalue()
    mail.send(
        ispb,
        camt052.TYPE,
        partial(camt052.Reports, transactions=[camt052.Report(question.message_id, ispb, len(rows), name)]),
    )
