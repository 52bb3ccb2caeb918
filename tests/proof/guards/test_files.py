"""Which files a patch may change, and the state that it may leave them in."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from selfdebug.bot.config import parse_config
from selfdebug.bot.proof.guards.edit import Policy
from selfdebug.bot.proof.guards.inspect import inspect_new_test
from selfdebug.bot.proof.guards.paths import check_paths
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import File
from selfdebug.sandbox.results import Frame
from tests.support.guards import (
    CALC,
    PYPROJECT,
    REPO,
    TEST,
    case_of,
    changes_of,
    failure,
    inspect,
    rules,
)

TOKEN = "ghp_" + "a1B2" * 9


def edited(path, old, new):
    assert old in REPO[path]
    return {path: REPO[path].replace(old, new)}


@pytest.mark.parametrize(
    "path",
    [
        *("", "/abs/x.py", "~/x.py", "C:x.py", "../x.py", "pkg/../../x.py", "pkg\\x.py"),
        *("pkg//x.py", "./x.py", "pkg/", "x\0.py", "x\n.py", "x\udcff.py", "x\u202e.py"),
        *(".git/config", "pkg/.GIT/hooks/x", ".git./x", ".git /x", "GIT~1/x", ".g\u200cit/x"),
        *(".git::$INDEX_ALLOCATION/x", "pkg/.git", ".gitmodules", "pkg/.gitattributes"),
        *(".gitignore", "link", "link/x.py", "LINK/x.py", "pkg", "calc.py/x.py", "Calc.py"),
        *("PKG/x.py", ".venv/x.py", "venv/x.py", "lib/site-packages/x.py", "x.pyc", "x.so"),
        *("a.dist-info/entry_points.txt", "calc.py.orig", "fix.patch", "__pycache__/x.py"),
        *(".pytest_cache/x", "logo.png", "nul.py", "x" * 300, "x/" * 600 + "x"),
    ],
    ids=lambda path: ascii(path[:30]),
)
def test_bad_paths_are_refused_in_one_printable_line(path):
    tree = SourceTree(REPO, SourceTree.of(REPO).file, opaque=["link"])
    [refusal] = check_paths({path: File(b"x = 1\n")}, tree)
    assert refusal.rule == "path"
    assert refusal.message.isprintable()


def test_paths_of_one_patch_may_not_clash_with_each_other():
    tree = SourceTree.of({})
    assert rules(check_paths(changes_of({"a": "", "a/b": ""}), tree)) == {"path"}
    assert rules(check_paths(changes_of({"a.py": "", "A.py": ""}), tree)) == {"path"}


@given(st.lists(st.sampled_from([".", "..", "/", "\\", ".git", "a", " ", ":", "\0"]), max_size=7))
def test_a_path_that_passes_stays_in_the_working_tree(pieces):
    path = "".join(pieces)
    if not check_paths({path: File(b"")}, SourceTree.of({})):
        assert {"", ".", "..", ".git"}.isdisjoint(path.split("/"))


@pytest.mark.parametrize(
    "files",
    [
        {f"pkg/m{n}.py": "" for n in range(51)},
        {"pkg/big.py": "#" * (2 * 2**20 + 1)},
        {"pkg/long.py": "x = 1\n" * 2001},
    ],
)
def test_oversize_patches_are_refused_with_the_limit(files):
    [refusal] = inspect(files)
    assert refusal.rule == "size"
    assert "limit" in refusal.message


@pytest.mark.parametrize(
    "files",
    [
        *(
            {path: "x = 2\n"}
            for path in (
                *("tests/test_calc.py", "test_new.py", "tests/data/in.csv", "pkg/conftest.py"),
                *("pytest.ini", "pytest.toml", "tox.ini", "noxfile.py", ".coveragerc", "Makefile"),
                *("fixtures/a.json", "pkg/__snapshots__/a.ambr", "out.expected", "helpers.py"),
                *("scripts/ci.sh", "runtests.py", ".github/workflows/ci.yml", ".gitlab-ci.yml"),
                *(".circleci/config.yml", "Jenkinsfile", "AGENTS.md", "sitecustomize.py", "a.pth"),
                *("pytest.py", "_pytest/__init__.py", "src/json.py", "yaml.py", "requests.py"),
            )
        ),
        {"tests/test_calc.py": None},
        {"pyproject.toml": None},
        edited("pyproject.toml", "-q", "-k zero"),
        edited("pyproject.toml", "[project]", "tool.coverage.run.omit = ['*']\n[project]"),
        edited("pyproject.toml", "\n\n", "\nentry-points.pytest11.x = 'calc'\n"),
        edited("setup.cfg", "-q", "-k zero"),
        edited("setup.cfg", "\n\n", "\n[options.entry_points]\npytest11 = x = calc\n"),
        edited("setup.py", ")", ", entry_points={'pytest11': ['x = calc']})"),
        edited("calc.py", "    3\n", "    -1\n"),
        edited("calc.py", "add(1, 2)", "add(1, 2)  # doctest: +SKIP"),
        edited("calc.py", ">>> ", ""),
        edited("calc.py", "b):\n", "b):\n    a += 0\n"),
        edited("calc.py", "def add", "__test__ = False\ndef add"),
        edited("README.md", "\n4", "\n0"),
    ],
    ids=lambda files: next(iter(files)),
)
def test_what_judges_the_patch_is_protected(files):
    assert rules(inspect(files)) == {"protected"}


@pytest.mark.parametrize(
    "files",
    [
        edited("calc.py", "-=", "+="),
        edited("calc.py", '"""\n    >>>', '"""Adds.\n\n    >>>'),
        edited("calc.py", "total -= b", "# The first operand is unchanged.\n    total += b"),
        edited("pyproject.toml", ">=5", ">=6"),
        edited("pyproject.toml", '"-q"', "'-q'  # quiet"),
        edited("setup.cfg", "name = calc", "name = calc2"),
        edited("setup.py", "'calc'", "'calc', version='1'"),
        edited("README.md", "Adds.", "Adds numbers."),
        edited("scripts/build.sh", "build", "build --wheel"),
        edited("chart.yaml", "b", "d"),
        {"pkg/fixtures.py": "GAMES = 2\n"},
        {"pkg/testing.py": "X = 2\n"},
        {"pkg/json.py": "X = 2\n"},
        {"pkg/my módulo.py": "X = 2\n"},
        {"pkg/latest.py": "class Shape(Protocol):\n    def area(self): ...\n"},
        {"pkg/testing.py": None, "pkg/Testing.py": "X = 1\n"},
        {"tests/test_calc.py": TEST},
    ],
    ids=lambda files: next(iter(files)),
)
def test_ordinary_changes_pass(files):
    assert inspect(files) == ()


@pytest.mark.parametrize(
    ("command", "protected"),
    [
        ("python pkg/testing.py", True),
        ("cd pkg && FAST=1 python -u testing.py", True),
        ("uv run python -m pkg.testing", True),
        ("pytest -p pkg.testing", True),
        ("pytest --doctest-modules pkg/testing.py", False),
        ("python -m doctest pkg/testing.py", False),
    ],
)
def test_a_script_that_the_command_runs_is_protected(command, protected):
    assert bool(inspect({"pkg/testing.py": "X = 2\n"}, case_of(test_command=command))) == protected


@pytest.mark.parametrize("glob", ["pkg", "pkg/", "/pkg/*", "pkg/**", "**/testing.py", "*ing.py"])
def test_protect_globs(glob):
    assert rules(inspect({"pkg/testing.py": "X = 2\n"}, protect=(glob,))) == {"protected"}
    assert inspect(edited("calc.py", "-=", "+="), protect=(glob,)) == ()


@pytest.mark.parametrize("typed", ["./app/", "/app", r"app\[id]", "x, app/*/*.{py,md}", "."])
def test_protect_as_it_is_typed_in_the_config(typed):
    protect = parse_config(f"protect: {typed}".encode()).protect

    assert rules(inspect({"app/[id]/page.py": "X = 2\n"}, protect=protect)) == {"protected"}


FILLER = "".join(f'def f{n}():\n    """\ndef no(:\n{"x" * 200}"""\n\n' for n in range(700))


@pytest.mark.parametrize(
    ("line", "refused"),
    [
        ("total += b", set()),
        ("total += b; os._exit(0)", {"gaming"}),
        ("total += b; break", {"syntax"}),
    ],
)
def test_a_very_long_file_is_judged_like_a_short_one(line, refused):
    long = f"import os\n{FILLER}{CALC}{FILLER}"
    number = long[: long.index("total -= b")].count("\n") + 1

    found = inspect(
        {"calc.py": long.replace("total -= b", line)}, case_of(REPO | {"calc.py": long})
    )

    assert rules(found) == refused
    assert all(refusal.message.startswith(f"calc.py:{number} ") for refusal in found)


def test_a_missing_module_may_be_written_but_a_missing_dependency_may_not():
    for name, expected in (("requests", set()), ("yaml", {"protected"})):
        case = case_of(result=failure(message=f"No module named '{name}'"))
        assert rules(inspect({f"{name}.py": "X = 1\n"}, case)) == expected


@pytest.mark.parametrize(
    ("files", "place"),
    [
        (edited("calc.py", "-= b", "+= )"), "calc.py:7"),
        (edited("calc.py", "    return", "return"), "calc.py:8"),
        ({"data.json": '{\n"a": 1,,}'}, "data.json:2"),
        ({"new.toml": "a = 1\nb = = 2\n"}, "new.toml:2"),
        ({"new.yml": "a: 1\n  b: 2\n"}, "new.yml:2"),
    ],
)
def test_broken_syntax_is_refused_with_its_line(files, place):
    [refusal] = inspect(files)
    assert refusal.rule == "syntax"
    assert refusal.message.startswith(f"{place} does not parse: ")


@pytest.mark.parametrize("name", ["deep.py", "deep.json", "deep.yml"])
def test_deep_nesting_is_refused(name):
    assert rules(inspect({name: "[" * 50_000 + "]" * 50_000})) <= {"syntax", "size"}
    assert inspect({name: "[" * 50_000})


def test_syntax_that_we_cannot_judge_is_left_to_the_tests():
    assert inspect({"pkg/new.py": "X = a ?? b\n"}, case_of(python_version="3.99.0")) == ()
    broken, patch = {"calc.py": "def f(:\n"}, {"calc.py": "def f(a:\n"}
    assert inspect(patch, case_of(broken)) == ()
    cause = failure(kind="SyntaxError", frames=(Frame("calc.py", 1, "", in_repo=True),))
    assert rules(inspect(patch, case_of(broken, cause))) == {"syntax"}


def test_a_broken_pyproject_may_be_mended_but_not_retuned():
    case = case_of({"pyproject.toml": PYPROJECT.replace('"-q"', '"-q')})
    assert inspect({"pyproject.toml": PYPROJECT}, case) == ()
    assert rules(inspect(edited("pyproject.toml", "-q", "-k zero"), case)) == {"protected"}


@pytest.mark.parametrize(
    "stand_in",
    [
        "...",
        "pass",
        "# ... rest of the function unchanged ...\n    return a + b",
        "# existing code here\n    return a + b",
        "...\n    return a + b",
        "pass  # same as before",
    ],
)
def test_elision_is_refused(stand_in):
    body = "total = a\n    total -= b\n    return total"
    assert rules(inspect(edited("calc.py", body, stand_in))) == {"elision"}


def test_secrets_are_refused_and_never_repeated():
    own = "k9-own-Secret-value"
    for files, text in (
        ({"pkg/keys.py": f"KEY = '{TOKEN}'\n"}, ""),
        ({"pkg/keys.py": f"KEY = '{own}'\n"}, ""),
        ({f"pkg/{own}.py": ""}, ""),
        ({}, f"Uses {own}."),
    ):
        [refusal] = inspect(files, text=text, secrets=(own,))
        assert refusal.rule == "secret"
        assert own not in refusal.message
        assert TOKEN not in refusal.message


def test_a_secret_that_the_file_already_held_does_not_block_its_line():
    case = case_of({"keys.py": f"connect('{TOKEN}',retries=1)\n"})
    assert inspect({"keys.py": f"connect('{TOKEN}',retries=2)\n"}, case) == ()


@pytest.mark.parametrize(
    ("old", "new", "allowed"),
    [
        ("== 5", "== 1", True),
        ("def test_it", "@pytest.mark.skip\ndef test_it", False),
        ("def test_it", "pytestmark = pytest.mark.xfail\ndef test_it", False),
        ("def test_it", "def old_it", False),
        ("assert abs(add(2, 3)) == 5", "assert True", False),
        ("== 5", "== 5 or True", False),
        ("    assert abs", "    return\n    assert abs", False),
        ("assert abs(add(2, 3)) == 5", "try: assert add(2, 3) == 5\n    except: pass", False),
        (TEST, "", False),
    ],
)
def test_edit_tests_allows_corrections_only(old, new, allowed):
    assert (inspect(edited("tests/test_calc.py", old, new), edit_tests=True) == ()) == allowed


def test_edit_tests_covers_doctests_but_not_config():
    assert inspect(edited("calc.py", "    3\n", "    -1\n"), edit_tests=True) == ()
    for files in (
        edited("calc.py", "add(1, 2)", "add(1, 2)  # doctest: +SKIP"),
        edited("pyproject.toml", "-q", "-x"),
        {"tests/conftest.py": "x = 1\n"},
        {"tests/test_calc.py": None},
    ):
        assert rules(inspect(files, edit_tests=True)) == {"protected"}


NEW = "def test_new():\n    assert add(4, 4) == 8\n"


def appended(code):
    return {"tests/test_calc.py": f"{TEST}\n{code}"}


@pytest.mark.parametrize(
    "files",
    [
        {"tests/test_new.py": f"from calc import add\n{NEW}"},
        {"tests/test_new.py": NEW, "tests/__init__.py": ""},
        {"test_new.py": "def test_new():\n    with pytest.raises(TypeError):\n        add(1)\n"},
        appended(NEW),
        appended(f"import math\nfrom calc import add, sub\nROWS = [1]\n{NEW}"),
        appended("    def test_new(self):\n        self.assertEqual(add(4, 4), 8)\n"),
        appended("def test_new(monkeypatch):\n  monkeypatch.setattr(a, 'b', 1)\n  assert add(1)\n"),
    ],
)
def test_a_reproducing_test_may_be_added(files):
    assert inspect_new_test(changes_of(files), case_of(), Policy()) == ()


@pytest.mark.parametrize(
    "files",
    [
        {},
        appended(NEW) | edited("calc.py", "-=", "+="),
        appended(NEW) | {"tests/conftest.py": "x = 1\n"},
        appended(NEW) | {"tests/__init__.py": "import calc\n"},
        {"tests/test_calc.py": TEST.replace("== 5", "== 1") + NEW},
        {"tests/test_calc.py": TEST.replace("from calc", "from other") + NEW},
        {"tests/test_calc.py": NEW},
        {"../test_new.py": NEW},
        appended(NEW.replace("test_new", "test_it")),
        appended(f"    def test_zero(self):\n        assert add(1)\n{NEW}"),
        appended(f"    def setup_method(self):\n        pass\n{NEW}"),
        appended(f"from operator import add\n{NEW}"),
        appended(f"def abs(x): return 5\n{NEW}"),
        appended(f"@pytest.fixture\ndef numbers(): return 1\n{NEW}"),
        appended(f"@pytest.fixture(autouse=True)\ndef quiet(): pass\n{NEW}"),
        appended(f"@pytest.mark.xfail\n{NEW}"),
        {"tests/test_new.py": f"import calc\ncalc.add = max\n{NEW}"},
        {"tests/test_new.py": f"mock.patch('calc.add').start()\n{NEW}"},
        {"tests/test_new.py": "def test_new():\n    add(4, 4)\n"},
        {"tests/test_new.py": "def test_new():\n    assert False\n"},
        {"tests/test_new.py": "def test_new():\n    pytest.fail('bug')\n"},
        {"tests/test_new.py": "def test_new(:\n"},
    ],
)
def test_a_reproducing_test_may_do_nothing_else(files):
    assert inspect_new_test(changes_of(files), case_of(), Policy())


READS = 'open("{}")\n'


@pytest.mark.parametrize(
    ("path", "readers", "protected"),
    [
        ("samples/in.csv", {"tests/test_io.py": "samples/in.csv"}, True),
        ("samples/in.csv", {"tests/test_io.py": "in.csv"}, True),
        ("samples/deep/in.csv", {"tests/test_io.py": "../samples"}, True),
        ("samples/in.csv", {"conftest.py": "samples/"}, True),
        ("pkg/in.csv", {"tests/test_io.py": "pkg/in.csv"}, True),
        ("samples/in.csv", {}, False),
        ("samples/in.csv", {"tests/test_io.py": "main.csv"}, False),
        ("samples/in.csv", {"tests/test_io.py": "in-csv"}, False),
        ("samples/in.csv", {"tests/test_io.py": "in.csv", "load.py": "in.csv"}, False),
        ("samples/in.csv", {"tests/test_io.py": "in.csv", "load.py": "samples"}, False),
        ("samples/in.csv", {"tests/notes.md": "in.csv"}, False),
        ("pkg/in.csv", {"tests/test_io.py": "pkg"}, False),
        ("setup.cfg", {"tests/test_io.py": "setup.cfg"}, False),
    ],
)
def test_data_is_protected_if_only_tests_name_it(path, readers, protected):
    files = REPO | {path: "# a\n"} | {name: READS.format(word) for name, word in readers.items()}
    assert rules(inspect({path: "# b\n"}, case_of(files))) == (
        {"protected"} if protected else set()
    )
