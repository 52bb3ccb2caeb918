"""Decisions on a red run that are made before any sandbox is built."""

from dataclasses import replace

import pytest

from selfdebug.bot.github.delivery import Target
from selfdebug.bot.records.run import Usage
from selfdebug.bot.triggers import failures
from selfdebug.bot.triggers.context import Event
from selfdebug.bot.triggers.failures import ci_for_pull
from selfdebug.bot.triggers.follow import handle_run
from selfdebug.bot.triggers.handover import Handover, Propose
from selfdebug.bot.triggers.pipeline import Pipeline
from selfdebug.bot.triggers.runs import read_run
from tests.support.github import Job, runner_log
from tests.support.records import fixed_record
from tests.support.red_ci import ADD_TEST, GREEN, RED, downloads, fetches, red_main, red_pull
from tests.support.sweeps import ADD

JUNIT = """<testsuite name="pytest"><testcase classname="test_calc" name="test_add">
<failure message="assert -1 == 5"/></testcase></testsuite>"""


@pytest.fixture
def skips(bot, model, monkeypatch):
    """Handles and delivers an event that must clone nothing, and returns its summary."""
    monkeypatch.setattr("selfdebug.bot.triggers.pipeline.check_out", None)

    def run(repo, event, outcome="skipped", **fields):
        context = bot.context(repo, **fields)
        with context.client:
            handover = handle_run(Event(*event), context, Pipeline(context).run)
        assert (handover.outcome, model.requests) == (outcome, [])
        assert "failed" not in [delivery.status for delivery in bot.deliver(repo, handover)]
        return handover.summary

    return run


@pytest.fixture
def read(bot):
    def run(repo, pull, **fields):
        context = bot.context(repo, **fields)
        with context.client as gh:
            return ci_for_pull(context, gh.get(f"/repos/acme/calc/pulls/{pull.number}"))

    return run


def open_fix(bot, repo, **fields):
    record = fixed_record(repo.git_dir)
    record = replace(record, proof=replace(record.proof, tests=(ADD_TEST,)), **fields)
    step = Propose(record=record, target=Target(repo="acme/calc", base="main"))
    bot.deliver(repo, Handover.skipped("", step))
    return repo.pulls[-1]


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"conclusion": "success"}, "passed"),
        ({"conclusion": "cancelled"}, "cancelled"),
        ({"conclusion": None}, "not finished"),
        ({"conclusion": "action_required"}, "no failure"),
        ({"branch": "selfdebug/main-abc"}, "own pull request"),
        ({"path": ".github/workflows/selfdebug.yml"}, "own workflow"),
        ({"branch": "gh-readonly-queue/main/pr-1", "event": "merge_group"}, "merge queue"),
        ({"branch": "v1.0"}, "a tag"),
        ({"branch": "scratch"}, "`branches`"),
        ({"workflow": "Docs"}, "`workflows`"),
        ({"event": "issue_comment"}, "issue_comment"),
    ],
)
def test_filtered_run_is_not_even_read(github, skips, options, word):
    repo = red_main(github, "branches: ['v*']\nworkflows: [C*]\n")

    assert word in skips(repo, repo.fail_ci(RED, sha=repo.head(), **options))
    assert not (downloads(github) or fetches(github) or github.writes)


@pytest.mark.parametrize("kind", ["fork", "draft"])
def test_fork_or_draft_waits_to_be_asked(github, skips, kind):
    repo, pull = red_pull(github, **{kind: True})

    summary = skips(repo, repo.fail_ci(RED, pull=pull))

    assert kind in summary and "/selfdebug" in summary
    assert not (downloads(github) or fetches(github) or github.writes)


def test_payload_cannot_pass_a_fork_off_as_the_repo(github, skips):
    repo, pull = red_pull(github, fork=True)
    name, payload = repo.fail_ci(RED, pull=pull)
    payload["workflow_run"]["head_repository"] = payload["workflow_run"]["repository"]

    assert "fork" in skips(repo, (name, payload))


def test_own_workflow_is_known_under_any_name(github, skips, settings):
    repo = red_main(github)
    ref = {"GITHUB_WORKFLOW_REF": "acme/calc/.github/workflows/ci.yml@refs/heads/main"}

    assert "own workflow" in skips(repo, repo.fail_ci(RED), settings=replace(settings, environ=ref))


def test_newer_commit_overtakes_a_run(github, skips):
    repo, pull = red_pull(github)
    events = {"main": repo.fail_ci(RED), "topic": repo.fail_ci(RED, pull=pull)}

    for branch, event in events.items():
        newer = repo.push(branch, {f"{branch}.txt": "more"})
        assert f"overtaken by {newer[:7]}" in skips(repo, event)
    repo.close(pull.number)
    assert "no longer open" in skips(repo, events["topic"])
    assert not downloads(github)


def test_run_that_passed_on_a_later_attempt_is_flaky(github, skips):
    repo = red_main(github)
    late = repo.fail_ci(RED)
    repo.fail_ci(rerun=repo.runs[-1], conclusion="success")

    assert "attempt 2" in skips(repo, late, outcome="flaky")


@pytest.mark.parametrize(
    ("job", "word"), [(Job(output=None), "is lost"), (Job(log=bytes(range(32)) * 99), "not text")]
)
def test_log_that_cannot_be_read_is_named_on_the_pull(github, skips, job, word):
    repo, pull = red_pull(github)

    skips(repo, repo.fail_ci(jobs=[job], pull=pull))

    [comment] = pull.comments
    assert word in comment.body


def test_jobs_that_failed_alike_share_a_line_and_none_is_dropped(github, skips):
    repo, pull = red_pull(github)
    names = ["a", "a", *"bcdef"]
    jobs = [Job(name=f"job{n}", output=f"Bad credentials for {x}") for n, x in enumerate(names)]

    skips(repo, repo.fail_ci(jobs=jobs, pull=pull))

    [comment] = pull.comments
    assert "The same goes for job1." in comment.body and "Also red: job6." in comment.body


def test_expired_or_huge_log_is_named(github, skips, monkeypatch):
    repo = red_main(github)
    event = repo.fail_ci(RED)
    monkeypatch.setattr(failures, "MAX_BYTES", 100)

    assert "larger than" in skips(repo, event)
    repo.runs[-1].expired = True
    assert "has expired" in skips(repo, event)


def test_infrastructure_failure_tells_the_author_once(github, skips):
    repo, pull = red_pull(github)
    event = repo.fail_ci("##[error]The runner has received a shutdown signal. @ann", pull=pull)

    skips(repo, event)
    skips(repo, event)

    [comment] = pull.comments
    assert "run once more" in comment.body and "@ann" not in comment.body


def test_token_that_cannot_read_actions_is_told_so(github, bot):
    repo = red_main(github)
    repo.private = True

    handover = bot.handle(repo, repo.fail_ci(RED), gh=bot.client(actions="none"))

    assert handover.outcome == "error" and "actions: read" in handover.summary


def test_open_fix_answers_a_later_red_commit(github, bot, skips):
    repo = red_main(github)
    fix = open_fix(bot, repo)
    repo.push("main", {"notes.txt": "more"})

    assert skips(repo, repo.fail_ci(RED)) == f"The fix is already in #{fix.number}."
    repo.push(fix.head, {"mine.txt": "more"}, author="ann")
    assert "A person is working" in skips(repo, repo.fail_ci(RED))


def test_pull_on_a_red_base_gets_a_pointer_to_its_fix(github, bot, skips):
    repo = red_main(github)
    fix = open_fix(bot, repo)
    repo.push("topic", {"notes.txt": "more"})
    pull = repo.open_pull("topic")

    skips(repo, repo.fail_ci(RED, pull=pull))
    skips(repo, repo.fail_ci(RED, branch="topic"))

    [comment] = pull.comments
    assert "fail on main" in comment.body and f"See #{fix.number}." in comment.body


def test_daily_cap_stops_a_repair(github, bot, skips):
    repo = red_main(github, "daily: {tokens: 100}\n")
    spent = open_fix(bot, repo, started=github.clock.now(), usage=Usage(prompt_tokens=100))
    repo.close(spent.number)

    assert "daily.tokens" in skips(repo, repo.fail_ci(RED))


def test_ci_gives_the_command_python_and_merge_unless_the_config_does(github, read):
    repo, pull = red_pull(github)
    repo.push("main", {".github/selfdebug.yml": "setup: []"})
    tested = repo.head()
    repo.fail_ci(RED, pull=pull, command="pytest -x --cov=calc", python="3.99")
    repo.push("main", {"later.txt": "more"})

    failure = read(repo, pull)
    configured = read(repo, pull, overrides={"test": "pytest -q", "python": "3.10"})

    assert [each.test for each in failure.task.reported] == [ADD_TEST]
    assert (failure.job.command, failure.config.python) == ("pytest -x", "")
    assert failure.merge_into == tested
    assert "Python 3.99" in failure.notes[0]
    assert (configured.config.test, configured.config.python) == ("pytest -q", "3.10")
    assert configured.notes == ()


@pytest.mark.parametrize("forged", ["head", "base", "unknown"])
def test_forged_merge_is_not_believed(github, read, forged):
    repo, pull = red_pull(github)
    older = repo.head()
    stray = repo.push("stray", {"evil.py": ADD})
    repo.push("main", {"later.txt": "more"})
    head = stray if forged == "head" else pull.head_sha
    base = {"head": older, "base": stray, "unknown": "f" * 40}[forged]
    repo.fail_ci(log=runner_log(RED, merge=(pull.number, head, base)), pull=pull)

    failure = read(repo, pull)

    assert failure.merge_into == repo.head() and "was used" in failure.notes[0]


def test_workflow_that_checks_out_the_head_gets_no_merge(github, read):
    repo, pull = red_pull(github)
    repo.fail_ci(log=runner_log(RED, sha=pull.head_sha), pull=pull)

    assert read(repo, pull).merge_into == ""


def test_junit_names_the_tests_where_the_log_does_not(github, read):
    repo, pull = red_pull(github)
    artifacts = {f"wheel-{n}": b"not a zip" for n in range(15)} | {"junit": {"a.xml": JUNIT}}
    artifacts = dict(reversed(artifacts.items()))
    repo.fail_ci("see the report", command="make check", pull=pull, artifacts=artifacts)

    [failure] = read(repo, pull).task.reported

    assert failure.test.endswith("test_add")
    assert sum(r.path.endswith("/zip") for r in downloads(github)) == failures.MAX_ARTIFACTS


def test_only_the_latest_run_of_a_workflow_speaks_for_a_pull(github, read):
    repo = red_main(github, files=GREEN)
    repo.push("topic", {"calc.py": ADD})
    pull = repo.open_pull("topic")
    assert read(repo, pull) is None

    repo.fail_ci(RED, pull=pull)
    repo.fail_ci("Found 1 error.", command="ruff check", pull=pull, workflow="Lint")
    assert read(repo, pull).task.reported

    repo.fail_ci(pull=pull, conclusion="success")
    assert read(repo, pull).job.check == "ruff check"

    repo.fail_ci(pull=pull, conclusion="success", workflow="Lint")
    assert read(repo, pull) is None


@pytest.mark.parametrize(
    ("script", "output", "is_check"),
    [
        ("uv run ruff check .\nuv run mypy .", "a.py:1:1: F401 `os` is unused", True),
        ("cd api && black --check . && flake8", "would reformat a.py", True),
        ("go vet ./...\ngo test ./...", "--- FAIL: TestAdd (0.00s)\nFAIL\n", False),
    ],
)
def test_a_red_step_is_taken_whole_as_a_check_or_as_tests(github, read, script, output, is_check):
    repo, pull = red_pull(github)
    repo.fail_ci(output, pull=pull, command=script)

    failure = read(repo, pull)

    assert (failure.job.check, failure.job.command) == ((script, "") if is_check else ("", script))
    assert bool(failure.task.reported) != is_check


def test_next_red_run_opens_the_pull_request_that_was_refused(github, bot, skips):
    repo = red_main(github)
    repo.settings.actions_may_open_pulls = False
    bot.propose(repo)
    repo.push("main", {"notes.txt": "more"})
    assert "needs only its pull request" in skips(repo, repo.fail_ci(RED))

    repo.settings.actions_may_open_pulls = True
    skips(repo, repo.fail_ci(RED))

    [pull] = repo.pulls
    assert "It was red" in pull.body


def test_cancel_on_a_pull_says_what_it_does_to_red_ci(github, bot):
    repo, pull = red_pull(github)

    assert "red CI" in bot.run(repo, repo.comment(pull.number, "/selfdebug cancel")).summary


def test_cancelled_job_that_a_person_names_is_taken_for_a_hang(github, bot):
    repo = red_main(github)
    repo.fail_ci("test_calc.py ", conclusion="cancelled")
    context = bot.context(repo)

    [leg] = failures.read_failed_jobs(context, read_run(context, repo.runs[0].id))

    assert leg.is_test_failure
