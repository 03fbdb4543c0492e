"""However a signer spells its certificate's issuer."""

import subprocess
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import NameOID
from hypothesis import given
from hypothesis import strategies as st

from cabine.sandbox.servers import programs
from cabine.spi import issuers
from cabine.spi.signature import Trust
from tests.harness import issued

ATTRIBUTES = [
    (NameOID.COUNTRY_NAME, "BR"),
    (NameOID.STATE_OR_PROVINCE_NAME, "DF"),
    (NameOID.ORGANIZATION_NAME, "Serviço Federal, S.A. + Filhos"),
    (NameOID.SERIAL_NUMBER, "12345"),
    (NameOID.EMAIL_ADDRESS, "ac@example.com"),
    (NameOID.COMMON_NAME, 'AC "SPB" v5'),
]
JDK = """
public class Spell {
    public static void main(String[] paths) throws Exception {
        var file = new java.io.FileInputStream(paths[0]);
        var found = (java.security.cert.X509Certificate)
            java.security.cert.CertificateFactory.getInstance("X.509").generateCertificate(file);
        var name = found.getIssuerX500Principal();
        var out = new java.io.PrintStream(System.out, true, "UTF-8");
        for (var form : new String[] {"RFC2253", "RFC1779", "CANONICAL"}) out.println(name.getName(form));
        out.println(name);
    }
}
"""


def certificate(attributes):
    key = issued("SPI").key
    name = x509.Name([x509.NameAttribute(*each) for each in attributes])
    start, end = datetime(2020, 1, 1, tzinfo=UTC), datetime(2040, 1, 1, tzinfo=UTC)
    return x509.CertificateBuilder(name, name, key.public_key(), 7, start, end).sign(key, hashes.SHA256())


def test_each_of_the_jdks_four_spellings_is_known(tmp_path):
    found = certificate(ATTRIBUTES)
    (tmp_path / "found.pem").write_bytes(found.public_bytes(serialization.Encoding.PEM))
    (tmp_path / "Spell.java").write_text(JDK)
    command = [programs.java(), tmp_path / "Spell.java", tmp_path / "found.pem"]
    spellings = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout.splitlines()
    assert len(set(spellings)) == 4
    assert "2.5.4.5=#1305" in spellings[0]
    assert [each for each in spellings if not Trust([found]).knows(each, "7")] == []


@pytest.mark.parametrize(
    "spelling",
    [
        "CN=Ação,2.5.4.5=#13053132333435",
        "SERIALNUMBER=12345, CN=Ação",
        r"cn = A\C3\A7\C3\A3o; OID.2.5.4.5 = 12345",
        "CN=#1e08004100e700e3006f+serialNumber=12345",
    ],
)
def test_other_signers_spellings_are_known(spelling):
    found = certificate([(NameOID.SERIAL_NUMBER, "12345"), (NameOID.COMMON_NAME, "Ação")])
    assert Trust([found]).knows(spelling, "7")


@pytest.mark.parametrize(
    "spelling", ["CN=Ação", "CN=Outra,SERIALNUMBER=12345", "CN=Ação,2.5.4.5=#13", "", "Ação 12345"]
)
def test_another_issuer_is_not(spelling):
    found = certificate([(NameOID.SERIAL_NUMBER, "12345"), (NameOID.COMMON_NAME, "Ação")])
    assert not Trust([found]).knows(spelling, "7")


@given(st.text(st.characters(codec="utf-8"), min_size=1, max_size=16), st.text(st.characters(codec="utf-8")))
def test_any_value_survives_rfc_4514_and_no_text_raises(value, garbage):
    found = certificate([(NameOID.ORGANIZATION_NAME, value), (NameOID.COMMON_NAME, "AC")])
    assert issuers.parse(found.issuer.rfc4514_string()) == issuers.of(found)
    issuers.parse("CN=" + garbage)
