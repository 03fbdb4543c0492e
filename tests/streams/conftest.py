import pytest

from cabine.streams import admin
from cabine.streams.cluster import Cluster
from cabine.streams.lane import Lane
from cabine.streams.seal import Seals
from tests.streams import counter
from tests.streams.test_runtime import KEYS, Rig


@pytest.fixture
def rig(kafka, new_ispb, tmp_path):
    lane = Lane(f"test.{new_ispb()}", Cluster(kafka.bootstrap), Seals(KEYS, "1"))
    admin.create(lane, counter.TOPICS, 1)
    return Rig(lane, tmp_path)
