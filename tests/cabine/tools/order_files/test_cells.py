"""Each way that people spell a branch, an account, a key or a date has one reading, or is refused."""

import json
from datetime import datetime
from random import Random
from uuid import UUID

import pytest

from cabine.errors import UserError
from cabine.pix import brasilia, documents, keys
from cabine.pix.time import SECOND, from_datetime
from cabine.tools.order_files import order_file

# Both a CPF with the right check digits, and a mobile in São Paulo.
CPF_OR_MOBILE = documents.with_check_digits("119876543")
RANDOM_KEY = "123e4567-e89b-42d3-a456-426655440000"


@pytest.fixture
def read(tmp_path):
    """The payment in a file of one row."""

    def read(**cells):
        row = {"order_id": "a", "amount": "1,00", "payer_account": "1"} | cells
        (tmp_path / "orders.jsonl").write_text(json.dumps(row))
        return order_file.read(tmp_path / "orders.jsonl")["a"]

    return read


def spellings(column, value, *cells):
    return [(column, cell, value) for cell in cells]


@pytest.mark.parametrize(
    ("column", "cell", "value"),
    [
        *spellings("payer_branch", "1234", "1234-P", "1234-p", "1234-X", "1234-5", "1234 - 5", "1234\u20135", "1234P"),
        *spellings("payer_branch", "1234", "1234/5", "1234.5", "1234 5", "1.234", "1.234-5", "01234-5", "1234-56"),
        *spellings("payer_branch", "1234", 1234, 1234.0, "1234.0", "'1234", '="1234"'),
        *spellings("receiver_branch", "0001", "1", 1, "001", "0001", "00001", "1-9", "0001-9"),
        *spellings("receiver_branch", "0000", "0", "00000"),
        *spellings("payer_account", "0012345P", "0012345-p", "0.012.345 - P", "0012345\u2013P", "0012345\u2011P"),
        *spellings("payer_account", "0012345", "0012345", "'0012345", '="0012345"', "\u200b001234/5"),
        ("payer_account", "0" * 20 + "12345-6", "0" * 14 + "123456"),
        *spellings("receiver_document", "12345678909", "123.456.789\u201309", "'12345678909"),
        *spellings("pix_key", "12345678909", "12345678909", "123.456.789-09", "123456789-09", "123 456 789 09"),
        *spellings("pix_key", "00000000191", "00000000191"),
        *spellings("pix_key", "12ABC34501DE35", "12.ABC.345/01DE-35", "12abc34501de35"),
        *spellings("pix_key", "+5561988887777", "(61) 98888-7777", "61 9 8888-7777", "061 98888.7777", "61988887777"),
        *spellings("pix_key", "+5561988887777", "5561988887777", "+55 (61) 98888-7777", "'+5561988887777"),
        ("pix_key", "\u202a+55 61 98888\u20117777\u202c", "+5561988887777"),
        ("pix_key", "55988887777", "+5555988887777"),
        ("pix_key", "+1 (415) 555-0100", "+14155550100"),
        ("pix_key", f"119.876.543-{CPF_OR_MOBILE[9:]}", CPF_OR_MOBILE),
        ("pix_key", f"(11) {CPF_OR_MOBILE[2:]}", f"+55{CPF_OR_MOBILE}"),
        ("pix_key", "Fornecedor@Example.com", "fornecedor@example.com"),
        ("pix_key", "'a@example.com", "'a@example.com"),
        *spellings("pix_key", RANDOM_KEY, RANDOM_KEY.upper(), RANDOM_KEY.replace("-", "")),
        *(("description", words, words) for words in ("#123", "#OBRIGADO!", "=) valeu")),
    ],
    ids=ascii,
)
def test_a_spelling_with_one_reading_is_read(read, column, cell, value):
    assert getattr(read(**{column: cell}), column) == value


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("payer_branch", "12345", "is not a branch"),
        ("payer_branch", "12-34", "is not a branch"),
        ("payer_branch", "Centro", "is not a branch"),
        ("payer_branch", "01234", "may end in its check digit. Write it as 1234, or as 0123-4"),
        ("payer_branch", "000019", "may end in its check digit. Write it as 0019, or as 0001-9"),
        ("receiver_account", "98,765", "turned into a number"),
        ("receiver_ispb", "99,999,004", "turned into a number"),
        *(("receiver_account", word, "stands for no value") for word in ("N/A", "n/d", "NaN", "NULL", "None")),
        *(("receiver_account", text, "is not an account") for text in ("C/C 12345-6", "conta: 1", "-", "1.234,00")),
        *(("receiver_account", text, "turned into a date") for text in ("jan/25", "01/fev", "01/02/2027")),
        ("pix_key", CPF_OR_MOBILE, "may be a CPF or a mobile"),
        ("pix_key", "5,51199E+12", "turned into a number"),
        ("pix_key", "5.511987654321e12", "turned into a number"),
        ("pix_key", 5511990000000, "turned into a number"),
        ("pix_key", documents.with_check_digits("055119876543")[1:], "may be a mobile, or a CNPJ that has lost"),
        ("pix_key", "not a key!!", "is not a Pix key"),
        ("pix_key", "123.456.789-00", "is not a Pix key"),
        ("pix_key", "619.888.877-77", "is not a Pix key"),
        ("pix_key", "1234567890", "is not a Pix key"),
        ("pix_key", "98888-7777", "is not a Pix key"),
        ("pix_key", "(20) 98888-7777", "is not a Pix key"),
        ("pix_key", "+55 98888-7777", "is not a Pix key"),
        ("pix_key", "joão@example.com", "is not a Pix key"),
        *(
            (column, cell, "is a spreadsheet's error or formula")
            for column in ("description", "order_id", "receiver_account_type")
            for cell in ("#N/A", "#N/D", "#VALOR!", "#NOME?", "#DIV/0!", "Err:502", "#####", "=PROCV(A1;B:C;2)", "=B2")
        ),
    ],
    ids=ascii,
)
def test_a_spelling_with_no_reading_or_two_stops_the_file(read, column, cell, message):
    with pytest.raises(UserError, match=f"row 1: {column} .*{message}"):
        read(**{column: cell})


