"""The SPI's XML signature: RSA-SHA256 over exactly three references, to KeyInfo, AppHdr and Document.

It is not plain XMLDSig. `URI=""` means AppHdr alone, the Document's reference has no URI, and no certificate travels
with the message.
"""

import binascii
import re
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple, Protocol, cast

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey, RSAPublicKey
from cryptography.hazmat.primitives.hashes import SHA256

from cabine.pix.time import Instant, from_datetime
from cabine.spi import issuers
from cabine.spi.envelope import Envelope, Unsigned
from cabine.spi.xml import BadMessage, Element, canonical, escape, parse

NAMESPACE = "http://www.w3.org/2000/09/xmldsig#"
_DS = f"{{{NAMESPACE}}}"
_XMLNS = f' xmlns:ds="{NAMESPACE}"'
_C14N = "http://www.w3.org/2001/10/xml-exc-c14n#"
_ENVELOPED = NAMESPACE + "enveloped-signature"
_RSA_SHA256 = "http://www.w3.org/2001/04/xmldsig-more#rsa-sha256"
_SHA256 = "http://www.w3.org/2001/04/xmlenc#sha256"
_PADDING = PKCS1v15()
_HASH = SHA256()
_MAX_ISSUER_LENGTH = 2000
_MAX_SERIAL_LENGTH = 100
_RELOAD_EVERY_S = 1


