"""BCB's XSDs. They are not ours to ship, so the user names a folder that holds them, in any arrangement."""

from pathlib import Path
from xml.sax.saxutils import quoteattr

from lxml import etree

from spi import signature
from spi.envelope import Envelope
from spi.xml import BadMessage

WHERE_TO_GET = "BCB publishes them as spi.<version>.zip, with the Catálogo de Serviços do SFN at www.bcb.gov.br"
_SIGNATURE_SCHEMA = "xmldsig.spi.1.0"


class Catalog:
    def __init__(self, folder: Path) -> None:
        self.files = {path.stem: path.resolve() for path in sorted(folder.rglob("*.spi.*.xsd"))}
        if _SIGNATURE_SCHEMA not in self.files:
            raise ValueError(f"{folder} has no {_SIGNATURE_SCHEMA}.xsd, so it is not BCB's XSDs. {WHERE_TO_GET}")
        self._schemas: dict[str, etree.XMLSchema] = {}

    def validate(self, envelope: Envelope, signed: bool = True) -> None:
        schema = self._schemas.get(envelope.definition) or self._load(envelope)
        if schema.validate(envelope.root):
            return
        for error in schema.error_log:
            # libxml2's message quotes the value, so only its element and the name of the rule are passed on.
            element = error.message.partition("}")[2].partition("'")[0]
            if signed or element != "Sgntr":
                raise BadMessage("invalid_xsd", f"{element} breaks {envelope.definition}.xsd ({error.type_name})")

    def _load(self, envelope: Envelope) -> etree.XMLSchema:
        if envelope.definition not in self.files:
            raise BadMessage("unknown_version", f"the catalogue has no {envelope.definition}.xsd")
        # A message's XSD demands a signature, but does not import the signature's XSD.
        imports = "".join(
            f"<import namespace={quoteattr(namespace)} schemaLocation={quoteattr(self.files[name].as_uri())}/>"
            for namespace, name in ((signature.NAMESPACE, _SIGNATURE_SCHEMA), (envelope.namespace, envelope.definition))
        )
        both = etree.fromstring(f'<schema xmlns="http://www.w3.org/2001/XMLSchema">{imports}</schema>')
        return self._schemas.setdefault(envelope.definition, etree.XMLSchema(both))
