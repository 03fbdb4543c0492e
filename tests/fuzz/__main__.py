"""`python -m tests.fuzz TARGET [libFuzzer's flags]`. A find is written to the current folder."""

import logging
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["agents", "cabine", "pix", "schemas", "spi", "streams", "tables"]):
    from tests.fuzz.targets import TARGETS

logging.disable(logging.WARNING)
target, first_inputs = TARGETS[sys.argv[1]]
with tempfile.TemporaryDirectory() as corpus:
    for number, data in enumerate(first_inputs()):
        Path(corpus, str(number)).write_bytes(data)
    atheris.Setup([sys.argv[0], corpus, "-timeout=10", *sys.argv[2:]], target)
    atheris.Fuzz()
