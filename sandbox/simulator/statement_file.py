"""The statement (REL) as the simulator's ARQ serves it: a zip of one CSV with 17 columns.

It follows the one account that we have of BCB's file, and takes nothing from Cabine's reader.
"""

import csv
import io
import zipfile

from cabine.pix import ids, money
from cabine.pix.time import Instant, to_datetime, to_text
from cabine.pix.transfers import URGENCY, Payment
from cabine.sandbox.simulator.ledger import Entry, Ledger, Movement, accounting_date
from cabine.sandbox.simulator.switches import Switches

# Cells by their heading. Those that are left out are empty.
Row = dict[str, str | None]

_HEADINGS = (
    "participanteDireto",
    "valor",
    "creditoOuDebito",
    "situacaoDaTransacao",
    "dataContabil",
    "dataHoraSituacao",
    "IdInstrucao",
    "idFimAFim",
    "numeroControleSTR",
    "cnpjIniciadorPagamento",
    "participanteDoUsuarioPagador",
    "participanteDoUsuarioRecebedor",
    "tipoAgente",
    "ISPBOrigemLancamento",
    "nomeMensagemOrigem",
    "tipoPrioridadePagamento",
    "finalidadeDaTransacao",
)


def rows(ledger: Ledger, switches: Switches, ispb: str, period: range) -> list[Row]:
    """A row for everything that settled or was rejected in the period, with the ledger's misprints."""
    found: dict[str, Row] = {}
    for name, entry in ledger.entries.items():
        at = entry.settled_at or entry.rejected_at
        if at is not None and at in period and ispb in (entry.payer, entry.receiver):
            found[name] = _pix_row(entry, ispb, at)
    for serial, movement in enumerate(ledger.movements):
        listed = movement.str_number or switches.statement_lists_remuneration
        if listed and movement.at in period and movement.ispb == ispb:
            found[movement.str_number or str(serial)] = _movement_row(movement, serial)
    printed = ((row, ledger.misprints.get(name, {})) for name, row in found.items())
    return [row | misprint for row, misprint in printed if misprint is not None]


def zipped(found: list[Row], switches: Switches) -> bytes:
    renamed = dict(zip(("idFimAFim", "valor", "creditoOuDebito"), switches.statement_columns, strict=True))
    text = io.StringIO()
    writer = csv.writer(text)
    if found or switches.empty_statement_has_header:
        writer.writerow(renamed.get(heading, heading) for heading in _HEADINGS)
    writer.writerows([row.get(heading) for heading in _HEADINGS] for row in found)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("extrato.csv", text.getvalue())
    return content.getvalue()


def _pix_row(entry: Entry, ispb: str, at: Instant) -> Row:
    transfer = entry.transfer
    row: Row = {
        "participanteDireto": ispb,
        "valor": money.to_text(transfer.amount_cents),
        "creditoOuDebito": "DBIT" if entry.payer == ispb else "CRDT",
        "situacaoDaTransacao": "BOOK" if entry.state == "settled" else "INFO",
        "dataContabil": entry.accounting_date,
        "dataHoraSituacao": to_text(at),
        "idFimAFim": transfer.end_to_end_id,
        "participanteDoUsuarioPagador": transfer.payer_ispb,
        "participanteDoUsuarioRecebedor": transfer.receiver_ispb,
        "ISPBOrigemLancamento": entry.payer or transfer.payer_ispb,
    }
    if isinstance(transfer, Payment):
        return row | {
            "IdInstrucao": transfer.root_id,
            "cnpjIniciadorPagamento": transfer.initiator_cnpj,
            "tipoAgente": transfer.cash_agent_type,
            "nomeMensagemOrigem": "PACS008",
            "tipoPrioridadePagamento": URGENCY[transfer.priority],
            "finalidadeDaTransacao": transfer.purpose,
        }
    return row | {
        "IdInstrucao": transfer.return_id,
        "nomeMensagemOrigem": "PACS004",
        "tipoPrioridadePagamento": transfer.priority,
    }


def _movement_row(movement: Movement, serial: int) -> Row:
    return {
        "participanteDireto": movement.ispb,
        "valor": money.to_text(abs(movement.cents)),
        "creditoOuDebito": "DBIT" if movement.cents < 0 else "CRDT",
        "situacaoDaTransacao": "BOOK",
        "dataContabil": accounting_date(movement.at),
        "dataHoraSituacao": to_text(movement.at),
        "idFimAFim": f"L{ids.SPI_ISPB}{to_datetime(movement.at):%Y%m%d%H%M}{serial:011d}",
        "numeroControleSTR": movement.str_number,
        "ISPBOrigemLancamento": movement.ispb,
        "nomeMensagemOrigem": movement.source,
    }
