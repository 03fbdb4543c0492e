"""The settings file as a whole: reading it, and refusing one that is unsafe."""

import re
import tomllib
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, field

from cabine.config.files import read_file
from cabine.config.settings.api import ApiSettings, OperatorSettings
from cabine.config.settings.icom import IcomSettings
from cabine.config.settings.kafka import KafkaSettings, RegistrySettings
from cabine.config.settings.lane import LaneSettings
from cabine.config.settings.values import URL_PATTERN, Duration, Name, Section
from cabine.errors import UserError
from cabine.pix.controls import Ispb


class Settings(Section):
    lanes: Annotated[dict[Ispb, LaneSettings], Meta(min_length=1)]
    kafka: KafkaSettings = field(default_factory=KafkaSettings)
    schema_registry: RegistrySettings | None = None
    api: ApiSettings | None = None
    operators: dict[Name, OperatorSettings] = {}
    data_dir: Path = Path("data")
    # Lifts the lanes' and Kafka's `unsafe` checks, for the simulator's sake.
    sandbox: bool = False

    def __post_init__(self) -> None:
        subjects = {operator.subject for operator in self.operators.values()}
        if len(subjects) < len(self.operators):
            raise ValueError("Two operators have one `subject`, so one person could pass for two")
        if self.api and not re.match(URL_PATTERN, self.api.public_url):
            raise ValueError("Off loopback, the API needs `tls`, or the https `url` of the proxy in front of it")
        for ispb in self.lanes:
            self._check_lane(ispb)
        if not self.sandbox and (reason := self.kafka.unsafe()):
            raise ValueError(reason)

    def _check_lane(self, ispb: str) -> None:
        lane_settings = self.lanes[ispb]
        if self.sandbox and not _is_on_loopback(lane_settings.icom):
            raise ValueError(f"In lane {ispb}, ICOM is not on loopback, so `sandbox` must be false")
        if mistake := next(lane_settings.controls.mistakes(self.needs_cap(ispb)), None):
            raise ValueError(f"In the controls of lane {ispb}, {mistake}")
        if not self.sandbox and (reason := lane_settings.unsafe()):
            raise ValueError(f"In lane {ispb}, {reason}")

    def needs_cap(self, ispb: str) -> bool:
        return not (self.sandbox or self.lanes[ispb].pay_without_cap)

    def pick(self, ispb: str | None) -> str:
        """The ISPB of the lane that a command is for. It may be left out if there is only one."""
        if ispb is None and len(self.lanes) == 1:
            [ispb] = self.lanes
        if ispb not in self.lanes:
            raise UserError(f"choose one of the settings' lanes with --lane: {', '.join(self.lanes)}")
        return ispb


def _is_on_loopback(icom: IcomSettings) -> bool:
    urls = [icom.url, icom.secondary.url] if icom.secondary else [icom.url]
    return all(urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1") for url in urls)


def load(path: Path) -> Settings:
    """Reads and checks a settings file, in TOML or JSON. Paths in the file count from its own folder."""
    folder = path.absolute().parent

    def convert(kind: type, value: Any) -> Any:
        if kind is Duration:
            return Duration(value)
        if not isinstance(value, str):
            raise TypeError("Expected a path")
        return folder / Path(value).expanduser()

    try:
        text = read_file(path).decode("utf-8-sig")
        given = msgspec.json.decode(text, type=dict) if path.suffix.lower() == ".json" else tomllib.loads(text)
        return _checked({"data_dir": "data"} | given, partial(msgspec.convert, type=Settings, dec_hook=convert))
    except UnicodeDecodeError:
        raise UserError(f"{path} must be saved as UTF-8") from None
    except (tomllib.TOMLDecodeError, msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{path}: {error}") from None


def _checked(document: dict[str, Any], convert: Callable[[Any], Settings]) -> Settings:
    """Converts the document. In an error, each `[...]` of msgspec's becomes the name of the lane or table at fault."""
    try:
        return convert(document)
    except msgspec.ValidationError as error:
        message = str(error)
    text, _, place = message.rpartition("`$")
    document = deepcopy(document)
    here: Any = document
    named = "`$"
    for step, field_name, index in re.findall(r"(\.(\w+)|\[(\d+)\]|\[\.\.\.\])", place) if text else ():
        key = field_name or (int(index) if index else _at_fault(here, lambda: _fails_as(message, convert, document)))
        here = here[key]
        named += step if index else f".{key}"
    if text.startswith("Expected `object") and isinstance(here, str):
        named += '`. If it is a secret, it is given as `{ file = "..." }` or `{ env = "..." }'
    raise msgspec.ValidationError(f"{text}{named}`" if text else message)


def _at_fault(table: dict[str, Any], still_fails: Callable[[], bool]) -> str:
    """The key whose value gives the error by itself. The table is left with that one alone."""
    for key, value in list(table.items()):
        table.clear()
        table[key] = value
        if still_fails():
            break
    return key


def _fails_as(message: str, convert: Callable[[Any], Settings], document: dict[str, Any]) -> bool:
    try:
        convert(document)
    except msgspec.ValidationError as error:
        return str(error) == message
    return False
