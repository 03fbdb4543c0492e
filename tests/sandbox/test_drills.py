import pytest

from cabine.sandbox.drills import DRILLS
from cabine.sandbox.system import Sandbox
from cabine.sandbox.traffic import Traffic


# test_guides.py runs the upgrade.
@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", [name for name in DRILLS if name != "upgrade"])
def test_the_drill_loses_and_doubles_nothing(name, kafka, new_ispb):
    drill = DRILLS[name]
    options = drill.options(True)
    options.lanes = tuple(new_ispb() for _ in options.lanes)
    with Sandbox(options, kafka) as sandbox, Traffic(sandbox) as traffic:
        result = drill.run(traffic, True)
        assert result["problems"] == [], "\n".join(child.last_words() for child in sandbox.children)
    assert result["settled"] > 20