@pytest.mark.parametrize("order_id", ["'001", '="001"', "a\u2013b"])
def test_an_order_id_is_never_respelt_since_it_would_be_paid_again(tmp_path, order_id):
    (tmp_path / "orders.jsonl").write_text(json.dumps({"order_id": order_id, "amount": 1, "payer_account": "1"}))
    assert list(order_file.read(tmp_path / "orders.jsonl")) == [order_id]


def test_a_key_that_is_the_receivers_own_cpf_has_one_reading(read):
    assert read(pix_key=CPF_OR_MOBILE, receiver_document=CPF_OR_MOBILE).pix_key == CPF_OR_MOBILE


def digits(random, count):
    return "".join(random.choices("0123456789", k=count))


def test_a_branch_reads_as_four_digits_however_it_is_punctuated(read):
    random = Random(1)
    for _ in range(300):
        branch = digits(random, random.randint(1, 4))
        check_digit = random.choice(["-", "-", " - ", "/", " ", "\u2013"]) + random.choice("0123456789XxPp")
        assert read(payer_branch=branch + random.choice(["", check_digit])).payer_branch == branch.zfill(4)


def test_a_key_reads_the_same_in_dicts_form_and_as_people_type_it(read):
    random = Random(2)
    for _ in range(60):
        cpf = documents.with_check_digits(digits(random, 9))
        cnpj = documents.with_check_digits("".join(random.choices("0123456789ABCE", k=12)))
        area, number = random.choice(["11", "55", "61", "99"]), "9" + digits(random, 8)
        uuid = UUID(int=random.getrandbits(128), version=4)
        typed_by_key = {
            cpf: f"{cpf[:3]}.{cpf[3:6]}.{cpf[6:9]}-{cpf[9:]}",
            cnpj: f"{cnpj[:2]}.{cnpj[2:5]}.{cnpj[5:8]}/{cnpj[8:12]}-{cnpj[12:]}".lower(),
            f"+55{area}{number}": f"{random.choice(['', '+55 ', '55 '])}({area}) {number[:5]}-{number[5:]}",
            str(uuid): uuid.hex.upper(),
        }
        for key, typed in typed_by_key.items():
            assert read(pix_key=typed).pix_key == key
            assert read(pix_key=key, receiver_document=cpf).pix_key == key


def test_whatever_is_read_as_a_key_is_one_that_the_lane_takes_and_keeps_its_digits(read):
    random = Random(3)
    taken = 0
    for _ in range(600):
        characters = list(random.choice(["(61) 98888-7777", "+5561988887777", "123.456.789-09", "a@b.co", RANDOM_KEY]))
        place = random.randrange(len(characters))
        characters[place : place + random.randrange(2)] = random.choice(["", *"059aE+-. (@\u0661\u212a\n"])
        typed = "".join(characters)
        try:
            key = read(pix_key=typed).pix_key
        except UserError:
            continue
        taken += 1
        assert keys.is_valid(key)
        assert "".join(filter(str.isdigit, key)).endswith("".join(filter(str.isdigit, typed))[-11:])
    assert 100 < taken < 500


def test_a_day_first_time_is_brasilias(read):
    random = Random(4)
    for _ in range(200):
        instant = from_datetime(datetime.fromisoformat("2026-01-01T00:00Z")) + random.randrange(10**8) * SECOND
        layout = random.choice(["%d/%m/%Y %H:%M:%S", "%d-%m-%Y %H:%M:%S", "%d.%m.%Y, %H:%M:%S", "%d/%m/%y %H:%M:%S"])
        assert read(accepted_at=brasilia.local(instant).strftime(layout)).accepted_at == instant
