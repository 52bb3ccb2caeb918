import json
from textwrap import dedent

import pytest

from selfdebug.bot.diagnosis.outline import Sources
from selfdebug.bot.research.bench.history import deactivated
from selfdebug.bot.research.bench.one_test import with_one_test
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import File
from tests.support.model import edit
from tests.support.repos import commit, git, make_repo

BUG = "    return text.lower()"
RIGHT = '    return "-".join(text.lower().split())'
HALF = '    return text.lower().replace(" ", "-")'
OLD_TESTS = 'from slugs import slug\n\n\ndef test_lower():\n    assert slug("A") == "a"\n'
NEW_TESTS = f"""{OLD_TESTS}

def test_space():
    assert slug("a b") == "a-b"


# Zebras leave wide gaps.
def test_zebra():
    assert slug("zebra   y") == "zebra-y"
"""


@pytest.fixture
def repo(tmp_path):
    files = {
        ".github/selfdebug.yml": "setup: []\ntest: python -m pytest\n",
        "slugs.py": f"def slug(text):\n{BUG}\n",
        "tests/test_slugs.py": OLD_TESTS,
    }
    repo = make_repo(tmp_path / "slugs", files)
    fix = {
        "slugs.py": f"def slug(text):\n{RIGHT}\n\n\n_stripes = 2\n",
        "tests/test_slugs.py": NEW_TESTS,
        # No other patch could know this name, so the test counts for nothing.
        "tests/test_z.py": "import slugs\n\n\ndef test_inside():\n    assert slugs._stripes\n",
        "tests/zebra.txt": "zebra\n",
        "CHANGELOG.md": "Zebra gaps are closed.\n",
    }
    commit(repo, fix, "Fix zebra gaps")
    commit(repo, {"AGENTS.md": "Mind the zebra.\n"}, "Write about the zebra")
    return repo


def files_of(repo):
    return {path: path.read_bytes() for path in repo.rglob("*") if path.is_file()}


def test_a_right_fix_passes_tests_that_it_never_saw(selfdebug, model, repo):
    model.will_reply(edit("slugs.py", BUG, RIGHT))
    untouched = files_of(repo)
    flags = [*selfdebug.scripted, *selfdebug.sandbox, "--json"]

    done = selfdebug("bench", "repos", "--from-history", repo, *flags)

    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    [case] = report["cases"]
    assert case["commit"] == git(repo, "rev-parse", "HEAD^")
    assert case["visible"] == ["tests/test_slugs.py::test_space"]
    assert case["held_out"] == ["tests/test_slugs.py::test_zebra"]
    assert (case["green"], case["right"], case["failing"]) == (True, True, [])
    assert (report["total"]["right"], report["total"]["tokens"]) == (1, model.usage.tokens)
    assert [each["why"] for each in report["passed_over"]] == ["changes no source file"]
    sent = "\n".join(model.prompts).lower()
    assert "test_space" in sent
    assert "zebra" not in sent and ".split()" not in model.prompts[0]
    assert case["commit"][:7] not in sent
    assert files_of(repo) == untouched


def test_a_green_fix_that_fails_a_held_out_test_is_wrong(selfdebug, model, repo):
    tidied = {
        "slugs.py": f"def slug(text):\n{RIGHT}  # Any white space.\n\n\n_stripes = 2\n",
        "tests/test_more.py": OLD_TESTS,
    }
    commit(repo, tidied, "Tidy up")
    model.will_reply(edit("slugs.py", BUG, HALF))

    done = selfdebug(
        "bench", "repos", "--from-history", repo, *selfdebug.scripted, *selfdebug.sandbox
    )

    words = " ".join(done.stdout.split())
    assert "Of 1 case: 1 green, 0 right" in words, done.stderr
    assert "1 no test fails without the fix and passes with it" in words
    assert "tests/test_slugs.py::test_zebra" in done.stderr


def test_no_case_and_wrong_flags_are_errors(selfdebug, repo):
    late = selfdebug("bench", "repos", "--from-history", repo, "--since", "2090-01-01")
    both = selfdebug("bench", "repos", repo, "--from-history", repo)

    assert (late.returncode, both.returncode) == (2, 2)
    assert "give an earlier --since" in late.stderr and "either FOLDER" in both.stderr


def test_the_active_environment_is_left_out():
    active = {"VIRTUAL_ENV": "/repo/.venv", "PATH": "/repo/.venv/bin:/usr/bin", "LANG": "C"}

    assert deactivated(active) == {"PATH": "/usr/bin", "LANG": "C"}


def split(path, old, new, name, test_id=""):
    tree = SourceTree.of({path: dedent(old)})
    tests = {path: File(dedent(new).encode())}
    test = next(u for u in Sources(tree.changed(tests)).units(path) if u.name == name)
    text = next(with_one_test(tree, tests, path, test, test_id))[path].data.decode()
    return [line for line in text.splitlines() if line]


def test_imports_from_one_module_on_lines_of_their_own_all_stay():
    old = "from m import a\nfrom m import b\n"
    new = f"{old}from m import c\nfrom m import zebra\ndef test_new():\n    assert a(c)\n"

    assert split("test_m.py", old, new, "test_new") == [
        *(f"from m import {name}" for name in "abc"),
        "def test_new():",
        "    assert a(c)",
    ]


def test_a_test_brings_only_the_imports_and_helpers_that_it_needs():
    old = "from m import a\ndef test_old():\n    assert a(1)\n"
    new = """
        from m import a, b, zebra
        SEEN = 1
        ZEBRA = 2
        def test_old():
            assert a(1) and zebra(ZEBRA)
        class TestNew:
            def test_zebra(self):
                assert zebra()
            def test_b(self):
                assert b(SEEN)
        """

    assert split("test_m.py", old, new, "TestNew.test_b") == [
        "from m import a, b",
        "SEEN = 1",
        "def test_old():",
        "    assert a(1)",
        "class TestNew:",
        "    def test_b(self):",
        "        assert b(SEEN)",
    ]


def test_other_new_rows_of_a_parametrized_test_are_held_out():
    table = '@parametrize("n, text", [\n    (1, "one"),\n{}])\ndef test_n(n, text):\n    pass\n'
    new = table.format('    # Zebras.\n    (2, "zebra"),\n    (3, "three"),\n')

    lines = split("test_m.py", table.format(""), new, "test_n", "test_n[3-three]")

    assert lines == table.format('    (3, "three"),\n').splitlines()


def test_a_new_suite_in_braces_is_closed():
    suite = 'describe("{}", () => {{\n{}}});\n'.format
    test = '  it("{}", () => {{\n    run();\n  }});\n'.format
    old = suite("old", test("first"))
    new = old + suite("new", test("second") + test("zebra"))

    lines = split("m.test.js", old, new, "new.second")

    assert lines == (old + suite("new", test("second"))).splitlines()
