"""Declares where each field stands in an ISO 20022 message. One declaration serves the reader and the writer.

A layout lists its parts in the order of the XSD, each with a path. The writer gives canonical XML. The reader checks
every field that it uses, with or without an XSD, and passes over elements that it does not know.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from cabine.pix import money, time
from cabine.pix.transfers import SHAPES
from cabine.spi.xml import BadMessage, Element, escape

type Values = dict[str, Any]
# Adds what an element holds to the values, and gives the XML for the values.
type _Read = Callable[[Element, Values], None]
type _Write = Callable[[Values], str]


class Kind(NamedTuple):
    """How a value is read from its text, and written. One with `currency` has the attribute Ccy="BRL"."""

    parse: Callable[[str], Any]
    write: Callable[[Any], str]
    currency: bool = False


def matching(pattern: str | re.Pattern[str], parse: Callable[[str], Any] = str) -> Kind:
    """The kind of a text that must match the pattern whole."""
    matches = re.compile(pattern).fullmatch

    def checked(text: str) -> Any:
        if matches(text) is None:
            raise ValueError("has the wrong shape")
        return parse(text)

    return Kind(checked, escape)


def text(length: int) -> Kind:
    return matching(rf"(?s).{{1,{length}}}")


AMOUNT = Kind(parse=money.from_text, write=money.to_text, currency=True)
BOOLEAN = Kind(
    parse=matching(r"\s*(true|false|1|0)\s*", lambda raw: raw.strip() in ("true", "1")).parse,
    write=lambda value: str(value).lower(),
)
COUNT = Kind(parse=matching("[0-9]{1,15}", int).parse, write=str)
DATE = Kind(
    parse=matching(r"\s*[0-9-]{10}(Z|[+-][0-9:]{5})?\s*", lambda raw: str(date.fromisoformat(raw.strip()[:10]))).parse,
    write=str,
)
INSTANT = Kind(
    parse=matching(
        r"[0-9-]{10}T[0-9:]{8}\.[0-9]{3}Z", lambda raw: time.from_datetime(datetime.fromisoformat(raw))
    ).parse,
    write=time.to_text,
)


@dataclass(frozen=True)
class Field:
    """One value. Without a kind, it has the shape of the transfer's field of the same name."""

    path: str
    name: str
    kind: Kind | None = None
    optional: bool = False


@dataclass(frozen=True)
class Fixed:
    """A value that the writer knows. It never makes an optional group appear."""

    path: str
    value: str


@dataclass(frozen=True)
class Derived:
    """A value that the writer works out from the others, and that the reader has no use for."""

    path: str
    value: Callable[[Values], str | None]


@dataclass(frozen=True)
class Many:
    """A repeated group, read into a list. Each item also takes the `inherited` values that came before it."""

    path: str
    name: str
    layout: Layout[Any] | PlainText
    inherited: tuple[str, ...] = ()
    optional: bool = False


@dataclass(frozen=True)
class ByCode:
    """A repeated group of a `code` and a `value`, read into one field for each code."""

    path: str
    names: Mapping[str, str]
    parts: tuple[Part, ...]


type Part = Field | Fixed | Derived | Many | ByCode
# The parts under one element, each with the tags that lead from there to it.
type _Branch = list[tuple[list[str], Part]]


class Layout[T: Struct]:
    """Reads and writes one struct. Its parts are compiled once into nested functions, for speed."""

    def __init__(self, struct: type[T], *parts: Part) -> None:
        self.struct = struct
        branch = _branch(parts)
        self._required = [part for part in parts if isinstance(part, Field | Many) and not part.optional]
        self._writer = _writer(branch)
        self._reader = cache(lambda namespace: _reader(branch, namespace))

    def write(self, value: T) -> str:
        return self._writer(asdict(value))

    def read(self, element: Element, namespace: str, values: Values | None = None) -> T:
        values = values or {}
        self._reader(namespace)(element, values)
        for part in self._required:
            if part.name not in values:
                raise BadMessage("bad_field", f"{part.name} is missing, at {part.path}")
        return self.struct(**values)


class PlainText:
    """Stands in for the layout of a repeated element that holds only text."""

    def write(self, value: str) -> str:
        return escape(value)

    def read(self, element: Element, namespace: str, values: Values) -> str:
        return element.text or ""


def _branch(parts: tuple[Part, ...]) -> _Branch:
    return [(part.path.split("/"), part) for part in parts]


