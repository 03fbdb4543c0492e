"""Compares the issuer that a signature names with a certificate's.

Signers spell one name in many ways: `SERIALNUMBER=1`, `2.5.4.5=#130131` or `OID.2.5.4.5="1"`, with commas or
semicolons, in either order. Their words for an attribute's type have no bound, so only the values are compared. That
trusts nobody new: the signature must still verify under the certificate's key.
"""

import re
import unicodedata
from functools import lru_cache

from cryptography import x509

Issuer = tuple[str, ...]

_ATTRIBUTE = re.compile(r'\s*[\w.-]+\s*=\s*(?:"((?:\\.|[^"\\])*)"\s*|((?:\\.|[^,;+\\])*))(?:[,;+]|\Z)', re.DOTALL)
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2})|\\(.)", re.DOTALL)
# By the tag of an ASN.1 string. Any other is ASCII or UTF-8.
_ENCODINGS = {0x14: "latin-1", 0x1C: "utf-32-be", 0x1E: "utf-16-be"}


def of(certificate: x509.Certificate) -> Issuer:
    return _comparable([str(attribute.value) for attribute in certificate.issuer])


@lru_cache(maxsize=32)
def parse(text: str) -> Issuer | None:
    """The name as RFC 1779, 2253 or 4514 has it, or None if it is not one."""
    values = []
    position = 0
    try:
        while position < len(text):
            found = _ATTRIBUTE.match(text, position)
            if found is None:
                return None
            quoted, plain = found.groups()
            values.append(
                _from_der(plain.strip()[1:]) if plain and plain[0] == "#" else _unescaped(quoted or plain or "")
            )
            position = found.end()
    except ValueError, IndexError:
        return None
    return _comparable(values)


def _comparable(values: list[str]) -> Issuer:
    return tuple(sorted(" ".join(unicodedata.normalize("NFKC", value).casefold().split()) for value in values))


def _unescaped(value: str) -> str:
    return _ESCAPE.sub(lambda found: found[2] or bytes.fromhex(found[1].decode()), value.encode()).decode()


def _from_der(digits: str) -> str:
    data = bytes.fromhex(digits)
    # A length past 127 is in further bytes, and the first says how many.
    start = 2 + (data[1] - 0x80 if data[1] > 0x80 else 0)
    return data[start:].decode(_ENCODINGS.get(data[0], "utf-8"))
