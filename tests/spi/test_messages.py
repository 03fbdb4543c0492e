import json
import os
import re
from random import Random

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Struct
from msgspec.structs import asdict, replace

from cabine.__main__ import main
from cabine.pix import codes, ids, validation
from cabine.pix.policy import Policy, Timing
from cabine.pix.transfers import Payment, Return
from cabine.sandbox import people
from cabine.spi import body, envelope, messages
from cabine.spi.body import Part
from cabine.spi.bucket import Bucket, cost
from cabine.spi.messages import camt060, pacs002, pacs004, pacs008
from cabine.spi.signature import Signer
from cabine.spi.xml import BadMessage
from tests.harness import issued

E2E = "E9999901012341234123412345678900"
MESSAGE_ID = "M9999901012345678901234567890123"
HALF_PAST_EIGHT = 1_577_867_400_000
NOW = 1_800_000_000_000
PAYMENT = {
    "end_to_end_id": E2E,
    "amount_cents": 100_000,
    "accepted_at": HALF_PAST_EIGHT,
    "priority": "PAGPRI",
    "payer_name": "Fulano da Silva",
    "payer_document": "70000000000",
    "payer_account": "500000",
    "payer_branch": "3000",
    "payer_account_type": "CACC",
    "payer_ispb": "10000000",
    "receiver_document": "80000000000",
    "receiver_account": "600000",
    "receiver_branch": "4000",
    "receiver_account_type": "SVGS",
    "receiver_ispb": "20000000",
    "description": "Campo livre [0]",
}
REMARK = "Informações complementares sobre o motivo do status"

# Of each of BCB's examples: its first transaction or, if it has none, its body.
EXAMPLES = {
    "pacs.008_CONTA_1_msg.xml": PAYMENT | {"initiation_form": "MANU", "pix_key": None},
    "pacs.008_END_1_msg.xml": PAYMENT | {"initiation_form": "DICT", "pix_key": "idContaTransacional0@bc.com.br"},
    "pacs.008_SplitPayment.xml": {"amount_cents": 1_000_000, "tax_cbs_cents": 3500, "tax_ibs_cents": 1500},
    "pacs.002_ERRO_1_msg.xml": {"status": "RJCT", "reasons": [pacs002.Reason("AB03", [REMARK])]},
    "pacs.002_PSP_1_msg.xml": {"status": "ACSP", "operation_id": E2E, "settled_at": None},
    "pacs.002_SPI_1_msg.xml": {
        "status": "ACCC",
        "settled_at": HALF_PAST_EIGHT + 12_000,
        "accounting_date": "2020-01-01",
    },
    "pacs.004_SPI_1_msg.xml": {
        "return_id": "D9999900920200120123412345678900",
        "amount_cents": 100_000,
        "return_reason": "BE08",
        "payer_ispb": "99999009",
        "receiver_ispb": "99999010",
    },
    "pacs.004_SPI_10_msg.xml": {"amount_cents": 100_000, "priority": "HIGH"},
    "admi.002_SPI_M_msg.xml": {
        "reference": MESSAGE_ID,
        "reason": "Assinatura XML inválida",
        "location": "SignatureValue",
    },
    "admi.002_SPI_R_msg.xml": {"reference": "RUEkBcEPZ/0RXw6MnruFHGaLlc9V3j7IN", "reason": "XML inválido"},
    "pibr.001_msg.xml": {"data": "Campo livre"},
    "pibr.002_msg.xml": {"data": "Campo livre"},
    "camt.060_SOLIC_LANCAMENTO_msg.xml": {"operation_id": E2E, "wanted": "camt.054", "owner_ispb": "99999010"},
    "camt.060_SOLIC_REL_LANCAMENTO_msg.xml": {
        "report_type": "REL",
        "to_date": "2020-01-04",
        "from_time": "02:00:00.105Z",
    },
    "camt.054_det_lancamento_msg.xml": {
        "query_id": MESSAGE_ID,
        "amount_cents": 12990,
        "side": "DBIT",
        "status": "BOOK",
    },
    "camt.054_det_lancamento_aporte_msg.xml": {
        "source": "LPI0001",
        "side": "CRDT",
        "counterparty_type": "ContraparteSTR",
    },
    "camt.054_det_lancamento_dinheiro_especie_msg.xml": {"purchase_cents": 9990, "cash_cents": 3000, "purpose": "GSCB"},
}


def signed(kind, content, version=None):
    unsigned = envelope.write(kind, version or kind.versions[-1], content, "99999010", ids.SPI_ISPB, MESSAGE_ID, NOW)
    return Signer(*issued("any")).sign(unsigned)


