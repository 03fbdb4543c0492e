"""Fits names and free text to the SPI's character set, the printable part of Latin-1."""

import re
import unicodedata

from anyascii import anyascii

_OUTSIDE = re.compile(r"[^\x20-\x7e\xa0-\xff]")


def _stand_in(match: re.Match[str]) -> str:
    character = match[0]
    category = unicodedata.category(character)
    if category in ("Cc", "Zl", "Zp"):
        return " "
    # Pictures such as emoji have no spelling; letters and punctuation of other scripts do.
    return "" if category in ("So", "Sk", "Cs") else _OUTSIDE.sub("", anyascii(character))


def fit(text: str, length: int) -> str:
    """Keeps accents, respells what Latin-1 lacks, drops emoji, and cuts to `length`."""
    if _OUTSIDE.search(text):
        text = _OUTSIDE.sub(_stand_in, unicodedata.normalize("NFC", text))
    return text.strip()[:length].rstrip()


def has_foreign(text: str) -> bool:
    return _OUTSIDE.search(text) is not None
