import re
import subprocess
from pathlib import Path
from random import Random

import pytest
from cryptography import x509

from cabine.pix.transfers import Payment
from cabine.sandbox import people
from cabine.sandbox.authority import Authority
from cabine.sandbox.servers import programs
from cabine.spi import codec, envelope, signature
from cabine.spi.messages import pacs008
from cabine.spi.signature import Signer, Trust
from cabine.spi.xml import BadMessage
from cabine.streams.clock import wall_clock

AWKWARD = 'Conceição & <Filhos> "ltda" ]]> \r\n\t100%s'
MESSAGE_ID = "M" + "1" * 31


@pytest.fixture(scope="module")
def authority():
    return Authority()


@pytest.fixture(scope="module")
def ours(authority):
    return authority.issue("signer")


def unsigned():
    ids = {"end_to_end_id": "E" + "1" * 31, "payer_ispb": "11111111"}
    payment = Payment(**people.payment(Random(1), amount_cents=100_000, payer_name=AWKWARD, **ids))
    body = pacs008.Payments(MESSAGE_ID, 0, "PAGPRI", [payment])
    return envelope.write(pacs008.TYPE, "1.16", body, "11111111", "22222222", MESSAGE_ID, 0)


def verify(data, *trusted):
    trust = Trust(each.certificate for each in trusted)
    return codec.verify(data, wall_clock(), trust, None, "11111111", "22222222").body.transactions[0]


def test_the_same_message_always_gives_the_same_bytes_and_names_the_issuer(ours):
    data = Signer(*ours).sign(unsigned())
    assert data == Signer(*ours).sign(unsigned())
    assert b"<ds:X509IssuerName>CN=Sandbox authority, OU=Not ICP-Brasil, O=Cabine sandbox, C=BR<" in data
    assert verify(data, ours).payer_name == AWKWARD


def test_the_jdk_agrees_in_both_directions(ours, tmp_path):
    ours.save(tmp_path, "signer")
    message = unsigned()
    data = Signer(*ours).sign(unsigned())
    bare = (
        f'<Envelope xmlns="{message.namespace}">\n <AppHdr>{message.header}\n<Sgntr> </Sgntr>\n</AppHdr>'
        f"<Document>\n{message.document}</Document></Envelope>"
    ).encode()
    for name, content in {"ours": data, "altered": data.replace(b"1000.00", b"9000.00"), "a": bare, "b": bare}.items():
        (tmp_path / name).write_bytes(content)
    jobs = ["verify:ours", "verify:altered", "sign:ds:a", "sign::b"]
    command = [programs.java(), Path(__file__).with_name("Xmldsig.java"), "signer.pem", "signer.key", *jobs]
    assert subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout.split() == [
        b"true",
        b"false",
    ]
    for name in "ab":
        assert verify((tmp_path / name).read_bytes(), ours).payer_name == AWKWARD


def _document(data):
    return re.search(rb"<Document>.*</Document>", data, re.DOTALL)[0]


def _signature(data):
    return re.search(rb"<ds:Signature .*</ds:Signature>", data, re.DOTALL)[0]


ATTACKS = [
    ("altered", lambda data: data.replace(b"1000.00", b"9000.00")),
    ("altered", lambda data: data.replace(b"<Id>22222222", b"<Id>33333333")),
    ("altered", lambda data: data.replace(b"<GrpHdr>", b" <GrpHdr>")),
    ("altered", lambda data: data.replace(b"1000.00", b"1<?x?>000.00")),
    ("altered", lambda data: data.replace(b"</ds:X509SerialNumber>", b"0</ds:X509SerialNumber>")),
    ("altered", lambda data: re.sub(rb"(<ds:SignatureValue>).{8}", rb"\1AAAAAAAA", data)),
    ("altered", lambda data: data.replace(b"<ds:SignatureValue>", "<ds:SignatureValue>é".encode())),
    ("unsigned", lambda data: data.replace(_signature(data), b"")),
    (
        "wrapped",
        lambda data: data.replace(b"</Envelope>", _document(data).replace(b"1000.", b"9000.") + b"</Envelope>"),
    ),
    ("wrapped", lambda data: data.replace(_document(data), b"<Old>" + _document(data) + b"</Old><Document/>")),
    ("wrapped", lambda data: data.replace(_signature(data), _signature(data) * 2)),
    ("wrapped", lambda data: data.replace(_signature(data), b"").replace(b"<GrpHdr>", _signature(data) + b"<GrpHdr>")),
    ("wrong_profile", lambda data: data.replace(b"</ds:Signature>", b"<ds:Object/></ds:Signature>")),
    ("wrong_profile", lambda data: data.replace(b"rsa-sha256", b"hmac-sha256")),
    ("wrong_profile", lambda data: data.replace(b"<ds:Reference>", b'<ds:Reference URI="#key-info-id">')),
    ("wrong_profile", lambda data: re.sub(rb"<ds:Reference>.*?</ds:Reference>", b"", data)),
    ("dtd", lambda data: data.replace(b"<Envelope", b"<!-- c --> <!DOCTYPE Envelope><Envelope")),
    ("dtd", lambda data: data.replace(b"<Envelope", b'<!DOCTYPE x [<!ENTITY e SYSTEM "file:///nowhere">]><Envelope')),
    ("not_xml", lambda data: data.decode().replace("UTF-8", "UTF-16").encode("utf-16")),
    ("not_xml", lambda data: b"<a>" * 100_000),
    ("not_xml", lambda data: b""),
    ("not_spi", lambda data: data.replace(b"www.bcb.gov.br", b"example.com")),
]


@pytest.mark.parametrize(("cause", "attack"), ATTACKS)
def test_a_bad_message_is_refused_under_its_own_name(ours, cause, attack):
    with pytest.raises(BadMessage) as refusal:
        verify(attack(Signer(*ours).sign(unsigned())), ours)
    assert refusal.value.cause == cause


def test_a_comment_cannot_cut_a_signed_amount_short(ours):
    assert verify(Signer(*ours).sign(unsigned()).replace(b"1000.00", b"1<!-- -->000.00"), ours).amount_cents == 100_000


def test_only_a_trusted_and_current_certificate_will_do(authority, ours):
    expired = authority.issue("old", days=-1)
    stranger = authority.issue("stranger")
    impostor = Signer(ours.certificate, stranger.key)
    for signer, cause in (
        (Signer(*expired), "expired_certificate"),
        (Signer(*stranger), "unknown_certificate"),
        (impostor, "altered"),
    ):
        with pytest.raises(BadMessage) as refusal:
            verify(signer.sign(unsigned()), ours, expired)
        assert refusal.value.cause == cause


@pytest.mark.parametrize("name", ["pacs.008_compact.xml", "pacs.002_indented.xml"])
def test_the_jdk_vectors_verify(vectors, catalog, name):
    trust = Trust(x509.load_pem_x509_certificates((vectors / "jdk/signer-cert.pem").read_bytes()))
    body = codec.verify(
        (vectors / "jdk" / name).read_bytes(), wall_clock(), trust, catalog, "00038166", "99999010"
    ).body
    assert body.transactions[0].end_to_end_id == "E9999901012341234123412345678900"


def test_the_digests_of_a_message_signed_by_bcb_match(vectors, catalog):
    message = envelope.read((vectors / "bcb/pibr.002_1.xml").read_bytes())
    found = signature.examine(message)
    assert found.digests_match is True
    assert found.serial == "5529224565488886204649542255"
    assert len(found.value) == 256
    catalog.validate(message)
    assert message.body().data == "Campo livre"