@pytest.mark.parametrize("name", EXAMPLES)
def test_bcbs_example_is_read_to_the_right_values(example, name):
    content = envelope.read(example(name).read_bytes()).body()
    found = asdict(getattr(content, "transactions", [content])[0])
    assert {field: found[field] for field in EXAMPLES[name]} == EXAMPLES[name]


def test_every_example_of_a_declared_type_is_written_back_value_for_value(example, catalog_folder, catalog):
    def values(message):
        leaves = [leaf for leaf in message.document.iter() if not len(leaf) and leaf.text]
        paths = [[node.tag for node in (leaf, *leaf.iterancestors())] for leaf in leaves]
        return paths, [float(leaf.text) if leaf.get("Ccy") else leaf.text for leaf in leaves]

    example("pibr.001_msg.xml")
    for name, kind in messages.types().items():
        paths = list(catalog_folder.rglob(f"{name}*.xml"))
        assert paths, name
        for path in paths:
            original = envelope.read(path.read_bytes())
            ours = envelope.read(signed(kind, original.body(), original.version))
            assert values(ours) == values(original), path.name
            catalog.validate(ours)


def test_inspect_reads_every_example(example, catalog_folder):
    paths = [path for name in messages.types() for path in catalog_folder.rglob(f"{name}*.xml")]
    assert set(paths) == set(catalog_folder.rglob("*.xml"))
    for path in paths:
        result = CliRunner().invoke(main, ["inspect", str(path), "--json"])
        assert path.name[:8] in result.output.splitlines()[-1], path.name
        assert "error" not in json.loads(result.output.splitlines()[-1]), path.name


def varied(draw, value, name=""):
    """The same shape, with other amounts, instants and free text."""
    if isinstance(value, Struct):
        return replace(value, **{field: varied(draw, each, field) for field, each in asdict(value).items()})
    if isinstance(value, list):
        return [varied(draw, each, name) for each in value[:2]] + value[2:]
    if isinstance(value, int) and name.endswith(("_cents", "_at")):
        return draw(st.integers(1, 10**17) if name.endswith("_cents") else st.integers(10**12, 4 * 10**12))
    if isinstance(value, str) and name in ("description", "data", "receiver_name", "debtor_name", "payer_name"):
        return "x" + draw(st.text("aç <&>'\"]", max_size=30)) + "x"
    return value


@pytest.mark.parametrize("name", messages.types())
@settings(max_examples=20)
@given(data=st.data())
def test_each_message_passes_its_xsd_and_reads_back_whatever_its_values(example, catalog_folder, catalog, name, data):
    original = envelope.read(data.draw(st.sampled_from(sorted(catalog_folder.rglob(f"{name}*.xml")))).read_bytes())
    content = varied(data.draw, original.body())
    message = envelope.read(signed(messages.types()[name], content, original.version))
    catalog.validate(message)
    assert message.body() == content


@pytest.mark.parametrize("version", ["1.13", "1.15", "1.16"])
def test_several_versions_are_read_at_once(example, catalog, version):
    content = envelope.read(example("pacs.008_END_1_msg.xml").read_bytes()).body()
    message = envelope.read(signed(pacs008.TYPE, content, version))
    catalog.validate(message)
    assert message.version == version
    assert message.body() == content


@st.composite
def valid_payments(draw):
    amount = draw(st.integers(2, 10**18 - 1))
    cash = {"cash_agent_type": "AGFSS", "cash_facilitator_ispb": "1234567A"}
    shapes = [
        {
            "initiation_form": "QRDN",
            "pix_key": "a'&@b",
            "transaction_id": "a" * 30,
            "initiator_cnpj": "12ABC34501DE35",
        },
        {"purpose": "OTHR", "cash_cents": amount, **cash},
        {"purpose": "GSCB", "cash_cents": 1, "purchase_cents": amount - 1, **cash},
        {"purpose": "IPRT", "root_id": "D9999901020270101000012345678900"},
        {"tax_document": "N1", "tax_cbs_cents": 0, "tax_ibs_cents": 2},
        {"priority": "PAGFRD", "payer_branch": None, "receiver_account_type": "TRAN"},
    ]
    texts = {"payer_name": "N" + draw(st.text(max_size=200)), "description": draw(st.none() | st.text(min_size=1))}
    payment = Payment(**people.payment(Random(1), amount_cents=amount, **texts, **draw(st.sampled_from(shapes))))
    policy = Policy("99999010", frozenset(), Timing(), {}, ())
    payment = validation.completed(payment, ids.mint_operation_id("E", "99999010", NOW, bytes(11)), NOW, policy)
    assert validation.first_fault(payment, NOW, policy) is None
    return payment