def certificate_id(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(_HASH).hex()[:16]


def _algorithm(tag: str, uri: str) -> str:
    return f'<ds:{tag} Algorithm="{uri}"></ds:{tag}>'


def _reference(attribute: str, *transforms: str) -> str:
    steps = "".join(_algorithm("Transform", transform) for transform in transforms)
    return (
        f"<ds:Reference{attribute}><ds:Transforms>{steps}</ds:Transforms>{_algorithm('DigestMethod', _SHA256)}"
        "<ds:DigestValue>%s</ds:DigestValue></ds:Reference>"
    )


_SIGNED_INFO = (
    _algorithm("CanonicalizationMethod", _C14N)
    + _algorithm("SignatureMethod", _RSA_SHA256)
    + _reference(' URI="#key-info-id"', _C14N)
    + _reference(' URI=""', _ENVELOPED, _C14N)
    + _reference("", _C14N)
)


def _digest(text: str) -> str:
    return b64encode(sha256(text.encode()).digest()).decode()


class SigningUnavailable(Exception):
    """A remote key gave no valid signature."""


class RemoteKey(Protocol):
    def sign(self, data: bytes) -> bytes:
        """RSA PKCS#1 v1.5 over SHA-256. Raises SigningUnavailable."""


class Signer:
    """Signs what our own writer made. That is canonical already, so nothing is parsed."""

    def __init__(self, certificate: x509.Certificate, key: RSAPrivateKey | RemoteKey) -> None:
        self._key = key
        self._public_key = certificate.public_key()
        # Whether `sign` waits on a device, and so belongs in a thread.
        self.blocks = not isinstance(key, RSAPrivateKey)
        issuer = ", ".join(part.rfc4514_string() for part in reversed(certificate.issuer.rdns))
        self._key_info = (
            ' Id="key-info-id"><ds:X509Data><ds:X509IssuerSerial>'
            f"<ds:X509IssuerName>{escape(issuer)}</ds:X509IssuerName>"
            f"<ds:X509SerialNumber>{certificate.serial_number}</ds:X509SerialNumber>"
            "</ds:X509IssuerSerial></ds:X509Data></ds:KeyInfo>"
        )
        self._key_info_digest = _digest(f"<ds:KeyInfo{_XMLNS}{self._key_info}")

    def sign(self, message: Unsigned) -> bytes:
        """The signed message. RSA PKCS#1 v1.5 has no randomness, so the same one always gives the same bytes."""
        xmlns = f' xmlns="{message.namespace}"'
        signed_info = _SIGNED_INFO % (
            self._key_info_digest,
            _digest(f"<AppHdr{xmlns}>{message.header}<Sgntr></Sgntr></AppHdr>"),
            _digest(f"<Document{xmlns}>{message.document}</Document>"),
        )
        value = self._sign(f"<ds:SignedInfo{_XMLNS}>{signed_info}</ds:SignedInfo>".encode())
        return (
            f'<?xml version="1.0" encoding="UTF-8"?><Envelope{xmlns}><AppHdr>{message.header}<Sgntr>'
            f"<ds:Signature{_XMLNS}><ds:SignedInfo>{signed_info}</ds:SignedInfo>"
            f"<ds:SignatureValue>{b64encode(value).decode()}</ds:SignatureValue>"
            f"<ds:KeyInfo{self._key_info}</ds:Signature></Sgntr></AppHdr>"
            f"<Document>{message.document}</Document></Envelope>"
        ).encode()

    def _sign(self, data: bytes) -> bytes:
        if isinstance(self._key, RSAPrivateKey):
            return self._key.sign(data, _PADDING, _HASH)
        value = self._key.sign(data)
        try:
            cast(RSAPublicKey, self._public_key).verify(value, data, _PADDING, _HASH)
        except InvalidSignature:
            raise SigningUnavailable("the key is not that of the certificate") from None
        return value


class Signature(NamedTuple):
    """What a message's signature claims, and whether the message is as it was when signed."""

    issuer: str
    serial: str
    signed_info: bytes
    value: bytes
    digests_match: bool


def _shape(element: Element) -> list[tuple[object, str | None]]:
    return [(node.tag, node.get("Algorithm")) for node in element.iter()]


def _reference_shape(*transforms: str) -> list[tuple[object, str | None]]:
    steps = [("Transform", transform) for transform in transforms]
    nodes = [("Reference", None), ("Transforms", None), *steps, ("DigestMethod", _SHA256), ("DigestValue", None)]
    return [(_DS + tag, algorithm) for tag, algorithm in nodes]


_PARTS = [_DS + "SignedInfo", _DS + "SignatureValue", _DS + "KeyInfo"]
_METHODS = [(_DS + "CanonicalizationMethod", _C14N), (_DS + "SignatureMethod", _RSA_SHA256)]
_PLAIN_REFERENCE = _reference_shape(_C14N)
_HEADER_REFERENCE = _reference_shape(_ENVELOPED, _C14N)
_KEY_INFO = [_DS + tag for tag in ("X509Data", "X509IssuerSerial", "X509IssuerName", "X509SerialNumber")]
_DIGEST_TEXT = re.compile(rb"DigestValue>[A-Za-z0-9+/]{43}=<")


def _require(condition: bool, text: str) -> None:
    if not condition:
        raise BadMessage("wrong_profile", f"the signature is not in the SPI's profile: {text}")


def _base64(element: Element) -> bytes:
    try:
        return b64decode(element.text or "")
    except binascii.Error, ValueError:
        raise BadMessage("altered", "the signature holds text that is not base64") from None


def _header_without(signature: Element, holder: Element, header: Element) -> bytes:
    """AppHdr as the enveloped-signature transform leaves it: the text around the signature stays."""
    text = holder.text
    holder.remove(signature)
    holder.text = (text or "") + (signature.tail or "")
    result = canonical(header)
    holder.text = text
    holder.append(signature)
    return result


@lru_cache(maxsize=8)
def _uris(signed_info: bytes) -> list[str | None]:
    """What SignedInfo refers to, if it is in the profile. Without its digests, a signer's is always the same."""
    parts = list(parse(signed_info))
    _require(len(parts) == 5, "it must have three references")
    _require(_shape(parts[0]) + _shape(parts[1]) == _METHODS, "it must use exclusive C14N and RSA-SHA256")
    for reference in parts[2:]:
        expected = _HEADER_REFERENCE if reference.get("URI") == "" else _PLAIN_REFERENCE
        _require(_shape(reference) == expected, "a reference has other transforms, or another digest")
    return [reference.get("URI") for reference in parts[2:]]


def examine(envelope: Envelope) -> Signature:
    """Checks the signature's form, and works out its digests. `Trust.verify` says whether to believe it."""
    signatures = list(envelope.root.iter(_DS + "Signature"))
    if not signatures:
        raise BadMessage("unsigned", "the message has no signature")
    signature = signatures[0]
    header = envelope.header_element
    holder = next(header.iterchildren(f"{{{envelope.namespace}}}Sgntr"), None)
    if len(signatures) > 1 or holder is None or list(holder) != [signature]:
        raise BadMessage("wrapped", "the message must have one signature, alone in AppHdr/Sgntr")
    parts = list(signature)
    _require([part.tag for part in parts] == _PARTS, "it must hold SignedInfo, SignatureValue and KeyInfo")
    signed_info, value, key_info = parts
    names = list(key_info.iterdescendants())
    _require([node.tag for node in names] == _KEY_INFO, "KeyInfo must hold only an issuer and a serial number")

    canonical_signed_info = canonical(signed_info)
    uris = _uris(_DIGEST_TEXT.sub(b"DigestValue><", canonical_signed_info))
    targets = {
        f"#{key_info.get('Id')}": canonical(key_info),
        None: canonical(envelope.document),
        "": _header_without(signature, holder, header),
    }
    _require(targets.keys() == set(uris), "it must refer to KeyInfo, AppHdr and Document")
    actual_digests = [sha256(targets[uri]).digest() for uri in uris]
    signed_digests = [_base64(reference[2]) for reference in signed_info[2:]]
    issuer = names[2].text or ""
    serial = (names[3].text or "").strip()
    return Signature(issuer, serial, canonical_signed_info, _base64(value), actual_digests == signed_digests)


class _Trusted(NamedTuple):
    issuer: issuers.Issuer
    key: RSAPublicKey
    valid: range


class UnknownCertificate(BadMessage):
    CAUSE = "unknown_certificate"

    def __init__(self, issuer: str, serial: str) -> None:
        super().__init__(self.CAUSE, "no trusted certificate has the signature's issuer and serial")
        self.issuer = issuer[:_MAX_ISSUER_LENGTH]
        self.serial = serial[:_MAX_SERIAL_LENGTH]


def _by_serial(certificates: Iterable[x509.Certificate]) -> dict[str, list[_Trusted]]:
    found: dict[str, list[_Trusted]] = {}
    for certificate in certificates:
        key = certificate.public_key()
        if not isinstance(key, RSAPublicKey):
            raise ValueError(f"the certificate of {certificate.subject.rfc4514_string()} has no RSA key")
        valid = range(from_datetime(certificate.not_valid_before_utc), from_datetime(certificate.not_valid_after_utc))
        trusted = _Trusted(issuers.of(certificate), key, valid)
        found.setdefault(str(certificate.serial_number), []).append(trusted)
    return found


class Trust:
    """The certificates whose signatures we accept. Several are trusted at once, so that BCB can change its own."""

    def __init__(self, certificates: Iterable[x509.Certificate], reload: Callable[[], None] | None = None) -> None:
        """`reload` is called when a certificate is missed, and may `replace` them."""
        self.replace(certificates)
        self._reload = reload
        self._next_reload_s = 0.0

    def replace(self, certificates: Iterable[x509.Certificate]) -> None:
        self._by_serial = _by_serial(certificates)

    def knows(self, issuer: str, serial: str) -> bool:
        return self._find(issuer, serial) is not None

    def _find(self, issuer: str, serial: str) -> _Trusted | None:
        name = issuers.parse(issuer[:_MAX_ISSUER_LENGTH].strip())
        found = next((each for each in self._by_serial.get(serial, ()) if each.issuer == name), None)
        if found or self._reload is None or time.monotonic() < self._next_reload_s:
            return found
        self._reload()
        self._next_reload_s = time.monotonic() + _RELOAD_EVERY_S
        return self._find(issuer, serial)

    def verify(self, signature: Signature, at: Instant) -> None:
        """Raises `BadMessage` unless the message is as it was signed, by a trusted certificate that is valid `at`."""
        if not signature.digests_match:
            raise BadMessage("altered", "the message was changed after it was signed")
        trusted = self._find(signature.issuer, signature.serial)
        if trusted is None:
            raise UnknownCertificate(signature.issuer, signature.serial)
        try:
            trusted.key.verify(signature.value, signature.signed_info, _PADDING, _HASH)
        except InvalidSignature:
            raise BadMessage("altered", "the signature was not made by the certificate that it names") from None
        if at not in trusted.valid:
            raise BadMessage("expired_certificate", "the signer's certificate has expired, or is not yet valid")
