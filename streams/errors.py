"""What ends a process, and how."""

import logging
import os
from typing import NoReturn

log = logging.getLogger(__name__)


class Misconfigured(Exception):
    """The operator must act, and the text says how."""


class DiskFailure(Exception):
    """Not the record's fault, so it ends the process instead of parking the record."""


def crash(error: BaseException) -> NoReturn:
    """Ends the process at once. Nothing is tidied: all that counts is in Kafka already."""
    explained = isinstance(error, Misconfigured | DiskFailure)
    log.critical("stopping: %s", str(error) or type(error).__name__, exc_info=None if explained else error)
    os._exit(70)