@given(payment=valid_payments())
def test_a_payment_that_passes_our_rules_passes_the_xsd_and_reads_back(catalog, payment):
    content = pacs008.Payments(MESSAGE_ID, NOW, payment.priority, [payment, payment])
    message = envelope.read(signed(pacs008.TYPE, content))
    catalog.validate(message)
    assert message.body() == content


def test_answers_returns_and_queries_pass_their_xsds(catalog):
    transfer = Return(1, E2E, "D" + E2E[1:], "1234567A", "12345678", "FR01", "NORM", "a & b", "c")
    written = [
        (pacs004.TYPE, pacs004.Returns(MESSAGE_ID, NOW, [transfer]), None),
        (camt060.TYPE, camt060.Question(MESSAGE_ID, NOW, "camt.054", "1234567A", transfer.return_id), None),
    ]
    for version in pacs002.TYPE.versions:
        known = [code for code in codes.MEANINGS if pacs002.TYPE.has(code, version)]
        statuses = [pacs002.Status(E2E, E2E, "RJCT", [pacs002.Reason(code)]) for code in known]
        written.append((pacs002.TYPE, pacs002.Statuses(MESSAGE_ID, NOW, statuses), version))
    for kind, content, version in written:
        message = envelope.read(signed(kind, content, version))
        catalog.validate(message)
        assert message.body() == content


def test_we_know_every_reject_code_of_the_catalogue(catalog):
    listed = set(re.findall(r'enumeration value="(\w{4})"', catalog.files["pacs.002.spi.1.18"].read_text()))
    assert listed - {"ACCC", "ACSC", "ACSP", "RJCT"} == set(codes.MEANINGS)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'Ccy="BRL"', b'Ccy="USD"'),
        (b">1000.00<", b">-1000.00<"),
        (b">70000000000<", b">7000000000X<"),
        (b"<Nm>Fulano da Silva</Nm>", b""),
        (b"<Nm>Fulano da Silva</Nm>", b"<Nm>Fulano</Nm><Nm>da Silva</Nm>"),
        (b"<AccptncDtTm>2020-01", b"<AccptncDtTm>2020-19"),
    ],
)
def test_the_reader_and_the_xsd_each_refuse_a_bad_field_without_quoting_it(catalog, old, new):
    good = signed(pacs008.TYPE, pacs008.Payments(MESSAGE_ID, NOW, "PAGPRI", [Payment(**PAYMENT)]))
    assert old in good
    message = envelope.read(good.replace(old, new))
    for check, cause in ((message.body, "bad_field"), (lambda: catalog.validate(message), "invalid_xsd")):
        with pytest.raises(BadMessage) as refusal:
            check()
        assert refusal.value.cause == cause
        assert not re.search("Fulano|7000", str(refusal.value))


PARTS = st.lists(
    st.builds(Part, st.binary(), st.from_regex(r"[A-Za-z0-9+/]{32}", fullmatch=True)), min_size=1, max_size=10
)


@given(PARTS, st.booleans())
def test_a_body_survives_packing(parts, gzip):
    assert body.unpack(*body.pack(parts, True, gzip)) == parts
    assert body.unpack(*body.pack(parts[:1], False, gzip)) == parts[:1]


def test_multipart_is_read_as_others_write_it():
    content = (
        b"preamble\r\n--b 1\r\npi-resourceid:x+/\r\nContent-Type: application/xml;charset=utf-8\r\n\r\n<a/>\r\n--b 1--"
    )
    assert body.unpack({"Content-Type": 'Multipart/Mixed;charset=utf-8; boundary="b 1"'}, content) == [
        Part(b"<a/>", "x+/")
    ]


def test_a_body_that_is_cut_short_or_expands_too_far_is_refused():
    for gzip in (True, False):
        headers, content = body.pack([Part(os.urandom(200))] * 2, True, gzip)
        with pytest.raises(BadMessage):
            body.unpack(headers, content[:-60])
    with pytest.raises(BadMessage, match="at most"):
        body.unpack(*body.pack([Part(bytes(body.MAX_BODY_BYTES + 1))], False))


def test_the_bucket_keeps_a_reserve():
    bucket = Bucket(100, 10)
    bucket.tokens -= 50
    assert bucket.wait_s(10, reserve=0.5) == 1
    assert bucket.wait_s(50, reserve=0) == 0
    bucket.refill(now=1000)
    assert bucket.wait_s(10, reserve=0.5) == 0
    assert cost("pacs.008", 10) == 10
    assert cost("pacs.002", 10) == 2
    assert cost("pacs.004", 10) == 1
