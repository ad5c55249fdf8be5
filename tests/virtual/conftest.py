import os

import pytest

from tests.support.scenarios import Scenarios


@pytest.fixture(scope="session")
def scenarios(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    return Scenarios(base.parent if "PYTEST_XDIST_WORKER" in os.environ else base)
