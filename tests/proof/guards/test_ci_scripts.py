import pytest

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.proof.guards.ci_scripts import judges_the_code
from selfdebug.bot.records.task import Task
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.results import Status, TestResult
from tests.support.guards import case_of, inspect, rules
from tests.support.repos import write_files

RED = TestResult(id="check: sh ci/all.sh", status=Status.FAILED, check=True)


@pytest.mark.parametrize(
    ("command", "path", "judges"),
    [
        ("python tools/check_names.py src", "tools/check_names.py", True),
        ("./scripts/lint", "scripts/lint", True),
        ("sh ci/all.sh", "ci/all.sh", True),
        ("yamllint --config ci/rules.yml .", "ci/rules.yml", True),
        ("shellcheck format.sh", "format.sh", False),
        ("python examples/demo.py", "examples/demo.py", False),
        ("python shop/checkout.py", "shop/checkout.py", False),
        ("sh build.sh", "build.sh", False),
    ],
)
def test_what_a_step_judges_by_is_told_from_what_it_judges(tmp_path, command, path, judges):
    files = {".github/workflows/ci.yml": f"- run: {command}\n", path: "", "shop/__init__.py": ""}
    write_files(tmp_path, files)
    tree = SourceTree.in_folder(tmp_path, files)
    bug = Bug(task=Task(), tree=tree, test_files=frozenset(), test_command="", failures=((RED,),))

    assert judges_the_code(path, bug) is judges


@pytest.mark.parametrize(("run", "refused"), [("pip install -r", set()), ("cat", {"protected"})])
def test_requirements_among_the_tests_may_change_if_a_step_installs_them(run, refused):
    path = "tests/requirements-lint.txt"
    case = case_of({path: "tidy==1.0\n", ".github/workflows/ci.yml": f"- run: {run} {path}\n"})

    assert rules(inspect({path: "tidy==1.1\n"}, case)) == refused
