"""Nothing is sent from a workbook's row that its owner cannot see in full, or that lacks a value."""

import re
import zipfile
from random import Random

import openpyxl
import pytest

from cabine.errors import UserError
from cabine.tools.order_files import order_file

HEADER = ["order_id", "amount", "payer_account", "receiver_account_type", "description"]
ORDERS = [[f"order-{number}", 10.5, "0012345", "SVGS", "Aluguel"] for number in range(4)]


@pytest.fixture
def sheet():
    """A title, an empty row, the header on row 3, and orders on rows 4 to 7."""
    sheet = openpyxl.Workbook().active
    for row in (["Pagamentos"], [], HEADER, *ORDERS):
        sheet.append(row)
    return sheet


@pytest.fixture
def read(sheet, tmp_path):
    """Saves the sheet and reads its orders. Each edit is a pattern and its replacement, for the workbook's XML."""

    def read(*edits):
        sheet.parent.save(tmp_path / "saved.xlsx")
        with zipfile.ZipFile(tmp_path / "saved.xlsx") as saved:
            parts = {name: saved.read(name).decode() for name in saved.namelist()}
        for pattern, replacement in edits:
            assert any(re.search(pattern, part) for part in parts.values()), pattern
            parts = {name: re.sub(pattern, replacement, part) for name, part in parts.items()}
        with zipfile.ZipFile(tmp_path / "orders.xlsx", "w") as edited:
            for name, part in parts.items():
                edited.writestr(name, part)
        return order_file.read(tmp_path / "orders.xlsx")

    return read


def faults(read, *edits):
    with pytest.raises(UserError, match="nothing was sent") as error:
        read(*edits)
    return [line.strip() for line in str(error.value).splitlines()[1:]]


def named(read, *edits):
    """What each fault is, without its advice."""
    return [fault.partition(". ")[0] for fault in faults(read, *edits)]


@pytest.mark.parametrize("attributes", ['hidden="1"', 'hidden="true"', 'ht="0" customHeight="1"', 'ht="0.75"'])
def test_a_hidden_row_is_named(read, attributes):
    assert named(read, ('<row r="5"', f'<row r="5" {attributes}')) == ["row 5: it is hidden"]


def test_every_row_of_a_collapsed_group_is_named(sheet, read):
    sheet.row_dimensions.group(5, 6, hidden=True)
    assert named(read) == ["row 5: it is hidden", "row 6: it is hidden"]


def test_a_hidden_row_is_found_in_a_sheet_whose_rows_have_no_numbers(sheet, read):
    sheet["A2"] = "Março"
    sheet.row_dimensions[6].hidden = True
    assert named(read, (r'<(row|c) r="[A-Z]*[0-9]+"', r"<\1")) == ["row 6: it is hidden"]


def test_a_hidden_row_is_found_whatever_the_sheets_part_is_called(sheet, read):
    sheet.row_dimensions[6].hidden = True
    sheet.parent.create_sheet("Empty", 0)
    assert named(read, ('Target="/xl/worksheets', 'Target="worksheets')) == ["row 6: it is hidden"]


@pytest.mark.parametrize(
    "columns", ['<col min="4" max="4" width="9" hidden="1"/>', '<col min="4" max="16384" width="0" customWidth="1"/>']
)
def test_a_hidden_column_is_named(read, columns):
    assert named(read, ("<sheetData>", f"<cols>{columns}</cols><sheetData>"))[0] == "row 4: column D is hidden"


def test_columns_may_be_hidden_by_default(read):
    shown = ("<sheetData>", '<cols><col min="1" max="4" width="9"/></cols><sheetData>')
    hidden = ("<sheetFormatPr ", '<sheetFormatPr defaultColWidth="0" ')
    assert named(read, shown, hidden)[0] == "row 4: column E is hidden"


def test_columns_are_counted_from_the_sheets_edge_and_not_the_tables(sheet, read):
    sheet.insert_cols(1, 2)
    sheet.column_dimensions["A"].hidden = True
    assert len(read()) == 4
    sheet.column_dimensions["G"].hidden = True
    assert named(read)[0] == "row 4: column G is hidden"


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_not_read(sheet, read, state):
    sheet.parent.active = sheet.parent.create_sheet("Empty")
    sheet.sheet_state = state
    assert "is hidden" in faults(read)[0]


@pytest.mark.parametrize("number_format", [";;;", ";;;@", "#,##0,", '0.0,," mi"'])
def test_a_value_that_its_format_hides_is_named(sheet, read, number_format):
    sheet["B6"].number_format = number_format
    assert named(read) == ["row 6: cell B6 has a format that hides its value"]


