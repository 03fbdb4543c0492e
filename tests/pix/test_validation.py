from dataclasses import replace as with_fields
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cabine.pix import documents, ids, lifecycle, money, text, time, validation
from cabine.pix.lifecycle import Status, Trigger
from cabine.pix.policy import Policy, Timing
from cabine.pix.time import HOUR
from cabine.pix.transfers import Payment
from cabine.sandbox import people

NOW = 1_800_000_000_000
POLICY = Policy("99999010", frozenset(), Timing(), {}, ())
KEY = {"pix_key": "a@example.com"}
CNPJ = "12ABC34501DE35"
CASH = {"cash_agent_type": "AGTEC", "cash_facilitator_ispb": "12345678"}
TAX = {"tax_document": "N1", "tax_cbs_cents": 60, "tax_ibs_cents": 40}


def minted(at):
    return ids.mint_operation_id("E", "99999010", at, bytes(11))


def fault(policy=POLICY, **changes):
    payment = Payment(**people.payment(Random(1), **{"amount_cents": 100} | changes))
    found = validation.first_fault(validation.completed(payment, minted(NOW), NOW, policy), NOW, policy)
    return found and (found.field, found.code)


# fmt: off
RULES = [
    ({},                                                                     None),
    ({"initiation_form": "MANU", **KEY},                                     ("pix_key", "CH16")),
    ({"initiation_form": "MANU", "transaction_id": "a"},                     ("transaction_id", "CH16")),
    ({"initiation_form": "DICT", **KEY},                                     None),
    ({"initiation_form": "DICT"},                                            ("pix_key", "CH16")),
    ({"initiation_form": "DICT", "pix_key": "a😀@b"},                        ("pix_key", "CH16")),
    ({"initiation_form": "DICT", **KEY, "transaction_id": "a"},              ("transaction_id", "CH16")),
    ({"initiation_form": "QRES", **KEY},                                     None),
    ({"initiation_form": "APES", **KEY, "transaction_id": "a" * 25},         None),
    ({"initiation_form": "QRES", **KEY, "transaction_id": "a" * 26},         ("transaction_id", "CH16")),
    ({"initiation_form": "QRDN", **KEY, "transaction_id": "a" * 26},         None),
    ({"initiation_form": "QRDN", **KEY, "transaction_id": "-" * 26},         ("transaction_id", "CH16")),
    ({"initiation_form": "APDN", **KEY, "transaction_id": "a" * 25},         ("transaction_id", "CH16")),
    ({"initiation_form": "INIC", **KEY, "initiator_cnpj": CNPJ},             ("transaction_id", "CH16")),
    ({"initiation_form": "INIC", **KEY, "transaction_id": "a"},              ("initiator_cnpj", "CH16")),
    ({"initiation_form": "AUTO", "transaction_id": "a" * 35},                None),
    ({"initiation_form": "AUTO", "transaction_id": "a" * 35, **KEY},         ("pix_key", "CH16")),
    ({"initiation_form": "AUTO", "transaction_id": "a" * 35, "purpose": "REFU"}, ("purpose", "CH16")),
    ({"initiation_form": "NEW"},                                             ("initiation_form", "CH16")),
    ({"priority": "HIGH"},                                                   ("priority", "CH16")),
    ({"purpose": "REFU"},                                                    None),
    ({"purpose": "REFU", "priority": "PAGFRD"},                              ("priority", "CH16")),
    ({"purpose": "IPRT", "initiation_form": "DICT", **KEY},                  ("initiation_form", "CH16")),
    ({"purpose": "IPRT"},                                                    ("root_id", "CH16")),
    ({"purpose": "IPRT", "root_id": minted(NOW)},                            None),
    ({"purpose": "OTHR", **CASH, "cash_cents": 100},                         None),
    ({"purpose": "OTHR", **CASH, "cash_cents": 99},                          ("cash_cents", "AM12")),
    ({"purpose": "OTHR", **CASH, "cash_cents": 99, "purchase_cents": 1},     ("purchase_cents", "FF07")),
    ({"purpose": "GSCB", **CASH, "cash_cents": 99, "purchase_cents": 1},     None),
    ({"purpose": "GSCB", **CASH, "cash_cents": 101, "purchase_cents": -1},   ("purchase_cents", "CH16")),
    ({"purpose": "GSCB"},                                                    ("cash_agent_type", "FF07")),
    ({"cash_cents": 100},                                                    ("cash_cents", "FF07")),
    (TAX,                                                                    None),
    (TAX | {"tax_ibs_cents": 41},                                            ("tax_cbs_cents", "AM23")),
    (TAX | {"tax_ibs_cents": None},                                          ("tax_ibs_cents", "CH16")),
    ({"amount_cents": 0},                                                    ("amount_cents", "AM01")),
    ({"amount_cents": 10**18},                                               ("amount_cents", "CH16")),
    ({"payer_name": "🙂"},                                                   ("payer_name", "CH16")),
    ({"payer_document": "12345678900"},                                      ("payer_document", "CH16")),
    ({"payer_document": "0" * 11},                                           ("payer_document", "CH16")),
    ({"receiver_document": "0" * 14},                                        ("receiver_document", "CH16")),
    ({"initiator_cnpj": "0" * 14},                                           ("initiator_cnpj", "CH16")),
    ({"payer_document": "1" * 11},                                           None),
    ({"payer_branch": "-1"},                                                 ("payer_branch", "CH16")),
    ({"payer_branch": "12345"},                                              ("payer_branch", "CH16")),
    ({"payer_ispb": "11111111"},                                             ("payer_ispb", "AGNT")),
    ({"receiver_ispb": "1234567"},                                           ("receiver_ispb", "RC10")),
    ({"receiver_document": CNPJ, "receiver_account": "00X"},                 None),
    ({"receiver_account": "1-2"},                                            ("receiver_account", "CH16")),
    ({"receiver_account": "1\n"},                                            ("receiver_account", "CH16")),
    ({"receiver_account_type": "SLRY"},                                      ("receiver_account_type", "CH16")),
    ({"end_to_end_id": minted(NOW - 10 * HOUR)},                             None),
    ({"end_to_end_id": minted(NOW - 12 * HOUR)},                             ("end_to_end_id", "FF08")),
    ({"end_to_end_id": minted(NOW + 13 * HOUR)},                             ("end_to_end_id", "FF08")),
    ({"end_to_end_id": "E99999010202719010000aaaaaaaaaaa"},                  ("end_to_end_id", "FF08")),
]
# fmt: on


