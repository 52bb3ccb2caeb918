import pytest

from selfdebug.bot.config import Config, parse_config
from selfdebug.bot.errors import ConfigError
from selfdebug.bot.github.views import pull_request_body
from selfdebug.bot.records.task import Failure, Task
from selfdebug.bot.repair.journal import Watcher
from selfdebug.bot.repair.monorepo.layout import layout_of
from selfdebug.bot.repair.repairer import Repairer
from selfdebug.bot.tree import SourceTree
from tests.support.model import edit
from tests.support.repos import commit, make_repo

BUG = "    return int(amount * 100)"
FILES = {
    "libs/money/money.py": f"def cents(amount):\n{BUG}\n",
    "libs/money/test_money.py": """
        from money import cents

        def test_rounds():
            assert cents(19.99) == 1999
        """,
    "apps/till/test_till.py": """
        import os
        from money import cents

        def test_refund():
            assert cents(-2.5) == int(os.environ["REFUND"])
        """,
    "apps/blog/test_blog.py": "def test_blog():\n    assert 'a'.upper() == 'A'\n",
}
CONFIG = b"""
projects:
  - directory: apps/blog
    setup: []
    test: python -m pytest
  - directory: apps/till
    setup: []
    test: python -m pytest
    env: {PYTHONPATH: ../../libs/money, REFUND: -250}
  - directory: libs/money
    setup: []
    test: python -m pytest
"""
FIX = edit("libs/money/money.py", BUG, "    return round(amount * 100)", "It truncates.")
BREAKS_TILL = edit("libs/money/money.py", BUG, "    return int(amount * 100 + 0.5)", "Add a half.")


def repaired(repo, settings, task):
    said = []
    with Repairer(repo, parse_config(CONFIG), settings, Watcher(say=said.append)) as repairer:
        return repairer.repair(task), "\n".join(said)


def test_only_the_projects_that_a_failure_or_a_patch_touches_are_run(tmp_path, settings, model):
    model.will_reply(BREAKS_TILL, FIX)
    reported = (Failure(test="test_money.py::test_rounds", message=""),)

    record, said = repaired(make_repo(tmp_path, FILES), settings, Task(reported=reported))

    assert [past.verdict for past in record.rounds] == ["regressed", "proven"]
    assert "apps/till/test_till.py::test_refund" in record.rounds[0].feedback
    assert (record.proof.projects, record.proof.suite_ran) == (("apps/till",), 2)
    assert "apps/blog" not in said
    assert "includes the tests of `apps/till`" in pull_request_body(record, branch="b")


def test_a_survey_of_the_whole_repo_finds_each_projects_failures(tmp_path, settings):
    repo = make_repo(tmp_path, FILES)
    commit(repo, {"apps/blog/test_blog.py": "def test_blog():\n    assert 'a'.upper() == 'a'\n"})

    with Repairer(repo, parse_config(CONFIG), settings) as repairer:
        survey = repairer.survey()

    assert [cause.tests for cause in survey.causes] == [
        ("apps/blog/test_blog.py::test_blog",),
        ("libs/money/test_money.py::test_rounds",),
    ]


UNCONFIGURED = {
    "README.md": "",
    "api/pyproject.toml": '[project]\nname = "api"\ndependencies = ["shop_core>=1"]\n',
    "api/tests/test_api.py": "",
    "api/tests/data/demo/setup.py": "",
    "core/pyproject.toml": '[project]\nname = "shop-core"\n',
    "core/requirements.txt": "-e ../base\n",
    "core/test_core.py": "",
    "base/setup.py": "",
    "engine/Cargo.toml": '[package]\nname = "engine"\n',
    "engine/src/lib.rs": "#[test]\nfn works() {}\n",
    "examples/one/pyproject.toml": "",
    "examples/one/test_one.py": "",
}


def layout(files, **keys):
    found = layout_of(Config.model_validate(keys), SourceTree.of(files))
    return {config.directory: set(uses) for config, uses in found}


def test_projects_and_what_they_use_are_found_without_config():
    assert layout(UNCONFIGURED) == {
        "api": {"api", "core", "base"},
        "core": {"core", "base"},
        "engine": {"engine"},
    }
    assert next(iter(layout(UNCONFIGURED, directory="engine"))) == "engine"


@pytest.mark.parametrize(("more", "keys"), [({"pyproject.toml": ""}, {}), ({}, {"test": "make"})])
def test_a_root_with_its_own_manifest_or_command_is_one_project(more, keys):
    assert layout(UNCONFIGURED | more, **keys) == {"": {""}}


def test_a_command_for_one_project_does_not_reach_the_others():
    keys = {"directory": "api", "test": "pytest -x", "python": "3.12", "env": {"A": "1"}}
    projects = [{"directory": "api", "test": "tox"}, {"directory": "core", "env": {"B": "2"}}]
    config = Config.model_validate(keys | {"projects": projects})

    (api, _), (core, _) = layout_of(config, SourceTree.of(UNCONFIGURED))

    assert (api.test, core.test) == ("pytest -x", "")
    assert (core.python, core.env) == ("3.12", {"A": "1", "B": "2"})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("projects: [api]", "- directory: api"),
        ("projects:\n  api: {test: x}", "- directory: api"),
        ("projects: [{directory: api, tset: x}]", "did you mean 'test'"),
        ("projects: [{directory: api}, {directory: api/}]", "of its own"),
        ("projects: [{directory: ../api}]", "inside the repo"),
        ("projects: [{directory: nowhere}]", "'nowhere' is not a folder"),
    ],
)
def test_a_wrong_list_of_projects_names_its_fault(text, words):
    with pytest.raises(ConfigError, match=words):
        layout_of(parse_config(text.encode()), SourceTree.of(UNCONFIGURED))
