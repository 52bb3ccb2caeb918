import pytest

from selfdebug.bot.github.client import Hub
from tests.support.records import RED


@pytest.fixture
def waits():
    """The seconds that hubs would have slept."""
    return []


@pytest.fixture
def hub_with(github, waits):
    """Makes a hub from a token, or from a function that gives one."""

    def make(token):
        ask = token if callable(token) else lambda: token
        return Hub(github.api_url, github.server_url, ask, sleep=waits.append)

    return make


@pytest.fixture
def hub(github, hub_with):
    with hub_with(github.token()) as hub:
        yield hub


@pytest.fixture
def calc(github):
    return github.create_repo("acme/calc", RED, private=True)
