"""A failure that the sandbox causes is named, and one of the code's own is left alone."""

from dataclasses import replace

import pytest

from selfdebug.bot.diagnosis.same_red import (
    NETWORK,
    Surroundings,
    may_be_real,
    only_here,
    step_named,
)
from selfdebug.bot.records.task import Failure, RedStep, Task
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Recipe, Step
from selfdebug.sandbox.results import Frame, Status, TestResult

TESTS = """import os
SAMPLE = "media/tone.wav"


def test_length():
    assert len(open(SAMPLE).read()) == 8


def test_zone():
    assert os.environ["SHOP_ZONE"]


def test_words():
    assert open("vendor/words/list.txt").read()


def test_sum():
    assert 1 + 1 == 3
"""
FILES = {
    "test_a.py": TESTS,
    "a.py": "",
    ".gitattributes": "*.wav filter=lfs\n",
    "media/tone.wav": "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 8\n",
}


@pytest.fixture
def here(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "vendor/words").mkdir(parents=True)
    tree = SourceTree.in_folder(tmp_path, FILES, ["vendor/words"])
    return Surroundings(tree=tree, folder=tmp_path, unpassed={"SHOP_ZONE": "west", "USER": "ann"})


def failed(line, kind, message):
    return TestResult(
        id="test_a.py::test_it",
        status=Status.FAILED,
        path="test_a.py",
        line=line - 1,
        kind=kind,
        message=message,
        frames=(Frame("test_a.py", line, "test_it", True),),
    )


@pytest.mark.parametrize(
    ("failure", "named"),
    [
        (failed(6, "AssertionError", "assert 60 == 8"), "git lfs pull"),
        (failed(10, "KeyError", "'SHOP_ZONE'"), "the variable SHOP_ZONE"),
        (failed(14, "FileNotFoundError", "no such file"), "git submodule update"),
        (failed(18, "ConnectError", "[Errno -3] Temporary failure in name resolution"), NETWORK),
        (failed(18, "ModuleNotFoundError", "No module named '_lzma'"), "was built without"),
        (failed(18, "OperationalError", "no such module: fts5"), "was built without"),
    ],
)
def test_what_is_missing_is_named(here, failure, named):
    assert named in here.lack(failure, {})
    assert "west" not in here.lack(failure, {})


@pytest.mark.parametrize("message", ["assert 2 == 3", "assert 'USER' == 'SHOP_ZONE'"])
def test_a_bug_beside_all_that_is_still_a_bug(here, message):
    assert here.lack(failed(18, "AssertionError", message), {}) == ""


@pytest.mark.parametrize(
    ("in_ci", "is_same"),
    [
        ("TypeError: bad operand", True),
        ("TypeError: unsupported operand", True),
        ("failed", True),
        ("assert 2 == 3", False),
        ("shop.errors.EmptyError: no items", False),
    ],
)
def test_the_kind_of_error_must_be_that_of_ci(here, in_ci, is_same):
    reported = [Failure(test="test_a.py::test_it", message=in_ci)]

    assert (here.lack(failed(18, "TypeError", "bad operand"), {}, reported) == "") is is_same


def test_a_variable_that_ci_lacks_too_is_the_bug(here):
    reported = [Failure(test="test_a.py::test_it", message="KeyError: 'SHOP_ZONE'")]

    assert here.lack(failed(10, "KeyError", "'SHOP_ZONE'"), {}, reported) == ""


BUILD, TYPES = Step(name="build", script="make all"), Step(name="types", script="mypy --strict .")
IN_CI = RedStep(script="mypy --strict .", kind="types", details="a.py:3: error: No [misc]")


def red_step(step, output, *paths):
    frames = tuple(Frame(path, 1, "", True) for path in paths)
    fields = {"details": output, "message": output, "frames": frames}
    return TestResult(id=step.id, step=step.id, status=Status.FAILED, check=True, **fields)


@pytest.mark.parametrize(
    ("failure", "said"),
    [
        (red_step(TYPES, "a.py:4: error: Other [misc]", "a.py"), ""),
        (red_step(TYPES, "test_a.py:1: error: No stubs [misc]", "test_a.py"), "in another way"),
        (red_step(TYPES, "sh: 1: mypy: not found"), "mypy: not found"),
        (red_step(BUILD, "x.c:1:2: fatal error: z.h: No such file\nmake: stop"), "z.h"),
    ],
)
def test_a_step_is_the_same_red_only_in_the_same_way(here, failure, said):
    found = only_here([failure], Recipe(steps=(BUILD, TYPES)), Task(step=IN_CI), here.tree)

    assert said in found.get(failure.id, "") and bool(found) == bool(said)


@pytest.mark.parametrize(
    "said",
    [
        "error: no such command: `fuzz`",
        "error: No interpreter found for Python 3.14 in managed installations or search path",
        "go: -race requires cgo; enable cgo by setting CGO_ENABLED=1",
        "note: the `wasm32v1-none` target may not be installed",
    ],
)
def test_a_missing_part_of_a_toolchain_is_not_the_repos_fault(here, said):
    found = only_here([red_step(BUILD, said, "a.py")], Recipe(steps=(BUILD,)), Task(), here.tree)

    assert "lacks something here" in found[BUILD.id]


