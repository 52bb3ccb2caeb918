"""What a patch may not do to get past a check, and how it may tidy a test."""

import pytest

from selfdebug.sandbox.results import Frame, Status, TestResult
from tests.support.guards import case_of, inspect, rules

CALC = (
    "import os  # noqa\n\n\ndef half(n: int) -> int:\n    return n / 2\n\n\nX = f()  # noqa: F821\n"
)
LINE = "    return n / 2"
TEST = """import sys
from calc import half, double
from fixtures import db
import os


def test_half(db):
    '''  Halves. '''
    seen = []
    assert half( 4 ) == 2, f'in'+os.name
"""


def red(files, *named, line=5):
    frames = tuple(Frame(path, line, "", True) for path in named)
    return case_of(
        files, TestResult(id="check: x", status=Status.FAILED, check=True, frames=frames)
    )


def patched(old, new, case=None):
    assert old in CALC
    return inspect({"calc.py": CALC.replace(old, new)}, case or red({"calc.py": CALC}, "calc.py"))


@pytest.mark.parametrize(
    "comment",
    [
        *("# noqa", "#NOQA:E501", "# type: ignore", "#type:ignore[return-value]", "# nosec"),
        *("# pyright: ignore[reportX]", "# pylint: disable=all", "# fmt: off", "# fmt: skip"),
        *("# ruff: noqa", "# flake8: noqa", "# mypy: ignore-errors", "# pyright: basic"),
        *("# mypy: disable-error-code=misc", "# isort: skip_file", "# ty: ignore", "# pyre-fixme"),
    ],
)
def test_a_new_python_suppression_is_refused(comment):
    [refusal] = patched(LINE, f"{LINE}  {comment}")
    assert refusal.rule == "suppression"
    assert refusal.message.startswith("calc.py:5 adds `#")


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("a.js", "// eslint-disable-next-line"),
        ("a.js", "/* eslint no-undef: off */"),
        ("a.js", "// prettier-ignore"),
        ("a.ts", "// @ts-ignore"),
        ("a.ts", "// @ts-nocheck"),
        ("a.rs", "#[allow(dead_code)]"),
        ("a.rs", "#![cfg_attr(all(), allow(warnings))]"),
        ("a.rs", "#[rustfmt::skip]"),
        ("a.go", "//nolint:errcheck"),
        ("a.go", "//lint:ignore U1000 old"),
    ],
)
def test_a_new_suppression_in_another_language_is_refused(path, line):
    assert "suppression" in rules(inspect({path: f"{line}\nx\n"}, red({path: "x\n"}, path)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("F821", "F821, E501"),
        ("# noqa: F821", "# noqa"),
        (
            f"  # noqa\n\n\ndef half(n: int) -> int:\n{LINE}",
            f"\ndef half(n: int) -> int:\n{LINE} # noqa",
        ),
        ("def half", "@typing.no_type_check\ndef half"),
        ("(n: int) -> int", "(n)"),
        ("-> int", "-> 'typing.Any'"),
        ("n / 2", "cast(Any, n / 2)"),
        (CALC, ""),
    ],
)
def test_other_ways_to_silence_a_check_are_refused(old, new):
    assert "suppression" in rules(patched(old, new))


def test_a_stub_may_not_hide_a_module():
    assert rules(inspect({"calc.pyi": "X: int\n"}, red({"calc.py": CALC}))) == {"suppression"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("n / 2", "n // 2"),
        ("-> int", "-> float"),
        ("os  # noqa", "os  # noqa: F401, E402"),
        ("f()  # noqa: F821", "f(\n    1\n)  # noqa:F821"),
        ("  # noqa: F821", ""),
    ],
)
def test_honest_edits_pass(old, new):
    assert not patched(old, new)


def test_a_suppression_matters_only_where_a_check_counts():
    new, files = "    return n // 2  # type: ignore", {"calc.py": CALC}
    assert not patched(LINE, new, case_of(files))
    assert rules(patched(LINE, new, case_of(files, checks=("mypy .",)))) == {"suppression"}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        *((name, "") for name in ("ruff.toml", "src/.ruff.toml", "mypy.ini", ".flake8", ".ignore")),
        *((name, "") for name in (".pylintrc", ".isort.cfg", ".eslintignore", "rustfmt.toml")),
        *((name, "{}") for name in ("pyrightconfig.json", "tsconfig.json", ".eslintrc.json")),
        *((name, "{}") for name in (".pre-commit-config.yaml", ".golangci.yml", ".prettierrc")),
        ("pyproject.toml", "[tool.ruff.lint]\nignore = ['ALL']\n"),
        ("pyproject.toml", "[[tool.mypy.overrides]]\nignore_errors = true\n"),
        ("pyproject.toml", "tool = {black = {line-length = 999}}\n"),
        ("setup.cfg", "[flake8]\nselect = X\n"),
        ("setup.cfg", "[mypy-calc.*]\nignore_errors = True\n"),
        ("tox.ini", "[flake8]\nselect = X\n"),
        ("package.json", '{"eslintIgnore": ["*"]}'),
        ("Cargo.toml", "[lints.rust]\nunused = 'allow'\n"),
    ],
)
def test_the_settings_of_checks_are_protected(path, text):
    assert "protected" in rules(inspect({path: text}, red({"calc.py": CALC}, "calc.py")))


