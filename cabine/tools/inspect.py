"""What one of the SPI's messages says, and whether it can be believed."""

import time
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from cabine.config import credentials
from cabine.errors import UserError
from cabine.pix import codes
from cabine.pix.time import to_text
from cabine.spi import envelope, signature
from cabine.spi.catalog import Catalog
from cabine.spi.envelope import Envelope
from cabine.spi.messages import pacs002
from cabine.spi.xml import MAX_MESSAGE_BYTES, BadMessage

Json = dict[str, Any]


def message(path: Path, trusted: list[Path], catalog: Path | None) -> Json:
    """A message's header, fields and transactions, and the verdicts on its signature and its XSD."""
    with path.open("rb") as file:
        found = envelope.read(file.read(MAX_MESSAGE_BYTES + 1))
    verdict = _signature(found, trusted)
    body = found.body()
    if body is None:
        raise BadMessage("unsupported_message", f"this release does not know {found.name}")
    fields = {name: value for name, value in _plain(body).items() if name != "transactions"}
    transactions = _plain(getattr(body, "transactions", []))
    return {
        "message": found.name,
        "version": found.version,
        **_plain(found.header()),
        **verdict,
        "xsd": _xsd(found, catalog, signed=verdict["signature"] != "unsigned"),
        "fields": fields,
        "transactions": transactions,
    }


def in_words(found: Json) -> str:
    lines = [
        "{message} {version}, {message_id}, from {sender} to {recipient} at {created_at}".format(**found),
        f"Signature: {found['signature']}" + (f" ({found['why']})" if found["why"] else ""),
        f"XSD: {found['xsd']}",
    ]
    sections = {"Fields": found["fields"]}
    sections |= {f"Transaction {number}": fields for number, fields in enumerate(found["transactions"], 1)}
    for title, fields in sections.items():
        # repr, so that control characters in a message cannot drive the terminal.
        lines += ["", title, *(f"  {name:<24} {value!r}" for name, value in fields.items())]
    return "\n".join(lines)


def _signature(found: Envelope, trusted: list[Path]) -> Json:
    claims: Json = {"digests_match": False}
    try:
        examined = signature.examine(found)
        claims = {"digests_match": examined.digests_match, "issuer": examined.issuer, "serial": examined.serial}
        credentials.SpiCertificates(trusted).trust.verify(examined, int(time.time() * 1000))
    except BadMessage as error:
        if error.cause == "wrapped":
            raise
        return claims | {"signature": "altered" if error.cause == "wrong_profile" else error.cause, "why": str(error)}
    return claims | {"signature": "valid", "why": None}


def _xsd(found: Envelope, folder: Path | None, signed: bool) -> str:
    if folder is None:
        return "not checked: no catalogue was given"
    try:
        Catalog(folder).validate(found, signed)
    except BadMessage as error:
        return f"invalid: {error}"
    except ValueError as error:
        raise UserError(str(error)) from None
    return "valid" if signed else "valid but for its signature"


def _plain(value: Any, name: str = "") -> Any:
    """A value as JSON holds it, with its times in words and its codes explained. `name` is its field's."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, Struct):
        return to_text(value) if name.endswith(("_at", "as_of")) else value
    fields = asdict(value)
    if isinstance(value, pacs002.Status):
        fields |= {"reasons": None, "code": value.code, "remark": value.remark}
    if fields.get("code"):
        fields["meaning"] = codes.MEANINGS.get(fields["code"])
    return {name: _plain(item, name) for name, item in fields.items() if item is not None}
