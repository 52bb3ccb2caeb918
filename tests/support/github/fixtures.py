"""Gives a test its own GitHub, and fails the test if that GitHub was misused."""

import pytest

from tests.support.github.standin import StandIn


def _serve(tmp_path_factory, *, enterprise):
    with StandIn(tmp_path_factory.mktemp("github"), enterprise=enterprise) as standin:
        yield standin
    if standin.problems:
        pytest.fail("\n".join(["The stand-in GitHub saw:", *standin.problems]), pytrace=False)


@pytest.fixture
def github(tmp_path_factory):
    yield from _serve(tmp_path_factory, enterprise=False)


@pytest.fixture
def enterprise_github(tmp_path_factory):
    yield from _serve(tmp_path_factory, enterprise=True)
