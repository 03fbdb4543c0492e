"""The console's two languages. English is the text itself, and pt.toml translates it."""

import json
import re
import tomllib
from datetime import date, datetime
from importlib.resources import files

from cabine.pix import brasilia, money
from cabine.pix.time import from_datetime
from cabine.service.lists import is_instant

PORTUGUESE: dict[str, str] = tomllib.loads(files("cabine.console").joinpath("pt.toml").read_text(encoding="utf-8"))
# Columns whose values are our own words, and not a user's or the SPI's.
_WORDS = (
    "kind",
    "direction",
    "status",
    "ours_status",
    "theirs_status",
    "standing",
    "severity",
    "difference",
    "state",
    "answer",
    "event",
    "meaning",
    "rejected_by",
    "action",
    "source",
)
_ACRONYMS = re.compile(r"\b(spi|ispb|cnpj|cbs|ibs|lpi)\b")


class Wording:
    def __init__(self, language: str) -> None:
        self.language = language

    def __call__(self, text: str) -> str:
        return PORTUGUESE.get(text, text) if self.language == "pt" else text

    def word(self, name: str) -> str:
        """One of our identifiers, such as send_error or release-orphan."""
        text = self(name.replace("_", " ").replace("-", " "))
        return _ACRONYMS.sub(lambda found: found[0].upper(), text)

    def label(self, column: str) -> str:
        text = self.word(column.removesuffix("_cents"))
        return text[:1].upper() + text[1:]

    def value(self, column: str, value: object) -> str:
        if value is None:
            return ""
        if isinstance(value, datetime):
            value = from_datetime(value)
        if isinstance(value, bool):
            return self("yes" if value else "no")
        if isinstance(value, int) and is_instant(column):
            return brasilia.local(value).strftime(
                "%d/%m/%Y %H:%M:%S.%f" if self.language == "pt" else "%Y-%m-%d %H:%M:%S.%f"
            )[:-3]
        if isinstance(value, int) and column.endswith("_cents"):
            text = f"{abs(value) // 100:,}{money.to_text(abs(value))[-3:]}"
            return (
                ("-" if value < 0 else "")
                + "R$\xa0"
                + (text.translate(str.maketrans(",.", ".,")) if self.language == "pt" else text)
            )
        if isinstance(value, dict | list):
            return json.dumps(value, ensure_ascii=False)
        if isinstance(value, date) or column not in _WORDS:
            return str(value)
        return self(str(value)) if column == "meaning" else self.word(str(value))
