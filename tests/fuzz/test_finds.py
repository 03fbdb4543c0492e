"""The fuzzer's first inputs, and each input with which it once found a fault."""

from pathlib import Path

import pytest
from lxml import etree

from tests.fuzz.targets import TARGETS

FINDS = sorted(Path(__file__).with_name("finds").glob("*"))


@pytest.mark.parametrize("name", TARGETS)
def test_the_first_inputs_pass(name):
    target, first_inputs = TARGETS[name]
    assert [target(data) for data in first_inputs()]


@pytest.mark.parametrize("path", FINDS, ids=lambda path: path.name)
def test_a_fault_that_was_found_stays_mended(path):
    target, _ = TARGETS[path.name.partition("-")[0]]
    target(path.read_bytes())


def test_a_message_that_lacks_any_one_element_is_read_or_refused_by_name(catalog_folder):
    """A pain.012 without its sender was the find."""
    target, first_inputs = TARGETS["message"]
    for data in {etree.fromstring(each).tag: each for each in first_inputs()}.values():
        for number in range(len(list(etree.fromstring(data)[1].iterdescendants()))):
            element = list((root := etree.fromstring(data))[1].iterdescendants())[number]
            element.getparent().remove(element)
            target(etree.tostring(root))
