"""A throw-away authority. It issues nothing self-signed, which would hide a mix-up of issuer and subject."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from cabine.sandbox.servers.children import HOST


class Issued(NamedTuple):
    certificate: x509.Certificate
    key: rsa.RSAPrivateKey

    def save(self, folder: Path, name: str) -> None:
        """Writes `name`.pem and `name`.key."""
        pem = serialization.Encoding.PEM
        plain = serialization.NoEncryption()
        (folder / f"{name}.pem").write_bytes(self.certificate.public_bytes(pem))
        (folder / f"{name}.key").write_bytes(self.key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))


def _name(common_name: str) -> x509.Name:
    return x509.Name.from_rfc4514_string(f"CN={common_name},OU=Not ICP-Brasil,O=Cabine sandbox,C=BR")


class Authority:
    def __init__(self, key_bits: int = 2048) -> None:
        self._key_bits = key_bits
        self._key = rsa.generate_private_key(65537, key_bits)
        signs_certificates = x509.KeyUsage(
            key_cert_sign=True,
            crl_sign=True,
            digital_signature=False,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        builder = self._builder("Sandbox authority", self._key, days=3650)
        builder = builder.add_extension(signs_certificates, critical=True)
        builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        self.root = Issued(builder.sign(self._key, hashes.SHA256()), self._key)

    def issue(self, common_name: str, days: int = 365) -> Issued:
        """A certificate for signing, and for either end of TLS on loopback. A negative `days` gives an expired one."""
        key = rsa.generate_private_key(65537, self._key_bits)
        hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST)), x509.DNSName("localhost")])
        builder = self._builder(common_name, key, days).add_extension(hosts, critical=False)
        return Issued(builder.sign(self._key, hashes.SHA256()), key)

    def _builder(self, common_name: str, key: rsa.RSAPrivateKey, days: int) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        return (
            x509.CertificateBuilder()
            .subject_name(_name(common_name))
            .issuer_name(_name("Sandbox authority"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(min(now - timedelta(days=30), datetime(2027, 1, 1, tzinfo=UTC)))
            .not_valid_after(now + timedelta(days=days))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )
