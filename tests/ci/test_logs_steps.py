"""What a job's log says beyond its tests: the step, the command, the commit, the trouble."""

import io

import pytest

from selfdebug.bot.ci.logs.commands import find_test_commands
from selfdebug.bot.ci.logs.findings import Trouble
from selfdebug.bot.ci.reports import read_stream

FAILED = "FAILED tests/test_a.py::test_a - boom\n1 failed in 0.1s"
PASSED = "3 passed in 0.1s"
HEAD, BASE, MERGE = "a" * 40, "b" * 40, "c" * 40


def step(script, output, *, code=1, env=()):
    header = [f"##[group]Run {script.splitlines()[0]}"]
    header += [f"\x1b[36;1m{line}\x1b[0m" for line in script.splitlines()]
    header += ["shell: /usr/bin/bash -e {0}", "env:", *(f"  {line}" for line in env)]
    ending = [f"##[error]Process completed with exit code {code}."] if code else []
    return [*header, "##[endgroup]", *output.splitlines(), *ending]


def checkout(head, base, commit):
    return [
        "##[group]Run actions/checkout@v4",
        "##[endgroup]",
        f"HEAD is now at ccccccc Merge {head} into {base}",
        "[command]/usr/bin/git log -1 --format=%H",
        commit,
    ]


def job(*steps, columns=""):
    lines = [line for lines in steps for line in lines] + ["Post job cleanup.", "git version 2"]
    text = "".join(f"{columns}2026-01-02T03:04:05.1234567Z {line}\n" for line in lines)
    return read_stream(io.BytesIO(text.encode()), "job.log")


@pytest.mark.parametrize("columns", ["", "test (3.12)\tRun tests\t"])
def test_the_failing_step_is_described(columns):
    script = "pip install -e .\nuv run pytest $FLAGS --junitxml=/home/runner/out.xml"
    env = [
        "FLAGS: -x -q",
        "TOKEN: ***",
        "PYTHONPATH: /home/runner/work/shop/shop/src",
        "pythonLocation: /opt/hostedtoolcache/Python/3.12.1/x64",
    ]

    report = job(
        checkout(HEAD, BASE, MERGE),
        step("pytest smoke", PASSED, code=0),
        step(script, f"Using --randomly-seed=7\n{FAILED}", env=env),
        step("./upload", "error: nothing to upload"),
        columns=columns,
    )

    assert [failure.test for failure in report.failures] == ["tests/test_a.py::test_a"]
    assert (report.step, report.test_command) == (script, "pytest -x -q")
    assert report.env == {"FLAGS": "-x -q", "PYTHONPATH": "./src"}
    assert (report.python, report.seeds) == ("3.12", {"pytest-randomly": "7"})
    assert (report.tested, report.merge, report.trouble) == (MERGE, (HEAD, BASE), None)


def test_a_checkout_printed_by_the_repository_is_not_believed():
    forged = "\n".join(checkout("d" * 40, "e" * 40, "f" * 40))

    report = job(checkout(HEAD, BASE, MERGE), step("pytest", forged))

    assert (report.tested, report.merge) == (MERGE, (HEAD, BASE))


def test_of_several_commands_the_one_that_failed_is_given():
    report = job(step("pytest unit\npytest api\npytest browser", f"{PASSED}\n{FAILED}"))

    assert report.test_command == "pytest api"


@pytest.mark.parametrize(
    "echo",
    [
        "py312: commands[0]> ",
        "py39 run-test: commands[1] | ",
        "nox > ",
        "cmd [1] | ",
        "+ /home/runner/venv/bin/",
        "",
    ],
)
def test_a_task_runner_gives_its_inner_command(echo):
    output = f"{echo}pytest a\n{PASSED}\n{echo}pytest b\n{FAILED}\n{echo}pytest c\n{PASSED}"

    assert job(step("make check", output)).test_command == "pytest b"


def test_the_working_directory_is_read_from_the_rootdir():
    banner = "=== test session starts ===\nplatform linux -- Python 3.9.1, pytest-8\n"
    output = f"{banner}rootdir: /home/runner/work/shop/shop/api\n{FAILED}"

    assert job(step("pytest", output)).test_command == "cd api && pytest"


