import pytest

from tests.support.action_steps import Steps


@pytest.fixture
def steps(tmp_path, model, isolation):
    return Steps(tmp_path, model, isolation)
