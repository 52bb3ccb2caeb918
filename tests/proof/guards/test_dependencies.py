"""What a patch may do to dependency files, and how a pin is written into them."""

import pytest

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.history.dependency_bisect import with_pin
from selfdebug.bot.proof.guards.edit import Policy, edits_of
from selfdebug.bot.proof.guards.inspect import inspect_patch
from selfdebug.bot.proof.guards.protected import check_dependencies
from selfdebug.bot.records.task import Green, Task
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import File
from tests.support.guards import case_of, inspect

URL = "https://example.invalid/x"
REPO = {
    "requirements.txt": f"--extra-index-url {URL}\nrates>=1\n",
    "requirements/dev.in": "pytest\n",
    "pyproject.toml": '[build-system]\nrequires = ["setuptools"]\n\n[project]\nname = "shop"\n'
    'dependencies = ["rates>=1", "idna"]\n\n[tool.poetry.dependencies]\nrates = "^1"\n',
    "setup.cfg": "[metadata]\nname = shop\n\n[options]\ninstall_requires =\n    rates>=1\n",
    "setup.py": "from setuptools import setup\n\nNEEDS = ['rates>=1']\nTOOL = ['make']\n"
    "print(TOOL)\nsetup(name='shop', install_requires=NEEDS + TOOL)\n",
    "Pipfile": '[packages]\nrates = "*"\n',
    "Cargo.toml": '[package]\nname = "shop"\n\n[dependencies]\nrates = "1"\n',
    "go.mod": "module shop\n\nrequire (\n\ta.invalid/rates v1.0.0 // indirect\n)\n",
    "package.json": '{"dependencies": {"rates": "^1.0.0"}}\n',
    "uv.lock": "version = 1\n",
    "shop/__init__.py": "",
    "shop/setup.py": "START = 1\n",
}
ADDITIONS = [
    ("requirements.txt", "rates>=1", "rates>=1\nLeft_Pad[x]>=1 ; python_version > '3'"),
    ("requirements.txt", "rates>=1", "rates>=1\n# A note \\\nleft-pad"),
    ("requirements/dev.in", "pytest", "pytest\x0cleft-pad"),
    ("constraints.txt", "", "left-pad\n"),
    ("pyproject.toml", '"idna"', '"idna", "left.pad"'),
    ("pyproject.toml", '"setuptools"', '"setuptools", "left-pad"'),
    ("pyproject.toml", '"^1"\n', '"^1"\nleft-pad = {version = "1"}\n'),
    ("pyproject.toml", '"^1"\n', '"^1"\n\n[dependency-groups]\ndev = ["left-pad"]\n'),
    ("setup.cfg", "rates>=1", "rates>=1\n    left-pad"),
    ("setup.py", "'rates>=1'", "'rates>=1', 'left-pad'"),
    ("setup.py", "name='shop'", "name='shop', extras_require={'a': ['left-pad']}"),
    ("Pipfile", '"*"', '"*"\nleft-pad = "*"'),
    ("Cargo.toml", '"1"', '{ version = "1", package = "left-pad" }'),
    ("Cargo.toml", '"1"\n', '"1"\n\n[target.x.build-dependencies]\nleft-pad = "1"\n'),
    ("go.mod", ")\n", ")\nrequire left-pad v1.0.0\n"),
    ("package.json", "}}", ', "left-pad": "1.x"}}'),
]
NEVER = [
    *(
        ("requirements.txt", "rates>=1", line)
        for line in (
            f"rates @ {URL}",
            f"git+{URL}",
            "-e ../rates",
            "./rates",
            "rates.whl",
            "-r other.txt",
            f"rates\n-i {URL}",
            "rates --config-settings=a=b",
            "${PACKAGE}",
        )
    ),
    ("requirements.txt", f"--extra-index-url {URL}\n", ""),
    ("pyproject.toml", '"idna"', f'"idna @ {URL}"'),
    ("pyproject.toml", '"^1"', f'{{git = "{URL}"}}'),
    ("pyproject.toml", '"setuptools"]', '"setuptools"]\nbackend-path = ["."]'),
    *(
        ("pyproject.toml", '"^1"\n', f'"^1"\n\n{section}\n')
        for section in (
            '[tool.uv.sources]\nrates = {path = "x"}',
            f'[[tool.uv.index]]\nurl = "{URL}"',
            '[tool.hatch.build.targets.wheel.hooks.custom]\npath = "x.py"',
            "[tool.hatch.build.hooks.custom]",
            '[tool.setuptools.cmdclass]\nbuild = "x.Build"',
            '[tool.setuptools.dynamic]\ndependencies = {file = ["x"]}',
        )
    ),
    ("setup.cfg", "name = shop", "name = shop\nversion = attr: x.y"),
    ("setup.cfg", "    rates>=1", "    file: x"),
    ("setup.py", "print(TOOL)", "print(TOOL, 2)"),
    ("setup.py", "'make'", "'rates'"),
    ("setup.py", "'rates>=1'", "str(1)"),
    ("setup.py", "name='shop'", f"name='shop', dependency_links=['{URL}']"),
    ("setup.py", "name='shop'", "name=str(1)"),
    ("Cargo.toml", '"1"', '{ path = "../rates" }'),
    ("Cargo.toml", '"1"\n', f'"1"\n\n[patch.crates-io]\nrates = {{ git = "{URL}" }}\n'),
    ("go.mod", ")\n", ")\nreplace a.invalid/rates => ../rates\n"),
    *(("package.json", "^1.0.0", where) for where in ("npm:other", "a/b", "..", "a.tgz")),
    ("uv.lock", "1", "2"),
    (".npmrc", "", f"registry={URL}\n"),
    ("build.rs", "", "fn main() {}\n"),
]
FREE = [
    ("requirements.txt", "rates>=1", "rates>=1,<2  # For now"),
    ("requirements.txt", "rates>=1", "rates==1 \\\n  --hash=sha256:ab"),
    ("requirements.txt", "rates>=1", "rates>=1\nidna"),
    ("requirements.txt", "rates>=1", "rates>=1\nsix<2"),
    ("pyproject.toml", 'name = "shop"', 'name = "shop"\nrequires-python = ">=3.9"'),
    ("pyproject.toml", ', "idna"', ""),
    ("setup.cfg", "rates>=1", "rates>=2"),
    ("setup.py", "'rates>=1'", "'rates>=1,<2'"),
    ("setup.py", "name='shop'", "name='shop', packages=['shop']"),
    ("Cargo.toml", '"1"', '{ version = "2", features = ["a"] }'),
    ("go.mod", "v1.0.0", "v1.1.0"),
    ("package.json", "^1.0.0", ">=1.0.0 <1.4"),
    ("shop/setup.py", "1", "2"),
    ("src/commands/build.rs", "", "pub fn build() {}\n"),
    ("docs/notes.txt", "", "Not a list of packages.\n"),
]


