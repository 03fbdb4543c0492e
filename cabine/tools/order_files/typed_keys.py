"""Puts a Pix key, as a person typed it, in DICT's form. A key with no reading, or two, is refused."""

import re
from uuid import UUID

from cabine.pix import documents, keys

_AREA_CODE = "[14689][1-9]|2[12478]|3[1-578]|5[1345]|7[134579]"
_GAP = "[ .-]*"
_MOBILE = re.compile(
    rf"(?:\+? ?55{_GAP})?\(?0?(?P<area>{_AREA_CODE})\)?{_GAP}(?P<number>9{_GAP}[0-9]{{4}}{_GAP}[0-9]{{4}})"
)
_FOREIGN_PHONE = re.compile(r"\+(?! ?55)[0-9 ().-]+")
_CPF = re.compile(r"[0-9]{3}[. ]?[0-9]{3}[. ]?[0-9]{3}[ ./-]*[0-9]{2}")
_RANDOM = re.compile(keys.RANDOM.pattern.replace("}-", "}-?"), re.IGNORECASE | re.ASCII)
_PUNCTUATION = re.compile(r"[ ()./-]")


def read(typed: str, *, receiver_document: str | None) -> str:
    """The key in DICT's form. Raises ValueError, with words that follow the key in a message."""
    # Only its holder can have a CPF or CNPJ as a key, so this settles digits that could also be a mobile.
    if typed == receiver_document and keys.is_valid(typed):
        return typed
    key = _reading(typed) if typed.isascii() else ""
    if not keys.is_valid(key):
        raise ValueError(
            "is not a Pix key: a CPF or CNPJ with the right check digits, a mobile with its area code, "
            "an e-mail or a random key"
        )
    return key


def _reading(typed: str) -> str:
    """What the key can only be. That may still be no key."""
    if "@" in typed:
        return typed.lower()
    if keys.PHONE.fullmatch(typed):
        return typed
    if _RANDOM.fullmatch(typed):
        return str(UUID(typed))
    bare = _PUNCTUATION.sub("", typed).upper()
    if mobile := _MOBILE.fullmatch(typed):
        if typed.isdecimal():
            _refuse_if_document(typed)
        return f"+55{mobile['area']}{_PUNCTUATION.sub('', mobile['number'])}"
    if _FOREIGN_PHONE.fullmatch(typed) or _CPF.fullmatch(typed) or documents.CNPJ.fullmatch(bare):
        return bare
    return ""


def _refuse_if_document(digits: str) -> None:
    """For a mobile with no punctuation to show that it is one."""
    if documents.is_valid(digits):
        raise ValueError("may be a CPF or a mobile. Write it as 123.456.789-09, or as +5561988887777")
    if documents.is_valid(digits.zfill(14)):
        raise ValueError("may be a mobile, or a CNPJ that has lost its leading zeros. Write them, or start with +55")
