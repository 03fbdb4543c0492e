"""TLS contexts that take a renewed certificate, and refuse a server whose own is revoked."""

import ctypes
import os
import ssl
import time
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

from cryptography import x509

from cabine.config.files import certificates, longest_lived, read_file
from cabine.config.renewable import Renewable, require_no_worse, why_invalid
from cabine.errors import UserError
from cabine.streams.cluster import Pem

# `cabine ops` has no settings, which are slow to import.
if TYPE_CHECKING:
    from cabine.config.settings import KeyPair

MAX_CRL_BYTES = 64 * 1024 * 1024
# A server that has not been connected to for this long may have another certificate by now, or be gone.
_SERVER_REMEMBERED_S = 2 * 3600
_SUSPECT_FOR_S = 3600
_CLOSE_ON_EXEC = 1


class Tls(Renewable):
    """One `context` for a process's whole life. New connections use whatever it was last given."""

    def __init__(
        self,
        name: str,
        ca: Path | None,
        pair: KeyPair | None,
        crls: tuple[Path, ...] = (),
        *,
        is_server: bool = False,
    ) -> None:
        """A client trusts only `ca`, or the system's authorities if there is none."""
        self._ca = ca
        self._pair = pair
        self._crls = crls
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
        if not is_server:
            self.context.sslobject_class = _checking(self)
        if not (is_server or ca):
            self.context.load_default_certs()
        self.pem = Pem()
        # How many times what it holds has changed.
        self.renewals = 0
        self._own: x509.Certificate | None = None
        self._replaced_at_s = -inf
        self._authority: x509.Certificate | None = None
        self._revoked: frozenset[tuple[x509.Name, int]] = frozenset()
        # By host: the certificate that it last showed, and when.
        self._servers: dict[str, tuple[x509.Certificate, float]] = {}
        super().__init__(name, [ca, *crls, *([pair.certificate, pair.key.file] if pair else [])])

    def certificates(self) -> dict[str, x509.Certificate]:
        since_s = time.monotonic() - _SERVER_REMEMBERED_S
        servers = [each for each, seen_at_s in self._servers.values() if seen_at_s > since_s]
        found = {
            f"{self.name}.tls": self._own,
            f"{self.name}.ca": self._authority,
            f"{self.name} server": min(servers, key=lambda each: each.not_valid_after_utc, default=None),
        }
        return {name: each for name, each in found.items() if each}

    def explain(self, failure: str) -> str:
        """Adds what our own certificate may have to do with it. A server that refuses one only hangs up."""
        if self._own and (why := why_invalid(self._own)):
            return f"our certificate, `{self.name}.tls`, {why}"
        if self._own and time.monotonic() - self._replaced_at_s < _SUSPECT_FOR_S:
            return f"{failure}, since `{self.name}.tls` was changed to {self._own.subject.rfc4514_string()}"
        return failure

    def admit(self, host: str, certificate: x509.Certificate) -> None:
        """Called at the end of each handshake, before anything is sent."""
        if (certificate.issuer, certificate.serial_number) in self._revoked:
            raise ssl.SSLCertVerificationError(ssl.SSL_ERROR_SSL, f"its certificate is revoked in `{self.name}.crls`")
        self._servers[host] = certificate, time.monotonic()

    def _load(self) -> None:
        pair = self._pair
        authority = longest_lived(certificates(self._ca)) if self._ca else None
        own = certificates(pair.certificate)[0] if pair else None
        if pair and own:
            require_no_worse(pair.certificate, own, self._own)
        revoked = frozenset(each for path in self._crls for each in _revoked_in(path))
        pem = Pem(
            ca=_ascii(read_file(self._ca)) if self._ca else None,
            certificate=_ascii(read_file(pair.certificate)) if pair else None,
            key=_ascii(pair.key.read()) if pair else None,
        )
        if pair and "ENCRYPTED" in (pem.key or ""):
            raise UserError(f"the key in {pair.key} has a passphrase: store it without one")
        if (pem, revoked) == (self.pem, self._revoked):
            return
        # On another context first, since a pair that does not match would leave this one with no key.
        for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), self.context):
            self._give(context, pem)
        if self._own and own != self._own:
            self._replaced_at_s = time.monotonic()
        self.pem = pem
        self._own = own
        self._authority = authority
        self._revoked = revoked
        self.renewals += 1

    def _give(self, context: ssl.SSLContext, pem: Pem) -> None:
        try:
            if pem.ca:
                context.load_verify_locations(cadata=pem.ca)
            if pem.key:
                _load_key(context, f"{pem.key}\n{pem.certificate}")
        except OSError as error:
            what = f"{self._pair.certificate} with the key in {self._pair.key}" if self._pair else self._ca
            raise UserError(f"cannot use {what}: {error.strerror}") from None


def _load_key(context: ssl.SSLContext, key_and_certificate: str) -> None:
    """OpenSSL reads a key only from a file, and ours may be in the environment. This file is never on a disk."""
    # Some builds of Python, conda-forge's among them, lack `os.memfd_create`, so the C library is called.
    with os.fdopen(ctypes.CDLL(None).memfd_create(b"key", _CLOSE_ON_EXEC), "w") as file:
        file.write(key_and_certificate)
        file.flush()
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")


def _checking(tls: Tls) -> type[ssl.SSLObject]:
    """OpenSSL's own check would refuse every server once a list is out of date, which takes only hours."""

    class Checking(ssl.SSLObject):
        def do_handshake(self) -> None:
            super().do_handshake()
            shown = x509.load_der_x509_certificate(self.getpeercert(binary_form=True) or b"")
            tls.admit(self.server_hostname or "", shown)

    return Checking


def _ascii(data: bytes) -> str:
    """The text around a PEM file's certificates may be in any encoding."""
    return data.decode("ascii", errors="ignore")


def _revoked_in(path: Path) -> list[tuple[x509.Name, int]]:
    data = read_file(path, MAX_CRL_BYTES)
    try:
        crl = x509.load_pem_x509_crl(data) if b"-----BEGIN" in data else x509.load_der_x509_crl(data)
    except ValueError:
        raise UserError(f"{path} is not a revocation list, in PEM or DER") from None
    if data.count(b"-----BEGIN X509 CRL") > 1:
        raise UserError(f"{path} holds several revocation lists: give each a file of its own")
    issuer = crl.issuer
    return [(issuer, each.serial_number) for each in crl]
