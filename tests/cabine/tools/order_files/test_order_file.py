import csv
import json
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cabine.errors import UserError
from cabine.pix.transfers import Return
from cabine.tools.order_files import order_file

EXAMPLE = Path("examples/orders.csv")
ROWS = list(csv.DictReader(EXAMPLE.read_text().splitlines()))


def save(folder, rows, encoding="utf-8", title="", name="orders.csv", **dialect):
    with (folder / name).open("w", encoding=encoding, newline="") as file:
        file.write(title)
        csv.writer(file, **dialect).writerows([list(rows[0]), *(row.values() for row in rows)])
    return folder / name


def brazilian(row):
    document, amount = row["payer_document"], f"{float(row['amount']):,.2f}".translate(str.maketrans(",.", ".,"))
    mask = "{}{}{}.{}{}{}.{}{}{}-{}{}" if len(document) == 11 else "{}{}.{}{}{}.{}{}{}/{}{}{}{}-{}{}"
    changed = row | {
        "amount": f"R$ {amount}",
        "payer_document": mask.format(*document),
        "payer_account": f"{row['payer_account'][:-1]}-{row['payer_account'][-1]}",
    }
    return {name.replace("_", " ").title(): value for name, value in changed.items()}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16"])
def test_a_file_from_a_brazilian_excel_gives_the_same_orders(tmp_path, encoding):
    rows = [brazilian(row) for row in ROWS]
    rows.insert(2, dict.fromkeys(rows[0], ""))
    path = save(tmp_path, rows, encoding, "Pagamentos de março;;\r\n\r\n", delimiter=";")
    assert order_file.read(path) == order_file.read(EXAMPLE)


def workbook(folder, rows):
    book = openpyxl.Workbook()
    for line in (["Pagamentos"], [], list(rows[0]), *(list(row.values()) for row in rows)):
        book.active.append(line)
    book.save(folder / "orders.xlsx")
    return folder / "orders.xlsx"


def test_a_workbook_and_json_lines_give_the_same_orders(tmp_path):
    rows = [row | {"amount": float(row["amount"])} for row in ROWS]
    (tmp_path / "orders.jsonl").write_text("\n\n".join(map(json.dumps, rows)))
    assert (
        order_file.read(workbook(tmp_path, rows))
        == order_file.read(tmp_path / "orders.jsonl")
        == order_file.read(EXAMPLE)
    )


def test_an_account_in_a_number_cell_may_have_lost_its_zeros(tmp_path):
    with pytest.raises(UserError, match=r"row 5: payer_account .* may have lost its leading zeros"):
        order_file.read(workbook(tmp_path, [ROWS[0], ROWS[1] | {"payer_account": 54321}]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"amount": "1.234"}, "row 3: amount '1.234' is ambiguous"),
        ({"amount": "1,234"}, "is ambiguous"),
        ({"amount": "1.23.4"}, "not an amount"),
        ({"amount": "-5"}, "not an amount"),
        ({"amount": ""}, "needs one of amount"),
        ({"payer_document": "191"}, "row 3: payer_document '191' may have lost its leading zeros"),
        ({"receiver_account": "1,23457E+14"}, "turned into a number"),
        ({"order_id": "example-1"}, "on an earlier row too"),
        ({"order_id": " "}, "order_id is empty"),
        ({"": "stray"}, "row 3: a cell has no heading"),
    ],
)
def test_what_is_ambiguous_stops_the_file_and_names_the_row(tmp_path, change, message):
    with pytest.raises(UserError, match="nothing was sent") as error:
        order_file.read(save(tmp_path, [ROWS[0], ROWS[1] | change]))
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no header"),
        (b"order_id,amount,pixkey\na,1,b", "`pixkey` is unknown"),
        (b"order_id,amount\nTotal,1", "names no account"),
        (b"order_id,amount,amount\na,1,2", "same name"),
        (b"order_id,amount,description\na,1", "fewer cells"),
        (b'order_id,amount,description\na,1,"b\nc,2,d\n', "quote is not closed"),
        (b'{"order_id": "a", "amount_cents": 1.5}', "must be text"),
        (b'{"order_id": "a", "amount_cents": 1, "payer_account": "1"}\n[1]', "row 2: each line"),
    ],
)
def test_a_broken_file_says_why(tmp_path, content, message):
    (tmp_path / "orders").write_bytes(content)
    with pytest.raises(UserError, match=message):
        order_file.read(tmp_path / "orders")


def test_a_row_with_a_return_reason_is_a_return(tmp_path):
    path = save(tmp_path, [{"order_id": "r", "amount_cents": "5", "end_to_end_id": "E1", "return_reason": "md06"}])
    assert order_file.read(path) == {"r": Return(5, "E1")}


@given(cents=st.integers(0, 10**14), marks=st.sampled_from([",.", ".,", " ,", "_.", "_,"]))
def test_an_amount_with_centavos_reads_the_same_in_every_spelling(tmp_path_factory, cents, marks):
    spelt = f"{cents // 100:,}.{cents % 100:02d}".translate(str.maketrans(",.", marks)).replace("_", "")
    path = save(tmp_path_factory.getbasetemp(), [{"order_id": "a", "amount": spelt, "payer_account": "1"}])
    assert order_file.read(path)["a"].amount_cents == cents