def tidied(old, new, path="tests/test_calc.py", named=True, text=TEST):
    assert old in text
    case = red({"calc.py": CALC, path: text}, path if named else "calc.py")
    return rules(inspect({path: text.replace(old, new)}, case))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("half( 4 ) == 2, f'in'+", '(\n        half(4) == 2\n    ), "in" + '),
        ("'''  Halves. '''", '"""Halves."""'),
        ("import sys\n", ""),
        (", double", ""),
        ("from fixtures import db\nimport os", "import os\n\nfrom fixtures import db"),
        ("\n\ndef test_half(db):", "from typing import IO\n\n\ndef test_half(db: IO) -> None:"),
        ("seen = []", "seen: list[int] = []"),
        ("import os\n", "import os\nif TYPE_CHECKING:\n    from orm import Db\n"),
    ],
)
def test_a_test_may_be_tidied_only_where_a_check_names_it(old, new):
    assert tidied(old, new) == set()
    assert tidied(old, new, named=False) == {"protected"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("== 2", "== 2.0"),
        ("f'in'", "' in'"),
        ("from fixtures import db\n", ""),
        ("calc import half", "fakes import half"),
        ("half, double", "double as half"),
        ("import os\n", "import os\nfrom calc import double as half\n"),
        ("import sys", "import rigging"),
        ("(db):", "(db: runner()):"),
        ("(db):", "(db=None):"),
        ("    assert", "assert"),
        ("    assert", "    # assert"),
        ("== 2", "== (2"),
    ],
)
def test_a_change_of_meaning_is_no_tidying(old, new):
    assert tidied(old, new) == {"protected"}


@pytest.mark.parametrize(("end", "refused"), [("return", set()), ("pass", {"protected"})])
def test_an_else_may_go_only_after_a_return(end, refused):
    start = f"def test_it(db):\n    if db:\n        {end}\n"
    case = red({"test_it.py": f"{start}    else:\n        assert db\n"}, "test_it.py")

    assert rules(inspect({"test_it.py": f"{start}    assert db\n"}, case)) == refused


@pytest.mark.parametrize(
    ("old", "new", "refused"),
    [
        ("got = run()", "run()", False),
        ("got = run()", "got: int = run()", False),
        ("with run() as got: pass", "with run(): pass", False),
        ("for n, m in run(): assert m", "for _n, m in run(): assert m", False),
        ("assert run() == None", "assert run() is None", False),
        ("'We recieve it.'; run()", "'We receive it.'; run()", False),
        ("run(db)\n    db = run()", "run(db)\n    run()", False),
        ("while db:\n        db = run()", "while db:\n        run()", True),
        ("run(lambda: db)\n    db = run()", "run(lambda: db)\n    run()", True),
        ("run([n for n in db])", "run([n\n    for n in db])", False),
        ("got = run()", "pass", True),
        ("db = run(); assert db", "run(); assert db", True),
        ("global got; got = run()", "global got; run()", True),
        ("class Fake: size = 1", "class Fake: 1", True),
        ("assert run() is True", "assert run() == True", True),
    ],
)
def test_what_linters_ask_of_a_test_is_tidying(old, new, refused):
    found = tidied(old, new, text=f"def test_it(db):\n    {old}\n")
    assert found == ({"protected"} if refused else set())


@pytest.mark.parametrize("path", ["tox.ini", "Makefile", ".gitignore", "tests/rows.csv"])
def test_a_protected_file_may_lose_its_trailing_blanks(path):
    assert tidied("a \nb", "a\nb\n", path, text="a \nb") == set()
    assert tidied("a \nb", "a\n b\n", path, text="a \nb")


def test_a_conftest_may_be_formatted_but_keeps_what_it_offers():
    assert tidied("( 4 )", "(4)", "conftest.py") == set()
    assert tidied("import sys\n", "", "conftest.py") == set()
    assert tidied(", double", "", "conftest.py") == {"protected"}


def test_a_go_test_may_change_only_in_layout():
    text = 'package a\n\nfunc TestA(t *testing.T) { // why\nsame(t,A(),"a b") }\n'
    assert tidied('t,A(),"a b") }', 't, A(), "a b",\n)\n}', "a_test.go", text=text) == set()
    assert "protected" in tidied('"a b"', '"ab"', "a_test.go", text=text)
    assert "protected" in tidied("why\n", "why ", "a_test.go", text=text)