@pytest.mark.parametrize("said", ["Command not found: black", "error: Failed to spawn: `ruff`"])
@pytest.mark.parametrize("left_out", [{}, {BUILD.id: "it needs the network"}])
def test_a_tool_that_the_project_lacks_is_its_bug_unless_a_step_was_left_out(here, said, left_out):
    recipe = Recipe(steps=(BUILD, TYPES))

    found = only_here([red_step(TYPES, said)], recipe, Task(), here.tree, left_out)

    assert bool(found) == bool(left_out)


INSTALL = Step(name="install", script="poetry install")
UNLISTED = "Unable to find installation candidates for idna (3.4)"
UNBUILT = (
    "This is likely not a problem with poetry but with old (1.4) not supporting PEP 517 builds"
)


@pytest.mark.parametrize(
    ("output", "python", "said"),
    [
        (UNLISTED, "3.10.4", "lacks something here (Unable to find"),
        (UNBUILT, "3.12.1", "fails on Python 3.12.1, where CI has 3.10"),
        (UNBUILT, "3.10.4", ""),
        ("pyproject.toml changed significantly since poetry.lock was generated", "3.12.1", ""),
    ],
)
def test_an_install_that_the_machine_breaks_is_no_bug_and_nor_is_what_follows(
    here, output, python, said
):
    red = [red_step(INSTALL, output), red_step(TYPES, "a.py:1: error: No stubs [misc]", "a.py")]
    recipe = Recipe(steps=(INSTALL, TYPES), python="3.10")

    found = only_here(red, recipe, Task(), here.tree, python=python)

    assert said in found.get(INSTALL.id, "")
    assert list(found) == ([INSTALL.id, TYPES.id] if said else [])
    assert may_be_real(red[1], found.get(TYPES.id, "")) == bool(said)


def test_a_package_that_ci_cannot_find_either_is_the_bug(here):
    task = Task(step=RedStep(script=INSTALL.script, kind="install", details=UNLISTED))

    assert not only_here([red_step(INSTALL, UNLISTED)], Recipe(steps=(INSTALL,)), task, here.tree)


def test_the_install_that_was_left_out_is_named_as_the_cause(here):
    red, left_out = [red_step(TYPES, "No module named mypy")], {INSTALL.id: "a.test is away"}

    found = only_here(red, Recipe(steps=(INSTALL, TYPES)), Task(), here.tree, left_out)

    assert "as `poetry install` did not work: a.test is away;" in found[TYPES.id]


ACTION = Step(name="acme/setup", skip="it is an action")


@pytest.mark.parametrize(
    ("module", "python", "left_out", "is_lack"),
    [
        ("a.gone", "", (), False),
        ("a.gone", "", (ACTION,), False),
        ("a", "3.12", (BUILD,), True),
        ("yaml", "", (), True),
        ("yaml", "3.12", (), False),
        ("yaml", "3.12", (ACTION,), True),
    ],
)
def test_a_failed_import_is_a_bug_unless_ci_installs_more(here, module, python, left_out, is_lack):
    failure = red_step(TYPES, f"ModuleNotFoundError: No module named '{module}'")
    recipe = Recipe(steps=(ACTION, BUILD, TYPES), python=python)

    found = only_here([failure], recipe, Task(), here.tree, {step.id: "no" for step in left_out})

    assert bool(found) is is_lack


def test_a_step_is_found_though_the_log_masks_a_word():
    steps = [BUILD, Step(name="scan", script="scan --all --token abc src")]

    assert step_named(RedStep(script="scan --all --token *** src"), steps) == steps[1].id
    assert step_named(RedStep(script="npm test"), steps) == ""


def test_a_setting_of_ours_is_no_variable_that_tests_want(here):
    shell = {"SELFDEBUG_PACKAGE_HOSTS": "", "SHOP_ZONE": "west"}
    skipped = TestResult(id="a", status=Status.SKIPPED, message=f"it needs {' '.join(shell)}")
    here = Surroundings(tree=here.tree, folder=here.folder, unpassed=shell)

    assert here.wanted_by([skipped]) == ("SHOP_ZONE",)


@pytest.mark.parametrize(
    ("message", "lack"),
    [
        ("No such file or directory: '/job/repo/local.ini'", "needs local.ini, which is in your"),
        ("No such file or directory: 'resize'", "needs the program resize"),
        ("sh: 1: resize: not found", "needs the program resize"),
        ("No such file or directory: 'locl.ini'", ""),
    ],
)
def test_what_only_the_user_has_is_named(here, tmp_path, message, lack):
    checkout, programs = tmp_path / "checkout", tmp_path / "programs"
    for path in (checkout / "local.ini", programs / "resize"):
        path.parent.mkdir()
        path.touch(0o755)
    here = replace(here, checkout=checkout, root="/job/repo", unpassed={"PATH": str(programs)})

    found = here.lack(failed(18, "FileNotFoundError", message), {})

    assert found.startswith(lack) and bool(found) == bool(lack)


def test_a_skipped_test_casts_doubt_for_want_of_a_setting_but_not_of_a_secret(here):
    shell = {"SHOP_ZONE": "west", "SHOP_TOKEN": "a1b2c3d4e5f6", "SHOP_SIZE": "9"}
    skipped = TestResult(id="t", status=Status.SKIPPED, path="test_a.py", message="no SHOP_TOKEN")

    assert replace(here, unpassed=shell).settings_of([], [skipped]) == ("SHOP_ZONE",)
