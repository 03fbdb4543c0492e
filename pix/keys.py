"""The five forms of a Pix key, by the patterns of DICT's API: CPF, CNPJ, phone, e-mail and random (EVP)."""

import re

from cabine.pix import documents

MAX_LENGTH = 77

PHONE = re.compile(r"\+[1-9][0-9]{1,14}")
RANDOM = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}")
# DICT keeps an e-mail in lower case, but BCB's own examples of pacs.008 have capitals in theirs.
_DOMAIN_LABEL = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
EMAIL = re.compile(rf"[a-zA-Z0-9.!#$%&'*+/=?^_`{{|}}~-]+@{_DOMAIN_LABEL}(?:\.{_DOMAIN_LABEL})*")


def is_valid(key: str) -> bool:
    """Whether DICT could hold this key. Only DICT knows whether it does."""
    if "@" in key:
        return len(key) <= MAX_LENGTH and EMAIL.fullmatch(key) is not None
    return bool(PHONE.fullmatch(key) or RANDOM.fullmatch(key)) or documents.is_valid(key)