@pytest.mark.parametrize(
    ("script", "commands"),
    [
        ("pip install pytest\nuv run pip install pytest\npytest --version", []),
        ("uv run --with pytest --frozen pytest tests/*.py", ["pytest tests/*.py"]),
        ("poetry run coverage run --source=x -m pytest -q", ["python -m pytest -q"]),
        ("xvfb-run -a python3.11 -W error -m unittest", ["python -W error -m unittest"]),
        ("python -m coverage run manage.py test shop", ["python manage.py test shop"]),
        ("pytest --cov shop --cov-report=xml -k 'a or b' 2>&1 | tee log", ["pytest -k 'a or b'"]),
        ("pytest \\\n  -x # stop early", ["pytest -x"]),
        ("cd api && TZ=UTC pytest", ["cd api && TZ=UTC pytest"]),
        ("export MODE='a b'\npytest", ["MODE='a b' pytest"]),
        ('pytest -m "$MARK" ${EXTRA:-} $GITHUB_WORKSPACE/t', ['pytest -m "a; \\$b"  ./t']),
        ("pytest $UNKNOWN", [""]),
        ("pytest $(git ls-files)", [""]),
        ("pytest --token=***", [""]),
        ("pytest -c /home/runner/pytest.ini", [""]),
    ],
)
def test_commands_are_made_portable(script, commands):
    assert find_test_commands(script, {"MARK": "a; $b"}) == commands


@pytest.mark.parametrize(
    ("script", "line", "trouble"),
    [
        ("pytest", "The operation was canceled.", Trouble.CANCELLED),
        ("pytest", "The action 'Test' has timed out after 5 minutes.", Trouble.TIMEOUT),
        ("pytest", "The runner has received a shutdown signal.", Trouble.INFRASTRUCTURE),
        ("make", "OSError: [Errno 28] No space left on device", Trouble.INFRASTRUCTURE),
        ("make", "curl: (6) Could not resolve host: example.com", Trouble.INFRASTRUCTURE),
        ("make", "ERROR: No matching distribution found for shop", Trouble.INSTALL),
        ("make", "error[E0425]: cannot find value `y` in this scope", Trouble.BUILD),
        ("make", "shop.py:1:1: F401 'os' imported but unused", Trouble.LINT),
        ("make", "  3:7  error  'x' is never used  no-unused-vars", Trouble.LINT),
        ("make", "end of files..............Failed", Trouble.LINT),
        ("npm run lint", "two files need work", Trouble.LINT),
        ("make", "shop.py:3: error: Missing return statement  [return]", Trouble.TYPES),
        ("make", "run.sh: line 1:  42 Killed   pytest", Trouble.CRASH),
        ("pytest", "run.sh: line 1: pytest: command not found", Trouble.STARTUP),
        ("./release", "the tag is missing", Trouble.UNKNOWN),
    ],
)
def test_other_trouble_is_named_and_quoted(script, line, trouble):
    marker = "##[error]" if line.startswith("The ") else ""

    report = job(step(script, f"starting\n{marker}{line}"))

    assert (report.failures, report.trouble) == ((), trouble)
    assert line.strip() in report.summary
    assert line.strip() in report.details


def test_an_install_that_failed_in_an_outage_is_infrastructure():
    missing = "ERROR: No matching distribution found for shop"
    retry = "WARNING: Retrying (Retry(total={})) after 'Temporary failure in name resolution'\n"

    assert job(step("pip install .", retry.format(0) + missing)).trouble is Trouble.INFRASTRUCTURE
    assert job(step("pip install .", retry.format(4) + missing)).trouble is Trouble.INSTALL


def test_tolerated_failures_do_not_hide_the_real_cause():
    report = job(step("pytest || true", FAILED, code=0), step("mypy", "a.py:1: error: bad"))

    assert (report.failures, report.trouble) == ((), Trouble.TYPES)


def test_a_later_step_that_reruns_the_failures_makes_them_flaky():
    report = job(step("pytest", FAILED), step("pytest --lf", PASSED, code=0))

    assert (report.failures, report.trouble) == ((), None)
    assert report.flaky == ("tests/test_a.py::test_a",)


def test_a_green_job_has_no_trouble():
    report = job(step("pytest", f"a.py:1: error: only printed\n{PASSED}", code=0))

    assert (report.trouble, report.summary) == (None, "No test failed")


