"""The certificates and private keys of the XML signatures, from the files that the settings name."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from cabine.config.files import certificates, longest_lived
from cabine.config.renewable import Renewable, require_no_worse
from cabine.errors import UserError
from cabine.spi.signature import Signer, Trust, certificate_id

# `cabine inspect` has no settings, which are slow to import.
if TYPE_CHECKING:
    from cabine.config.settings import SigningSettings


class SpiCertificates(Renewable):
    """The certificates that BCB signs with. `trust` also looks at the files whenever it misses one."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths
        self.trust = Trust([], reload=self.renew)
        super().__init__("icom.spi_certificates", paths)

    def certificates(self) -> dict[str, x509.Certificate]:
        return {self.name: self._newest} if self._newest else {}

    def _load(self) -> None:
        found = [certificate for path in self._paths for certificate in certificates(path)]
        try:
            self.trust.replace(found)
        except ValueError as error:
            raise UserError(str(error)) from None
        self._newest = longest_lived(found) if found else None


class SigningCertificate(Renewable):
    """The certificate that a worker names in each new message, for the link to sign it with."""

    def __init__(self, path: Path, delay_s: float) -> None:
        """It takes a new one only `delay_s` after seeing it, when every link must have its key."""
        self._path = path
        self._delay_s = delay_s
        self._certificate: x509.Certificate | None = None
        self._seen: object = None
        self._seen_at_s = 0.0
        super().__init__("signing", [path])

    def id(self) -> str:
        return self._id

    def certificates(self) -> dict[str, x509.Certificate]:
        return {self.name: self._certificate} if self._certificate else {}

    def renew(self) -> None:
        if (stamps := self._look()) != self._seen:
            self._seen = stamps
            self._seen_at_s = time.monotonic()
        if time.monotonic() - self._seen_at_s >= self._delay_s:
            super().renew()

    def _load(self) -> None:
        certificate = certificates(self._path)[0]
        require_no_worse(self._path, certificate, self._certificate)
        self._certificate = certificate
        self._id = certificate_id(certificate)


class Signers(Renewable):
    """The link's signers. It keeps one whose files have been replaced, since an outbox may still name it."""

    def __init__(self, pairs: list[SigningSettings]) -> None:
        self._pairs = pairs
        self._first: x509.Certificate | None = None
        # By certificate id, in the order of the settings.
        self.by_id: dict[str, Signer] = {}
        keys = [each.key.file for each in pairs if each.key]
        super().__init__("signing", [*(each.certificate for each in pairs), *keys])

    def certificates(self) -> dict[str, x509.Certificate]:
        return {self.name: self._first} if self._first else {}

    def _load(self) -> None:
        listed = [certificates(pair.certificate)[0] for pair in self._pairs]
        require_no_worse(self._pairs[0].certificate, listed[0], self._first)
        found = {
            certificate_id(certificate): self.by_id.get(certificate_id(certificate)) or _signer(pair, certificate)
            for pair, certificate in zip(self._pairs, listed, strict=True)
        }
        found |= self.by_id
        self.by_id.clear()
        self.by_id.update(found)
        self._first = listed[0]


def _signer(pair: SigningSettings, certificate: x509.Certificate) -> Signer:
    if pair.hsm is not None:
        from cabine.config.hsm import HsmKey

        return Signer(certificate, HsmKey(pair.hsm))
    assert pair.key is not None
    try:
        key = load_pem_private_key(pair.key.read(), password=None)
    except ValueError, TypeError:
        raise UserError(f"{pair.key} holds no unencrypted private key in PEM") from None
    if not isinstance(key, RSAPrivateKey) or key.public_key() != certificate.public_key():
        raise UserError(f"{pair.key} is not the RSA key of {pair.certificate}")
    return Signer(certificate, key)
