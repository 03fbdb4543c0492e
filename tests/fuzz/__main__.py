"""`python -m tests.fuzz TARGET [libFuzzer's flags]`. A find is written to the current folder."""

import logging
import sys
import tempfile
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from random import Random

import atheris
from lxml import etree

with atheris.instrument_imports(include=["cabine"]):
    from tests.fuzz.targets import TARGETS


def mutate_element(data, max_size, seed):
    """Most changes to bytes only break the XML, so three in four change, drop or repeat one element."""
    random = Random(seed)
    with suppress(ValueError, IndexError, etree.Error):
        root = etree.fromstring(data)
        element, choice = random.choice(list(root.iterdescendants(etree.Element))), random.randrange(4)
        if choice == 0:
            element.text = atheris.Mutate((element.text or "").encode(), 200).decode("latin-1")
        elif choice == 1:
            element.getparent().remove(element)
        elif choice == 2:
            element.addnext(deepcopy(element))
        if choice < 3:
            return etree.tostring(root)[:max_size]
    return atheris.Mutate(data, max_size)


logging.disable(logging.WARNING)
target, first_inputs = TARGETS[sys.argv[1]]
options = {"custom_mutator": mutate_element} if sys.argv[1] == "message" else {}
with tempfile.TemporaryDirectory() as corpus:
    for number, data in enumerate(first_inputs()):
        Path(corpus, str(number)).write_bytes(data)
    atheris.Setup([sys.argv[0], corpus, "-timeout=10", *sys.argv[2:]], target, **options)
    atheris.Fuzz()
