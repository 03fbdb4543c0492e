"""Bytes to an XML tree, safely, and the error for every way in which a message can be refused."""

import re

from lxml import etree

Element = etree._Element

# The largest real message, 500 scheduled payments, is under 1 MB. libxml2 itself stops at 256 levels of nesting.
MAX_MESSAGE_BYTES = 2 * 1024 * 1024

# Comments are outside the signature, so one could split a signed value in two. Removing them joins the halves again.
_PARSER = etree.XMLParser(encoding="utf-8", resolve_entities=False, no_network=True, remove_comments=True)
_DOCTYPE = re.compile(rb"(?:\xef\xbb\xbf)?(?>\s+|<\?.*?\?>|<!--.*?-->)*+<!DOCTYPE", re.DOTALL)


class BadMessage(Exception):
    """The message's sender is at fault. The text never quotes the message's values, which may be personal data."""

    def __init__(self, cause: str, text: str) -> None:
        super().__init__(text)
        self.cause = cause


def parse(data: bytes) -> Element:
    if len(data) > MAX_MESSAGE_BYTES:
        raise BadMessage("too_large", f"the message is over {MAX_MESSAGE_BYTES} bytes")
    if _DOCTYPE.match(data):
        raise BadMessage("dtd", "the message has a DTD")
    try:
        return etree.fromstring(data, _PARSER)
    except etree.XMLSyntaxError as error:
        line, column = error.position
        raise BadMessage("not_xml", f"the message is not well-formed UTF-8 XML at {line}:{column}") from None


def canonical(element: Element) -> bytes:
    try:
        return etree.tostring(element, method="c14n", exclusive=True, with_comments=False)
    except etree.C14NError:
        raise BadMessage("not_xml", "the message has no canonical form: a namespace's URI may be relative") from None


def escape(text: str) -> str:
    """Text exactly as canonical XML spells it, so that what we write can be digested without parsing it."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\r", "&#xD;")