@pytest.mark.parametrize(("changes", "expected"), RULES, ids=lambda value: ascii(value))
def test_each_rule_names_its_field_and_code(changes, expected):
    assert fault(**changes) == expected


@pytest.mark.parametrize(
    "key",
    [
        "12345678909",
        "11111111111",
        "11222333000181",
        CNPJ,
        "+5561988887777",
        "+14155550100",
        "o'neil+pix@example.com.br",
        "Siclano@IP.com",
        "a" * 65 + "@example.com",
        "123e4567-e89b-42d3-a456-426655440000",
    ],
)
def test_a_key_in_one_of_dicts_forms_is_taken(key):
    assert fault(initiation_form="DICT", pix_key=key) is None


@pytest.mark.parametrize(
    "key",
    [
        "not a key!!",
        "5,51199E+12",
        "123.456.789-09",
        "12345678900",
        "0" * 11,
        CNPJ.lower(),
        "61988887777",
        "5561988887777",
        "+55 61 98888-7777",
        "+0561988887777",
        "a@example.com\n",
        " a@example.com",
        "joão@example.com",
        "\u212a@example.com",
        "a@example..com",
        "a" * 66 + "@example.com",
        "123E4567-E89B-42D3-A456-426655440000",
        "123e4567e89b42d3a456426655440000",
    ],
)
def test_any_other_key_is_rejected(key):
    assert fault(initiation_form="DICT", pix_key=key) == ("pix_key", "CH16")


def test_a_lane_pays_for_its_indirect_participants():
    assert fault(with_fields(POLICY, indirect_ispbs=frozenset({"11111111"})), payer_ispb="11111111") is None


@pytest.mark.parametrize("document", ["12345678909", "00000000191", "11222333000181", CNPJ])
def test_check_digits(document):
    assert documents.checks_out(document)
    assert not documents.checks_out(document[:-1] + str((int(document[-1]) + 1) % 10))


@given(st.integers(0, money.MAX_CENTS))
def test_an_amount_survives_its_spelling(cents):
    assert money.from_text(money.to_text(cents)) == cents


@pytest.mark.parametrize(
    ("spelt", "cents"), [("30", 3000), ("30.5", 3050), (".5", 50), (" +1.100\n", 110), ("7.", 700)]
)
def test_amounts_are_read_as_the_xsd_allows(spelt, cents):
    assert money.from_text(spelt) == cents


@pytest.mark.parametrize("spelt", ["", ".", "-1", "1.001", "1e3", "1,00", "1_0", "\u0661", "NaN", "1" * 17])
def test_what_is_not_an_amount_is_refused(spelt):
    with pytest.raises(ValueError, match=r"amount|digits"):
        money.from_text(spelt)


@given(st.integers(0, 4 * 10**12), st.binary(min_size=11))
def test_a_minted_id_is_well_formed_and_carries_its_minute(at, entropy):
    name = ids.mint_operation_id("E", "1234567A", at, entropy)
    assert ids.END_TO_END_ID.fullmatch(name)
    assert ids.time_of(name) == at - at % time.MINUTE
    assert ids.MESSAGE_ID.fullmatch(ids.mint_message_id("1234567A", at, entropy))


@given(st.text(st.characters(exclude_categories=())), st.integers(1, 140))
def test_fitted_text_is_printable_latin_1_and_stays_as_it_is(given_text, length):
    fitted = text.fit(given_text, length)
    assert len(fitted.encode("latin-1")) <= length
    assert not any(ord(character) < 32 or 127 <= ord(character) < 160 for character in fitted)
    assert text.fit(fitted, length) == fitted


def test_fitting_keeps_what_a_reader_would_want():
    assert (
        text.fit("Joa\u0303o \u2018D\u2019Ávila\u2019\r\nŁukasz \u2013 10€ 🎉", 140) == "João 'D'Ávila'  Lukasz - 10EUR"
    )


def test_nothing_leaves_a_final_status_and_every_other_can_reach_one():
    def reachable(status):
        return {target for trigger in Trigger if (target := lifecycle.after(status, trigger))}

    assert all(bool(reachable(status) & lifecycle.FINAL) != (status in lifecycle.FINAL) for status in Status)
    assert not any(reachable(status) for status in lifecycle.FINAL)


def test_we_cannot_refuse_what_the_spi_may_hold():
    assert not any(lifecycle.after(status, Trigger.REFUSED_HERE) for status in lifecycle.WITH_THE_SPI)