@pytest.mark.parametrize("error", ["#N/A", "#REF!", "#DIV/0!"])
def test_an_error_takes_no_default(sheet, read, error):
    sheet["D5"] = error
    assert named(read) == [f"row 5: cell D5 is the error {error}"]


def test_a_formula_that_was_never_calculated_takes_no_default(sheet, read):
    sheet["D5"] = "=D4"
    sheet.append(["=A7&1", "=B7", "=C7"])
    assert named(read) == [
        "row 5: cell D5 is a formula with no saved value",
        "row 8: cell A8 is a formula with no saved value",
    ]


def test_the_empty_text_that_a_library_saves_for_a_formula_is_no_value(sheet, read):
    sheet["D5"] = "=D4"
    assert named(read, ('<c r="D5"', '<c r="D5" t="str"')) == ["row 5: cell D5 is a formula with no saved value"]


def test_the_zero_that_a_library_saves_for_every_formula_is_no_value(sheet, read):
    sheet["E5"] = "=E4"
    zero = ("</f><v ?/>|</f><v></v>", "</f><v>0</v>")
    assert named(read, zero) == ["row 5: cell E5 is a formula with no saved value"]
    assert read(zero, (' fullCalcOnLoad="1"', ""))["order-1"].description == "0"


@pytest.mark.parametrize(("value", "description"), [("Luz", "Luz"), ("", None)])
def test_a_calculated_formula_gives_its_value(sheet, read, value, description):
    sheet["E5"] = "=F5"
    calculated = ('<c r="E5">.*?</c>', f'<c r="E5" t="str"><f>F5</f><v>{value}</v></c>')
    assert read(calculated, (' fullCalcOnLoad="1"', ""))["order-1"].description == description


def test_each_row_under_merged_cells_is_named(sheet, read):
    sheet.merge_cells("D5:D6")
    assert named(read) == ["row 5: cells D5:D6 are merged", "row 6: cells D5:D6 are merged"]


def test_what_conceals_no_order_makes_no_difference(sheet, read):
    plain = read()
    sheet.merge_cells("A1:E1")
    sheet.merge_cells("A9:B9")
    sheet["B2"] = "=TODAY()"
    sheet["C2"] = "#N/A"
    sheet["F5"].number_format = ";;;"
    sheet["B4"].number_format = '_-"R$"\\ * #,##0.00_-;\\-"R$"\\ * #,##0.00_-;_-"R$"\\ * "-"??_-;_-@_-'
    sheet.row_dimensions[1].hidden = True
    sheet.row_dimensions[8].hidden = True
    sheet.row_dimensions.group(4, 5, hidden=False)
    sheet.column_dimensions["F"].hidden = True
    sheet.auto_filter.ref = "A3:E7"
    sheet.parent.create_sheet("Empty").sheet_state = "hidden"
    assert read() == plain


@pytest.mark.parametrize("seed", range(10))
def test_exactly_the_concealed_rows_are_named(sheet, read, seed):
    random = Random(seed)
    for number in range(30):
        sheet.append([f"more-{number}", 1, "1", "CACC", "Luz"])
    concealed = sorted(random.sample(range(4, 38), 6))
    for row in concealed:
        cell = sheet.cell(row, random.randint(1, 5))
        match random.randrange(5):
            case 0:
                sheet.row_dimensions[row].hidden = True
            case 1:
                cell.value = "#VALUE!"
            case 2:
                cell.value = "=A1"
            case 3:
                cell.number_format = ";;;"
            case 4:
                sheet.merge_cells(f"D{row}:E{row}")
    assert [fault.partition(":")[0] for fault in faults(read)] == [f"row {row}" for row in concealed]


@pytest.mark.parametrize("name", ["orders.xls", "orders.XLSB", "orders.ods"])
def test_a_format_whose_hidden_rows_we_cannot_see_is_refused(sheet, tmp_path, name):
    sheet.parent.save(tmp_path / name)
    with pytest.raises(UserError, match=r"hidden .* save it as \.xlsx"):
        order_file.read(tmp_path / name)


def test_a_workbook_with_any_byte_changed_is_read_or_refused(read, tmp_path):
    read()
    path = tmp_path / "saved.xlsx"
    whole, random, refused = path.read_bytes(), Random(1), 0
    for _ in range(500):
        damaged = bytearray(whole)
        damaged[random.randrange(len(whole))] ^= 1 << random.randrange(8)
        path.write_bytes(damaged)
        try:
            assert list(order_file.read(path)) == [order[0] for order in ORDERS]
        except UserError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("edit", [('<row r="5"', '<row r="5" ht="tall"'), ("</worksheet>", "")])
def test_a_damaged_workbook_says_so(read, edit):
    assert "is not a workbook that can be read" in faults(read, edit)[0]
