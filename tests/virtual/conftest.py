import pytest

from tests.support.scenarios import Scenarios


@pytest.fixture(scope="session")
def scenarios(shared_folder):
    return Scenarios(shared_folder)