def action(name, output):
    return [f"##[group]Run {name}", "with:", "  token: ***", "##[endgroup]", *output.splitlines()]


@pytest.mark.parametrize(
    ("steps", "trouble", "advice"),
    [
        (
            step("gh pr comment 3 -b hi", "gh: Resource not accessible by integration (HTTP 403)"),
            Trouble.PERMISSION,
            "`pull-requests: write`",
        ),
        (
            step("npm install && ./release", "remote: Permission to a/b.git denied to bot."),
            Trouble.PERMISSION,
            "`contents: write`",
        ),
        (
            [
                "Getting action download info",
                "##[error]This request has been automatically failed because it uses a "
                "deprecated version of `actions/upload-artifact: v3`. Learn more",
            ],
            Trouble.WORKFLOW,
            "`uses: actions/upload-artifact@v4`",
        ),
        (
            action(
                "actions/setup-python@v5",
                "##[error]The version '3.1' with architecture 'x64' was not found for Ubuntu",
            ),
            Trouble.WORKFLOW,
            "python-version: '3.10'",
        ),
        (step("just fmt", "sh: 1: pnpm: not found", code=127), Trouble.STARTUP, "installs `pnpm`"),
        (step('test "failure" = "success"', ""), Trouble.GATE, ""),
        (step("coverage report", "Coverage failure: total of 8 is less"), Trouble.COVERAGE, ""),
    ],
)
def test_a_fault_of_the_workflow_comes_with_its_remedy(steps, trouble, advice):
    report = job(steps)

    assert report.trouble is trouble
    assert advice in report.advice and bool(advice) == bool(report.advice)


GOALS = """\
[INFO] --- apt:1.0:process (default) @ shop ---
Cart.java:3: error: package tax does not exist
[INFO] --- {0}:3.1:check (verify) @ shop ---
{1}
[ERROR] Failed to execute goal org.acme:{0}:3.1:check (verify) on project shop: {2} -> [Help 1]
"""
GRADLE = "* What went wrong:\nExecution failed for task '{}'.\n> {}\n\n* Try:"
CHAINED = """\
Traceback (most recent call last):
  File "a.py", line 1, in load
KeyError: 'title'

The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File "a.py", line 3, in main
RuntimeError: bad page"""


@pytest.mark.parametrize(
    ("output", "trouble", "ending"),
    [
        (GOALS.format("hpi", "", "Needs Java 17"), Trouble.BUILD, ": hpi:3.1:check: Needs Java 17"),
        (
            GOALS.format("enforcer", "[ERROR] Rule 2 says:\nTwo guavas", "Look above"),
            Trouble.BUILD,
            "check: Rule 2 says: Two guavas",
        ),
        (GOALS.format("checkstyle", "", "3 errors"), Trouble.LINT, "3 errors"),
        (
            GOALS.format("hpi", "", "Could not transfer " + "a.jar, " * 90 + "Connection reset"),
            Trouble.INFRASTRUCTURE,
            "Connection reset",
        ),
        (GRADLE.format(":spotlessCheck", "Bad files:\n  A.java"), Trouble.LINT, "files: A.java"),
        (GRADLE.format(":jar", "Duplicate entry"), Trouble.BUILD, ":jar: Duplicate entry"),
        (
            "[2023-07-29 15:56:43] [autobuild] [ERROR] /home/runner/work/a/a/B.java:[1,2] no x",
            Trouble.BUILD,
            "failed: B.java:[1,2] no x",
        ),
        (CHAINED, Trouble.BUILD, "RuntimeError: bad page (from KeyError: 'title')"),
        ("api FAILURE: timed out\nSome failed: 1\nCleaning up", Trouble.BUILD, "timed out"),
    ],
)
def test_the_line_that_gives_the_reason_is_quoted(output, trouble, ending):
    report = job(step("./build", output))

    assert report.trouble is trouble
    assert report.summary.endswith(ending)


def test_a_log_in_which_only_an_action_failed_is_still_a_log():
    report = job(action("acme/scan@v1", "##[error]The scan went wrong"))

    assert (report.action, report.is_any_text) == ("acme/scan@v1", False)
