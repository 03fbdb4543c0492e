"""One module for each message type. A module that defines `TYPE` is all that it takes to add one."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from cabine.spi.messages.common import AnyType


@cache
def types() -> dict[str, AnyType]:
    modules = (import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__))
    return {module.TYPE.name: module.TYPE for module in modules if hasattr(module, "TYPE")}
