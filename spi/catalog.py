"""BCB's XSDs. They are not ours to ship, so the user names a folder that holds them, in any arrangement."""

from pathlib import Path
from xml.sax.saxutils import quoteattr

from lxml import etree

from cabine.spi import signature
from cabine.spi.envelope import Envelope, Unsigned
from cabine.spi.xml import BadMessage

WHERE_TO_GET = "BCB publishes them as spi.<version>.zip, with the Catálogo de Serviços do SFN at www.bcb.gov.br"
_SIGNATURE_SCHEMA = "xmldsig.spi.1.0"
# In a mounted ConfigMap, the link to its current files. During an update, others lie in folders beside them.
_KUBERNETES_DATA = "..data"


class Catalog:
    def __init__(self, folder: Path) -> None:
        """Compiles every XSD now, since the folder may be replaced later. Raises `ValueError` if one is broken."""
        current = folder / _KUBERNETES_DATA if (folder / _KUBERNETES_DATA).is_dir() else folder
        self.files = {path.stem: path for path in sorted(current.resolve().rglob("*.spi.*.xsd"))}
        if _SIGNATURE_SCHEMA not in self.files:
            raise ValueError(f"{folder} has no {_SIGNATURE_SCHEMA}.xsd, so it is not BCB's XSDs. {WHERE_TO_GET}")
        # Alone and first, so that its fault is not put down to a message's XSD.
        self._compile(_SIGNATURE_SCHEMA)
        self._schemas = {name: self._compile(name) for name in self.files if name != _SIGNATURE_SCHEMA}

    def validate(self, envelope: Envelope, signed: bool = True) -> None:
        schema = self._schemas.get(envelope.definition)
        if schema is None:
            raise BadMessage("unknown_version", f"the catalogue has no {envelope.definition}.xsd")
        if schema.validate(envelope.root):
            return
        for error in schema.error_log:
            # libxml2's message quotes the value, so only its element and the name of the rule are passed on.
            element = error.message.partition("}")[2].partition("'")[0]
            if signed or element != "Sgntr":
                raise BadMessage("invalid_xsd", f"{element} breaks {envelope.definition}.xsd ({error.type_name})")

    def _compile(self, definition: str) -> etree.XMLSchema:
        # A message's XSD demands a signature, but does not import the signature's XSD.
        imports = [self._import(_SIGNATURE_SCHEMA, signature.NAMESPACE)]
        if definition != _SIGNATURE_SCHEMA:
            imports.append(self._import(definition, Unsigned(definition, header="", document="").namespace))
        both = f'<schema xmlns="http://www.w3.org/2001/XMLSchema">{"".join(imports)}</schema>'
        try:
            return etree.XMLSchema(etree.fromstring(both))
        except etree.XMLSchemaParseError as error:
            raise ValueError(f"{self.files[definition]} is not a valid XSD: {error}") from None

    def _import(self, definition: str, namespace: str) -> str:
        """An XSD's `import` element. Checks the file, since libxml2 passes over one that is unreadable or wrong."""
        path = self.files[definition]
        try:
            root = etree.fromstring(path.read_bytes(), etree.XMLParser(resolve_entities=False))
        except (OSError, etree.XMLSyntaxError) as error:
            raise ValueError(f"cannot read the XSD {path}: {error}") from None
        if root.get("targetNamespace") != namespace:
            raise ValueError(f"{path} is not the XSD of {namespace}")
        return f"<import namespace={quoteattr(namespace)} schemaLocation={quoteattr(path.as_uri())}/>"