def refusals(path, old, new, allow=(), repo=REPO):
    assert old in repo.get(path, "")
    task = Task(green=Green(versions=("six==1.16",)))
    case = Bug(task=task, tree=SourceTree.of(repo), test_files=frozenset(), test_command="pytest")
    changes = {path: File(repo.get(path, "").replace(old, new, 1).encode())}
    [edit] = edits_of(changes, case.tree)
    return [each.message for each in check_dependencies(edit, case, Policy(allow_packages=allow))]


@pytest.mark.parametrize(("path", "old", "new"), ADDITIONS)
def test_a_new_package_needs_the_allow_list(path, old, new):
    [message] = refusals(path, old, new, allow=("left",))

    assert "adds the package left-pad" in message
    assert refusals(path, old, new, allow=("left-*",)) == []


@pytest.mark.parametrize(("path", "old", "new"), NEVER)
def test_nothing_else_may_steer_the_install(path, old, new):
    assert refusals(path, old, new, allow=("*",))


@pytest.mark.parametrize(("path", "old", "new"), FREE)
def test_versions_and_metadata_may_change(path, old, new):
    assert refusals(path, old, new) == []


@pytest.mark.parametrize("requirement", ["six", "six>=2"])
def test_the_last_green_runs_packages_may_only_be_held_back(requirement):
    assert refusals("requirements.txt", "rates>=1", f"rates>=1\n{requirement}")


