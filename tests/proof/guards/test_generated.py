"""A stale generated file is renewed, and the change behind it stays."""

import pytest

from tests.support.guards import case_of, failure, inspect, rules

TEST = """from pathlib import Path
from shop import schema


def test_it():
    assert Path("api/schema.json").read_text() == schema()
"""
REPO = {
    "shop/__init__.py": '__version__ = "1.10.0"\nLIMIT = "4.5"\n',
    "api/schema.json": '{"version": "1.9.0", "limit": "3.5"}\n',
    "tests/test_calc.py": TEST,
}
RENEWED = {"api/schema.json": '{"version": "1.10.0", "limit": "4.5"}\n'}
UNDONE = {"shop/__init__.py": '__version__ = "1.9.0"\nLIMIT = "4.5"\n'}
GENERATORS = [
    {"Makefile": "schema:\n\tpython -m shop > api/schema.json\n"},
    {"Makefile": "api/schema.json: shop/__init__.py\n\tpython -m shop > $@\n"},
    {"api/justfile": "schema:\n    shop export --output ./schema.json\n"},
    {"CONTRIBUTING.md": "Run `python -m shop >api/schema.json` after a change.\n"},
]


@pytest.mark.parametrize("generator", GENERATORS)
def test_the_file_may_be_renewed_but_the_bump_may_not_be_undone(generator):
    case = case_of(REPO | generator)

    assert inspect(RENEWED, case) == ()
    [refusal] = inspect(UNDONE, case)
    assert "api/schema.json is stale" in refusal.message


def test_what_a_generator_writes_for_tests_to_expect_stays_protected():
    files = {"tests/expected.json": "1\n", "Makefile": "bless:\n\tshop > tests/expected.json\n"}

    assert rules(inspect({"tests/expected.json": "2\n"}, case_of(REPO | files))) == {"protected"}


def test_other_values_in_the_source_may_still_be_mended():
    mended = {"shop/__init__.py": '__version__ = "1.10.0"\nLIMIT = "3.5"\n'}

    assert "intent" not in rules(inspect(mended, case_of(REPO | GENERATORS[0])))


def test_a_bump_is_not_undone_for_a_stale_lock():
    manifest = '[project]\nname = "shop"\nversion = "{}"\n'
    files = {"pyproject.toml": manifest.format("0.8.0"), "uv.lock": 'version = "0.7.1"\n'}
    red = failure(id="check: uv sync --locked", path="", check=True, details="`uv.lock` is old")

    refusals = inspect({"pyproject.toml": manifest.format("0.7.1")}, case_of(files, red))

    assert rules(refusals) == {"intent"}
