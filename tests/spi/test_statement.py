"""Reading a statement's file."""

import io

import pytest

from cabine.pix.time import to_text
from cabine.spi import statement
from cabine.spi.statement import Columns
from cabine.spi.xml import BadMessage
from tests.statements import HEADER, PAYMENT_ID, RETURN_ID, STR_NUMBER, TRANSFER_ID, row, zipped

TRANSFER = {"idFimAFim": TRANSFER_ID, "numeroControleSTR": STR_NUMBER}
ROWS = {
    "a credit": ({}, "payment", PAYMENT_ID),
    "a payment that cites a return": ({"IdInstrucao": RETURN_ID}, "payment", PAYMENT_ID),
    "a return": ({"IdInstrucao": RETURN_ID, "nomeMensagemOrigem": "PACS004"}, "return", RETURN_ID),
    "a source spelt as in camt.054": (
        {"IdInstrucao": RETURN_ID, "nomeMensagemOrigem": "pacs.004"},
        "return",
        RETURN_ID,
    ),
    "a deposit": (TRANSFER | {"nomeMensagemOrigem": "LPI0001"}, "transfer", STR_NUMBER),
    "a deposit with an E id, as in BCB's example": ({"nomeMensagemOrigem": "LPI0001"}, "transfer", PAYMENT_ID),
    "an L id from a new source": ({"idFimAFim": TRANSFER_ID, "nomeMensagemOrigem": "NEW"}, "transfer", TRANSFER_ID),
    "a return with no RtrId": ({"nomeMensagemOrigem": "PACS004"}, "unknown", PAYMENT_ID),
    "a payment with an L id": ({"idFimAFim": TRANSFER_ID}, "unknown", TRANSFER_ID),
    "a new source": ({"nomeMensagemOrigem": "PACS009"}, "unknown", PAYMENT_ID),
    "no source": ({"nomeMensagemOrigem": ""}, "unknown", PAYMENT_ID),
    "a new status": ({"situacaoDaTransacao": "PDNG"}, "unknown", PAYMENT_ID),
}
NONE_BUT_THREE = dict.fromkeys(("status", "return_id", "str_number", "source", "time", "accounting_date"), "")


def read(*lines, **columns):
    return list(statement.lines(zipped(*lines), Columns(**columns)))


@pytest.mark.parametrize(("cells", "kind", "name"), ROWS.values(), ids=ROWS)
def test_each_row_is_known_by_its_own_id_or_not_at_all(cells, kind, name):
    [line] = read(HEADER, row(**cells))
    assert line.kind == kind
    assert line.id == name


def test_a_row_gives_its_amount_status_and_dates():
    credit, rejected = read(HEADER, row(), "", row(creditoOuDebito="DBIT", situacaoDaTransacao="INFO", dataContabil=""))
    assert credit.cents == 1234_50
    assert credit.settled is True
    assert credit.accounting_date == "2027-01-04"
    assert to_text(credit.at) == "2027-01-04T12:00:00.250Z"
    assert rejected.cents == -1234_50
    assert rejected.settled is False
    assert rejected.accounting_date is None
    assert credit.number == 2
    assert rejected.number == 4


def test_the_case_of_a_heading_and_the_space_around_a_cell_do_not_matter():
    assert read(HEADER.upper().replace(",", ", "), row().replace(",", " , ")) == read(HEADER, row())


def test_a_file_with_fewer_columns_is_read_only_if_the_settings_say_so():
    lines = "id,amount,side", f"{RETURN_ID},1.00,D", f"{STR_NUMBER},2.00,C"
    names = {"id": "id", "amount": "amount", "side": "side", "credit": "C", "debit": "D"}
    with pytest.raises(BadMessage, match="status_column"):
        read(*lines, **names)
    found = read(*lines, **names, **NONE_BUT_THREE)
    assert [(line.kind, line.cents) for line in found] == [("return", -100), ("transfer", 200)]


def test_without_a_source_a_row_with_two_ids_is_not_guessed_at():
    assert [line.kind for line in read(HEADER, row(), row(IdInstrucao=RETURN_ID), source="")] == ["payment", "unknown"]


@pytest.mark.parametrize("file", [zipped(HEADER), zipped(), io.BytesIO()], ids=["a header", "no header", "no bytes"])
def test_an_empty_file_has_no_entries(file):
    assert list(statement.lines(file, Columns())) == []


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ((row(),), "0 of its 17 columns are called idFimAFim"),
        ((HEADER + ",valor", row() + ",1"), "2 of its 18 columns are called valor"),
        ((HEADER, row(valor="1234,50")), "line 2: it has 18 cells"),
        ((HEADER, row(valor='"1.234,50"')), "line 2: valor is not an amount"),
        ((HEADER, row(valor="-1.00")), "line 2: valor is not an amount"),
        ((HEADER, row(), row(creditoOuDebito="C")), "line 3: creditoOuDebito is neither"),
        ((HEADER, row(dataHoraSituacao="2027-01-04")), "line 2: dataHoraSituacao is not a time"),
        ((HEADER, row(dataContabil="04/01/2027")), "line 2: dataContabil is not a date"),
        ((HEADER, row(finalidadeDaTransacao='"IPAY'), row()), "line 3"),
    ],
)
def test_a_file_that_could_be_misread_is_refused_with_its_cause(lines, message):
    with pytest.raises(BadMessage, match=message) as error:
        read(*lines)
    assert not isinstance(error.value, statement.DamagedFile)


@pytest.mark.parametrize("harm", [lambda data: data[:-30], lambda data: data.replace(b"1234.50", b"9234.50")])
def test_a_damaged_zip_gives_no_line_at_all(harm):
    lines = statement.lines(io.BytesIO(harm(zipped(HEADER, *[row()] * 1000).getvalue())), Columns())
    with pytest.raises(statement.DamagedFile):
        next(lines)