def _children(branch: _Branch) -> list[tuple[str, _Branch]]:
    """Each child element's tag and branch. Neighbouring parts whose paths start alike share that element."""
    return [
        (tag, [(path[1:], part) for path, part in group])
        for tag, group in groupby(branch, key=lambda entry: entry[0][0])
    ]


def _leaf(branch: _Branch) -> Part | None:
    """The part that stands at the branch's own element, or None if its parts are further down."""
    path, part = branch[0]
    return None if path else part


def _kind(field: Field) -> Kind:
    return field.kind or matching(SHAPES[field.name][0])


def _reader(branch: _Branch, namespace: str) -> _Read:
    readers = {
        f"{{{namespace}}}{tag}": _part_reader(leaf, namespace) if (leaf := _leaf(below)) else _reader(below, namespace)
        for tag, below in _children(branch)
        if not all(isinstance(part, Fixed | Derived) for _, part in below)
    }
    reader_of: Callable[[Any], _Read | None] = readers.get

    def read(element: Element, values: Values) -> None:
        for child in element:
            if reader := reader_of(child.tag):
                reader(child, values)

    return read


def _part_reader(part: Part, namespace: str) -> _Read:
    if isinstance(part, Many):

        def read_item(element: Element, values: Values) -> None:
            if missing := [name for name in part.inherited if name not in values]:
                raise BadMessage("bad_field", f"{missing[0]} is missing, before {part.path}")
            inherited = {name: values[name] for name in part.inherited}
            values.setdefault(part.name, []).append(part.layout.read(element, namespace, inherited))

        return read_item

    if isinstance(part, ByCode):
        read_pair = _reader(_branch(part.parts), namespace)

        def read_coded(element: Element, values: Values) -> None:
            pair: Values = {}
            read_pair(element, pair)
            name = part.names.get(pair.get("code", ""))
            if name is None or name in values or "value" not in pair:
                raise BadMessage("bad_field", f"{part.path} is incomplete, or has an unknown or repeated code")
            values[name] = pair["value"]

        return read_coded

    assert isinstance(part, Field)
    name = part.name
    parse, _, currency = _kind(part)

    def read_field(element: Element, values: Values) -> None:
        if name in values or len(element) or (currency and element.get("Ccy") != "BRL"):
            raise BadMessage("bad_field", f"{part.path} is repeated, has children, or is not in BRL")
        try:
            values[name] = parse(element.text or "")
        except ValueError:
            raise BadMessage("bad_field", f"{name} is malformed, at {part.path}") from None

    return read_field


def _writer(branch: _Branch, before: str = "", after: str = "") -> _Write:
    """Writes the branch between `before` and `after`, or nothing at all if none of its fields has a value."""
    children = _children(branch)
    if len(children) == 1:
        tag, below = children[0]
        if leaf := _leaf(below):
            return _part_writer(leaf, tag, before, after)
        return _writer(below, f"{before}<{tag}>", f"</{tag}>{after}")

    writers = [_writer([([tag, *path], part) for path, part in below]) for tag, below in children]
    fixed = [all(isinstance(part, Fixed) for _, part in below) for _, below in children]
    # What the group holds when none of its fields has a value. A group of only fixed parts is always written.
    bare = None if all(fixed) else "".join(write({}) for write, alone in zip(writers, fixed, strict=True) if alone)

    def write_group(values: Values) -> str:
        inner = "".join([write(values) for write in writers])
        return "" if inner == bare else before + inner + after

    return write_group


def _part_writer(part: Part, tag: str, before: str, after: str) -> _Write:
    start = f"<{tag}>"
    end = f"</{tag}>"

    def around(items: list[str]) -> str:
        return before + start + (end + start).join(items) + end + after if items else ""

    match part:
        case Fixed():
            constant = around([part.value])
            return lambda values: constant
        case Derived():
            return lambda values: around([derived]) if (derived := part.value(values)) else ""
        case Many():
            return lambda values: around([part.layout.write(item) for item in values[part.name]])
        case ByCode():
            write_pair = _writer(_branch(part.parts))
            return lambda values: around(
                [
                    write_pair({"code": code, "value": values[name]})
                    for code, name in part.names.items()
                    if values[name] is not None
                ]
            )
        case Field():
            name = part.name
            _, write, currency = _kind(part)
            head = before + (f'<{tag} Ccy="BRL">' if currency else start)
            tail = end + after
            return lambda values: "" if (value := values[name]) is None else head + write(value) + tail
