"""Reading check commands and their output, without a sandbox."""

import pytest

from selfdebug.sandbox.checks import with_checks
from selfdebug.sandbox.contract import Completed, Recipe, Stop
from selfdebug.sandbox.languages.python.guess import guess_python
from selfdebug.sandbox.results import Status
from selfdebug.sandbox.runner.checks import REWRITES, Watched, judge
from tests.support.repos import write_files

FILES = frozenset({"app/calc.py", "app/my file.py", "app/mypy.ini", "lib/src/lib.rs", "app/a.ts"})


@pytest.mark.parametrize(
    "command",
    [
        *("ruff check .", "mypy src", "black --check .", "flake8", "pyright", "go vet ./..."),
        *("cargo fmt --check", "gofmt -l .", 'test -z "$(gofmt -l .)"', "npx eslint ."),
        *("python3.12 -m mypy -p tests", "uv run --group lint ruff format --check", "make lint"),
        *("uvx ruff@0.6.1 check", "poetry run python -m isort -c .", ".venv/bin/pylint pytest_x"),
        *("MYPYPATH='a b' mypy .", "cd app && mypy .", "pre-commit run -a", "npm run lint"),
    ],
)
def test_a_test_command_that_is_a_check_becomes_one(tmp_path, command):
    recipe = with_checks(tmp_path, Recipe(test=command))
    assert (recipe.test, recipe.checks) == ("", (command,))


@pytest.mark.parametrize(
    ("command", "checks", "test"),
    [
        ("ruff check . && pytest -k 'a && mypy'", ["ruff check ."], "pytest -k 'a && mypy'"),
        ("pytest; mypy .\r\nflake8 # it's last", ["mypy .", "flake8"], "pytest"),
        ("cd app && mypy . && pytest", ["cd app && mypy ."], "cd app && pytest"),
        ("python gen.py && mypy .", ["python gen.py && mypy ."], ""),
        ("mypy . && ./ci.sh", ["mypy ."], "./ci.sh"),
        ("black . && git diff --exit-code", ["black ."], ""),
        *(
            (command, [], command)
            for command in (
                *("pytest --mypy tests/ruff", "mypy . || pytest", "make lint test", "blackbox"),
                *("if true; then mypy .; fi", "ruff --version && pytest", "python -m pytest"),
            )
        ),
    ],
)
def test_a_mixed_command_is_taken_apart(tmp_path, command, checks, test):
    recipe = with_checks(tmp_path, Recipe(test=command))
    assert (list(recipe.checks), recipe.test) == (checks, test)
    assert with_checks(tmp_path, recipe) == recipe


@pytest.mark.parametrize(
    ("checks", "files", "fixers"),
    [
        (["mypy ."], {}, []),
        (
            ["uv run black --check --diff -l 99 src && ruff check --unsafe-fixes src"],
            {"ruff.toml": ""},
            ["ruff check --fix --no-unsafe-fixes src", "black -l 99 src"],
        ),
        (['[ -z "$(gofmt -l cmd)" ]'], {"go.mod": ""}, ["gofmt -w cmd"]),
        (["cargo fmt --all -- --check"], {}, ["cargo fmt --all --"]),
        ([], {"pyproject.toml": "[tool.black]\n[tool.isort"}, ["black -q ."]),
        ([], {"setup.cfg": b"\xef\xbb\xbf[isort]\r\n"}, ["isort -q ."]),
        ([], {".pre-commit-config.yaml": "- id: ruff-format\n"}, ["ruff format -q ."]),
    ],
)
def test_fixers_follow_the_checks_and_the_repos_settings(tmp_path, checks, files, fixers):
    recipe = Recipe(checks=tuple(checks))
    assert list(with_checks(write_files(tmp_path, files), recipe).fixers) == fixers
    assert with_checks(tmp_path, Recipe(checks=tuple(checks), fixers=())).fixers == ()


LOCK = '[[package]]\nname = "ruff"\nversion = "0.6.2"\n'


@pytest.mark.parametrize(
    ("command", "files", "wanted"),
    [
        ("ruff check", {}, ["ruff"]),
        ("uvx ruff@0.4.0 check", {"uv.lock": LOCK}, ["ruff==0.4.0"]),
        ("ruff check", {"uv.lock": LOCK, "requirements-dev.txt": "ruff"}, ["ruff==0.6.2"]),
        ("ruff check", {"requirements-dev.txt": "ruff>=0.6\nblack"}, ["ruff>=0.6"]),
        (
            "mypy .",
            {"requirements/lint.txt": "mypy==1.8\ntypes-six\npylint", "ruff.toml": ""},
            ["mypy==1.8", "types-six"],
        ),
    ],
)
def test_the_guessed_install_has_the_tools_at_the_repos_versions(tmp_path, command, files, wanted):
    guess = guess_python(write_files(tmp_path, files), with_checks(tmp_path, Recipe(test=command)))
    assert (guess.recipe.test, sorted(map(str, guess.requirements))) == ("", wanted)
    assert all(name in guess.recipe.setup[0] for name in wanted)