def test_a_broken_file_may_be_mended_and_no_more():
    repo = {"pyproject.toml": '[project]\ndependencies = ["rates"\n'}

    assert refusals("pyproject.toml", '"rates"', '"rates"]', repo=repo) == []
    assert refusals("pyproject.toml", '"rates"', '"rates", "left-pad"]', repo=repo)


PINS = [
    ("requirements.txt", "# rates\nrates-x\nRates{} # a\n", "<2"),
    ("requirements.txt", "\ufeffa\r\nrates[x] >= 1{}; os_name == 'posix'", ",<2"),
    ("requirements.txt", "--pre\n# a\n{}a==1\n", "rates<2\n"),
    (
        "pyproject.toml",
        '[project]\nkeywords = ["rates"]\ndependencies = ["rates{0}"]\n'
        "[dependency-groups]\ndev = ['rates{0}']\n",
        "<2",
    ),
    ("pyproject.toml", '[project]\ndependencies = ["rates (>=1, !=1.5{})"]\n', ", <2"),
    ("pyproject.toml", '[project]\nname = "a"\ndependencies = [\n\t{}"a",\n]\n', '"rates<2",\n\t'),
    ("pyproject.toml", '[tool.poetry.dependencies]\na = "^1.2"\nrates = "^1.2{}"\n', ",<2"),
    ("pyproject.toml", '[tool.poetry.dependencies]\nrates = {{ version = ">=1{}" }}\n', ",<2"),
    ("pyproject.toml", '[tool.poetry.dependencies]\npython = "*"\n{}a = "*"\n', 'rates = "<2"\n'),
    ("setup.cfg", "[metadata]\nkeywords = rates\n[options]\ninstall_requires = rates{}\n", "<2"),
    ("setup.cfg", "[options]\ninstall_requires =\n\t{}a\n", "rates<2\n\t"),
    ("setup.py", "R = ['rates>1{}']\nsetup(packages=['rates'], install_requires=R)\n", ",<2"),
    ("setup.py", "setup(name='a', install_requires=[{}'a'])\n", "'rates<2', "),
]


@pytest.mark.parametrize(("path", "text", "added"), PINS)
def test_a_pin_changes_no_other_byte(path, text, added):
    repo = {"setup.cfg": "[metadata]\nname = a\n"} | {path: text.format("")}
    tree = SourceTree.of(repo)

    changes = with_pin(tree, sorted(repo, reverse=True), "rates", "<2")

    assert changes == {path: File(text.format(added).encode())}
    green = Task(green=Green(versions=("rates==1.9",)))
    case = Bug(task=green, tree=tree, test_files=frozenset(), test_command="pytest")
    assert inspect_patch(changes, case, Policy()) == ()


def test_computed_requirements_take_no_pin():
    tree = SourceTree.of({"setup.py": "setup(install_requires=needs('rates'))\n"})

    assert with_pin(tree, ["setup.py"], "rates", "<2") == {}


@pytest.mark.parametrize(("kept", "is_refused"), [("a", False), ("b", False), ("other", True)])
def test_a_conflict_in_a_manifest_may_be_settled_for_one_side(kept, is_refused):
    line = 'dependencies = ["{}"]\n'.format
    conflict = f"[project]\n<<<<<<< HEAD\n{line('a')}=======\n{line('b')}>>>>>>> main\n"
    case = case_of({"pyproject.toml": conflict})

    assert bool(inspect({"pyproject.toml": f"[project]\n{line(kept)}"}, case)) == is_refused
