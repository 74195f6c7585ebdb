import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.e2e.cluster import Cluster
from tests.e2e.release import Release


@pytest.fixture
def cluster(tmp_path_factory):
    """Without nodes."""
    if "E2E_LAB" not in os.environ:
        pytest.skip("`make e2e` runs this, as root")
    with ExitStack() as cleanup:
        cluster = Cluster(Path(os.environ["E2E_LAB"]), tmp_path_factory.mktemp("cluster"), cleanup)
        yield cluster
        cluster.describe()


@pytest.fixture
def release(cluster):
    """Not installed yet."""
    return Release(cluster)
