"""The console's two languages. English is the text itself, and pt.toml translates it."""

import json
import re
import tomllib
from datetime import date, datetime
from importlib.resources import files

from cabine.pix import brasilia
from cabine.pix.time import Instant, from_datetime
from cabine.service.rows import is_instant

PORTUGUESE: dict[str, str] = tomllib.loads(files("cabine.console").joinpath("pt.toml").read_text(encoding="utf-8"))
# Columns whose values are our own words, and not a user's or the SPI's.
_TRANSLATED_COLUMNS = (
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
    """Writes text, names and values in one language. Templates know it as `_`."""

    def __init__(self, language: str) -> None:
        self.language = language

    def __call__(self, text: str) -> str:
        return PORTUGUESE.get(text, text) if self.language == "pt" else text

    def word(self, name: str) -> str:
        """Spells out one of our identifiers, such as send_error or release-orphan."""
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
            return self._instant(value)
        if isinstance(value, int) and column.endswith("_cents"):
            return self._money(value)
        if isinstance(value, dict | list):
            return json.dumps(value, ensure_ascii=False)
        if isinstance(value, date) or column not in _TRANSLATED_COLUMNS:
            return str(value)
        return self(str(value)) if column == "meaning" else self.word(str(value))

    def _instant(self, at: Instant) -> str:
        local = brasilia.local(at)
        day = local.strftime("%d/%m/%Y" if self.language == "pt" else "%Y-%m-%d")
        return f"{day} {local.time().isoformat(timespec='milliseconds')}"

    def _money(self, cents: int) -> str:
        reais, centavos = divmod(abs(cents), 100)
        amount = f"{reais:,}.{centavos:02}"
        if self.language == "pt":
            amount = amount.translate(str.maketrans(",.", ".,"))
        sign = "-" if cents < 0 else ""
        return f"{sign}R$\xa0{amount}"