def verdict(command, output, exit_code=1, rewritten=(), stopped=None):
    completed = Completed(exit_code=exit_code, output=output, seconds=0, stopped=stopped)
    return judge(command, Watched(completed, FILES, dict.fromkeys(rewritten)), "/repo", "app")


@pytest.mark.parametrize(
    ("output", "places"),
    [
        ("calc.py:9: error: no\n./calc.py:3:1: E302", [("app/calc.py", 9), ("app/calc.py", 3)]),
        ("F401 unused\n --> calc.py:2:8\n  |\n2 | open('a.ts')", [("app/calc.py", 2)]),
        ("\x1b[1m  /repo/app/calc.py\x1b[0m:4:5 - error: no\r\n", [("app/calc.py", 4)]),
        ("would reformat /repo/app/my file.py\nOh no!", [("app/my file.py", 1)]),
        ("Diff in /repo/lib/src/lib.rs at line 7:\n-a.ts", [("lib/src/lib.rs", 7)]),
        ("error: no\n --> src/lib.rs:5:1", [("lib/src/lib.rs", 5)]),
        ("a.ts(3,1): error TS2322", [("app/a.ts", 3)]),
        ("/repo/app/a.ts\n  8:2  error  no-undef", [("app/a.ts", 8)]),
        ("../../etc/passwd:1: no\ngone.py:2: no", []),
    ],
)
def test_the_places_that_a_check_names_become_frames(output, places):
    result, fault = verdict("make lint", output)
    assert [(frame.path, frame.line) for frame in result.frames] == places
    assert (result.id, result.status, fault) == ("check: make lint (in app)", Status.FAILED, "")


@pytest.mark.parametrize(
    ("command", "output", "exit_code", "said"),
    [
        ("flake8", "sh: 1: flake8: not found", 127, "`setup`"),
        ("python -m black .", "/venv/bin/python: No module named black", 1, "`setup`"),
        ("make lint", "make: *** [Makefile:2: lint] Error 127", 2, "`setup`"),
        ("mypy .", "mypy.ini:2: error: Error importing plugin", 2, "`checks`"),
        ("mypy .", "calc.py:1: error: Library stubs not installed  [import-untyped]", 1, "stubs"),
        ("flake8 gone", "gone:0:1: E902 FileNotFoundError", 1, "`checks`"),
        ("pre-commit run", "An error has occurred: git failed\npre-commit.log", 1, "hooks"),
        ("mypy .", "calc.py:1: error: invalid syntax  [syntax]", 2, ""),
        ("pylint .", "calc.py:1:0: C0114: Missing module docstring", 16, ""),
        ("black -q --check .", "", 1, ""),
    ],
)
def test_a_check_that_cannot_work_is_told_from_one_that_objects(command, output, exit_code, said):
    _, fault = verdict(command, output, exit_code)
    assert said in fault if said else not fault


def test_a_warning_is_not_the_headline_of_an_error():
    said = "warning: `mypy.ini` is old\nerror: `calc.py` is wrong\nhint: mend it"
    assert verdict("build", said)[0].message == "error: `calc.py` is wrong"


def test_a_warning_of_pythons_is_no_headline():
    said = "calc.py:2: DeprecationWarning: old\nmypy: error: no such option"
    assert verdict("tox", said)[0].message == "mypy: error: no such option"


def test_a_skipped_test_is_not_the_headline_of_an_error():
    said = "SKIPPED [1] calc.py:2: needs a library\ncalc.py:9: error: No such name"
    assert verdict("tox", said)[0].message == "calc.py:9: error: No such name"


def test_a_check_past_a_limit_names_the_key():
    assert "limits.memory_mb" in verdict("mypy .", "", 137, stopped=Stop.MEMORY)[1]


def test_a_formatter_that_exits_0_is_red_if_it_has_something_to_change():
    assert verdict("black .", "", 0, ["app/calc.py"])[0].kind == REWRITES
    assert verdict("gofmt -l .", "main.go\n", 0)[0].status is Status.FAILED
    assert verdict("black .", "1 file left unchanged.", 0)[0].status is Status.PASSED
    assert verdict("make build", "", 0, ["app/calc.py"])[0].status is Status.PASSED
