"""Certificates, private keys and TLS contexts, from the files that the settings name."""

import os
import ssl
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from cabine.config.files import read_file
from cabine.errors import UserError
from cabine.spi.signature import Signer, Trust, certificate_id
from cabine.streams.cluster import Security

# `cabine ops` and `cabine inspect` have no settings, which are slow to import.
if TYPE_CHECKING:
    from cabine.config.settings import KafkaSettings, KeyPair, SigningSettings


def certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(read_file(path))
    except ValueError:
        raise UserError(f"{path} holds no certificate in PEM") from None


def trust(paths: list[Path]) -> Trust:
    """Trusts the certificates in these files, and any that is later added to one."""

    def load() -> list[x509.Certificate]:
        try:
            return [certificate for path in paths for certificate in certificates(path)]
        except UserError as error:
            raise ValueError(str(error)) from None

    try:
        return Trust(load(), reload=load)
    except ValueError as error:
        raise UserError(str(error)) from None


def signers(pairs: "list[SigningSettings]") -> dict[str, Signer]:
    """A signer for each certificate, by the certificate's id."""
    found = {}
    for pair in pairs:
        certificate = certificates(pair.certificate)[0]
        found[certificate_id(certificate)] = _signer(pair, certificate)
    return found


def _signer(pair: "SigningSettings", certificate: x509.Certificate) -> Signer:
    if pair.hsm is not None:
        from cabine.config.hsm import HsmKey

        return Signer(certificate, HsmKey(pair.hsm))
    assert pair.key is not None
    try:
        key = load_pem_private_key(pair.key.read(), password=None)
    except (ValueError, TypeError):
        raise UserError(f"{pair.key} holds no unencrypted private key in PEM") from None
    if not isinstance(key, RSAPrivateKey) or key.public_key() != certificate.public_key():
        raise UserError(f"{pair.key} is not the RSA key of {pair.certificate}")
    return Signer(certificate, key)


def present(context: ssl.SSLContext, pair: "KeyPair") -> None:
    """Has the context present this certificate to its peers."""
    # OpenSSL reads a key only from a file, and ours may be in the environment. This file is never on a disk.
    with os.fdopen(os.memfd_create("key"), "wb") as key:
        key.write(pair.key.read())
        key.flush()
        try:
            context.load_cert_chain(pair.certificate, f"/proc/self/fd/{key.fileno()}", password="")
        except OSError as error:
            raise UserError(f"cannot use {pair.certificate} with the key in {pair.key}: {error.strerror}") from None


def client_tls(ca: Path | None, pair: "KeyPair | None") -> ssl.SSLContext:
    """A client's context that trusts only `ca`, or the system's authorities if there is none."""
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise UserError(f"cannot use {ca} as a certificate authority: {error.strerror}") from None
    if pair is not None:
        present(context, pair)
    return context


def kafka_security(kafka: "KafkaSettings") -> Security | None:
    if not kafka.secure:
        return None
    security = Security(context=client_tls(kafka.ca, kafka.tls), ca=kafka.ca)
    if pair := kafka.tls:
        security = replace(security, certificate=pair.certificate, key=pair.key.read().decode())
    if sasl := kafka.sasl:
        user = sasl.user if isinstance(sasl.user, str) else sasl.user.read().decode()
        security = replace(security, mechanism=sasl.mechanism, user=user, password=sasl.password.read().decode())
    return security
