"""Certificates, private keys and TLS contexts, from the files that the settings name."""

import os
import ssl
from dataclasses import replace
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from cabine.config.settings import KafkaSettings, KeyPair, SigningSettings, read_file
from cabine.errors import UserError
from cabine.spi.signature import Signer, Trust, certificate_id
from cabine.streams.cluster import Security


def certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(read_file(path))
    except ValueError:
        raise UserError(f"{path} holds no certificate in PEM") from None


def trust(paths: list[Path]) -> Trust:
    try:
        return Trust(certificate for path in paths for certificate in certificates(path))
    except ValueError as error:
        raise UserError(str(error)) from None


def signers(pairs: list[SigningSettings]) -> dict[str, Signer]:
    found = {}
    for pair in pairs:
        certificate = certificates(pair.certificate)[0]
        if pair.hsm is not None:
            from cabine.config.hsm import HsmKey

            found[certificate_id(certificate)] = Signer(certificate, HsmKey(pair.hsm))
            continue
        assert pair.key is not None
        try:
            key = load_pem_private_key(pair.key.read(), None)
        except (ValueError, TypeError):
            raise UserError(f"{pair.key} holds no unencrypted private key in PEM") from None
        if not isinstance(key, RSAPrivateKey) or key.public_key() != certificate.public_key():
            raise UserError(f"{pair.key} is not the RSA key of {pair.certificate}")
        found[certificate_id(certificate)] = Signer(certificate, key)
    return found


def present(context: ssl.SSLContext, pair: KeyPair) -> None:
    # OpenSSL reads a key only from a file, and ours may be in the environment. This file is never on a disk.
    with os.fdopen(os.memfd_create("key"), "wb") as key:
        key.write(pair.key.read())
        key.flush()
        try:
            context.load_cert_chain(pair.certificate, f"/proc/self/fd/{key.fileno()}", password="")
        except OSError as error:
            raise UserError(f"cannot use {pair.certificate} with the key in {pair.key}: {error.strerror}") from None


def client_tls(ca: Path | None, pair: KeyPair | None) -> ssl.SSLContext:
    """Trusts only `ca`, or the system's authorities if there is none."""
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise UserError(f"cannot use {ca} as a certificate authority: {error.strerror}") from None
    if pair is not None:
        present(context, pair)
    return context


def kafka_security(kafka: KafkaSettings) -> Security | None:
    if not kafka.secure:
        return None
    security = Security(client_tls(kafka.ca, kafka.tls), kafka.ca)
    if pair := kafka.tls:
        security = replace(security, certificate=pair.certificate, key=pair.key.read().decode())
    if sasl := kafka.sasl:
        user = sasl.user if isinstance(sasl.user, str) else sasl.user.read().decode()
        security = replace(security, mechanism=sasl.mechanism, user=user, password=sasl.password.read().decode())
    return security
