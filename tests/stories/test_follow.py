"""CI on selfdebug's own pull request."""

import pytest

from selfdebug.bot.github import markers
from selfdebug.bot.github.actions import why_not_dispatched
from selfdebug.bot.github.client import GitHubClient
from selfdebug.bot.records.run import Usage
from selfdebug.bot.yamlfile import read_yaml
from tests.support.model import edit
from tests.support.red_ci import ADD_TEST, RED, RIGHT_ADD, SHOUT_TEST, failing, red_main
from tests.support.sweeps import FIX_SHOUT, NO_FIX, ONE_BUG, SHOUT, TWO_BUGS

CI = """\
name: CI
on: [pull_request, workflow_dispatch]
permissions: {contents: read}
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - run: python -m pytest
"""
EVENTS = "[pull_request, workflow_dispatch]"
OUTAGE = "##[error]The runner has received a shutdown signal."
SHOUTS = failing(SHOUT_TEST)


def said(pull):
    """The comment on how CI stands."""
    [body] = [c.body for c in pull.comments if markers.read(c.body).fingerprint == "ci"]
    return markers.text_of(body)


def with_ci(github, action):
    files = {".github/workflows/ci.yml": CI, ".github/workflows/selfdebug.yml": action.workflow}
    return red_main(github, files=ONE_BUG | files)


def test_green_is_said_once_every_run_has_passed_in_whatever_order_we_hear(github, host):
    repo = red_main(github)
    pull = host.open_fix(repo)
    red = repo.fail_ci(RED, pull=pull)
    tests = repo.runs[-1]
    repo.fail_ci(pull=pull, workflow="Lint", conclusion=None)
    passed = repo.fail_ci(rerun=tests, conclusion="success")

    host.tell(repo, passed)
    assert "green" not in said(pull) and "Still running: Lint" in said(pull)

    lint = repo.fail_ci(rerun=repo.runs[-1], conclusion="success")
    host.tell(repo, lint)
    writes = len(github.writes)
    for late in (red, passed, lint):
        host.tell(repo, late)

    assert said(pull) == f"CI is green on {pull.head_sha[:7]}: CI, Lint passed."
    assert [r.path for r in github.writes[writes:] if r.path.startswith("/repos")] == []


def test_green_on_an_earlier_commit_says_nothing_of_the_head(github, host):
    repo = red_main(github)
    pull = host.open_fix(repo)
    green = repo.fail_ci(pull=pull, conclusion="success")
    repo.push(pull.head, {"more.txt": "more"}, author="ann")

    host.tell(repo, green)

    assert pull.comments == []


def test_a_hand_over_that_is_published_late_says_nothing_of_a_newer_head(github, bot):
    repo = red_main(github)
    pull = bot.propose(repo)
    green = bot.handle(repo, repo.fail_ci(pull=pull, conclusion="success"))
    repo.push(pull.head, {"more.txt": "more"}, author="ann")

    [delivery] = bot.deliver(repo, green)

    assert (delivery.status, pull.comments) == ("skipped", [])


def test_a_persons_commit_is_left_alone(github, model, host):
    repo = red_main(github)
    pull = host.open_fix(repo)
    theirs = repo.push(pull.head, {"calc.py": "def add(a, b):\n    return 0\n"}, author="ann")

    host.tell(repo, repo.fail_ci(RED, pull=pull))

    assert (pull.head_sha, model.requests) == (theirs, [])
    assert "Someone else has pushed" in said(pull)


def test_a_revision_waits_for_the_daily_cap(github, model, host):
    repo = red_main(github, "daily: {tokens: 100}\n")
    pull = host.open_fix(repo, started=github.clock.now(), usage=Usage(prompt_tokens=100))

    host.tell(repo, repo.fail_ci(RED, pull=pull))

    assert "daily.tokens" in said(pull) and ADD_TEST in said(pull) and not model.requests


@pytest.mark.slow
def test_red_is_revised_on_top_and_then_is_green(github, model, host):
    repo = red_main(github, files=TWO_BUGS)
    pull = host.open_fix(repo)
    first, description = pull.head_sha, markers.text_of(pull.body)
    model.will_reply(FIX_SHOUT)
    red = repo.fail_ci(SHOUTS, pull=pull)

    host.tell(repo, red)
    host.tell(repo, red)

    assert len(model.requests) == 1 and "+    return a + b" in model.prompts[0]
    assert [commit.sha for commit in repo.log(f"main..{pull.head}")][1:] == [first]
    assert "upper" in repo.read(pull.head, "voice.py")
    assert description in pull.body and markers.read(pull.body).tests == (ADD_TEST,)
    assert any(pull.head_sha[:7] in c.body and SHOUT_TEST in c.body for c in pull.comments)

    host.tell(repo, repo.fail_ci(pull=pull, conclusion="success"))
    host.tell(repo, red)

    assert said(pull).startswith(f"CI is green on {pull.head_sha[:7]}")
    assert repo.pulls == [pull]


@pytest.mark.slow
def test_two_revisions_are_all_even_if_the_comments_are_deleted(github, model, slow_host):
    names = ("one", "two", "three")
    files = {f"{name}.py": SHOUT for name in names}
    test = "from {0} import shout\n\n\ndef test_{0}():\n    assert shout('a') == 'A'\n"
    files |= {f"test_{name}.py": test.format(name) for name in names}
    repo = red_main(github, files=ONE_BUG | files)
    pull = slow_host.open_fix(repo)

    for name in names:
        model.will_reply(edit(f"{name}.py", "    return text.lower()", "    return text.upper()"))
        pull.comments.clear()
        slow_host.tell(repo, repo.fail_ci(failing(f"test_{name}.py::test_{name}"), pull=pull))

    assert (len(repo.log(f"main..{pull.head}")), model.unused) == (3, 1)
    assert "test_three.py::test_three" in said(pull) and "used up" in said(pull)


@pytest.mark.extended
def test_revisions_that_find_nothing_count_too(github, model, host):
    repo = red_main(github, files=TWO_BUGS)
    pull = host.open_fix(repo)
    head = pull.head_sha
    model.will_reply(NO_FIX, NO_FIX, FIX_SHOUT)

    for _ in range(3):
        red = repo.fail_ci(SHOUTS, pull=pull)
        host.tell(repo, red)
        host.tell(repo, red)

    assert (pull.head_sha, model.unused) == (head, 1) and "used up" in said(pull)


@pytest.mark.extended
def test_a_push_during_the_revision_is_not_overwritten(github, model, host):
    repo = red_main(github, files=TWO_BUGS)
    pull = host.open_fix(repo)
    pushed = []
    model.will_reply(lambda _: pushed.append(repo.push(pull.head, {"a.txt": "a"})) or FIX_SHOUT)

    host.tell(repo, repo.fail_ci(SHOUTS, pull=pull))

    assert [pull.head_sha] == pushed
    assert "text.upper()" in pull.comments[-1].body


@pytest.mark.slow
def test_what_the_base_broke_since_is_not_revised(github, model, action):
    repo = red_main(github)
    pull = action.open_fix(repo)
    repo.push("main", {name: TWO_BUGS[name] for name in ("voice.py", "test_voice.py")})

    action.tell(repo, repo.fail_ci(SHOUTS, pull=pull))

    assert not model.requests and "fails on main too" in said(pull)


@pytest.mark.extended
def test_what_has_a_pull_request_of_its_own_is_not_revised(github, model, action):
    repo = red_main(github, files=TWO_BUGS)
    pull = action.open_fix(repo)
    model.will_reply(FIX_SHOUT)
    action.tell(repo, repo.fail_ci(SHOUTS))

    action.tell(repo, repo.fail_ci(SHOUTS, pull=pull))

    assert len(model.requests) == 1 and f"#{repo.pulls[-1].number}" in said(pull)


@pytest.mark.extended
def test_a_patch_that_fails_only_with_the_newer_base_is_revised_on_their_merge(
    github, model, action
):
    repo = red_main(github)
    sloppy = "def add(a, b):\n    return abs(a + b)\n"
    pull = action.open_fix(repo, files={"calc.py": sloppy})
    test = "from calc import add\n\n\ndef test_debt():\n    assert add(-4, 0) == -4\n"
    repo.push("main", {"test_debt.py": test})
    model.will_reply(edit("calc.py", "    return abs(a + b)", "    return a + b"))

    action.tell(repo, repo.fail_ci(failing("test_debt.py::test_debt"), pull=pull))

    assert (repo.read(pull.head, "calc.py"), repo.read(pull.head, "test_debt.py")) == (
        RIGHT_ADD,
        test,
    )

    model.will_reply(edit("calc.py", "    return a - b", "    return b + a"))
    action.tell(repo, repo.comment(pull.number, "/selfdebug put b first"))

    [commit] = repo.log(f"main..{pull.head}")
    assert "b + a" in repo.read(commit.sha, "calc.py")


# Starting CI, which the job's own token does not do by pushing.


def test_ci_is_started_once_and_its_end_is_awaited(github, action, monkeypatch):
    repo = with_ci(github, action)
    pull = action.open_fix(repo)
    action.open_fix(repo)
    repo.fail_ci(pull=pull, conclusion="action_required")

    ci, own, _ = repo.runs
    assert (ci.path, ci.sha, own.inputs) == (ci.path, pull.head_sha, {"follow": pull.head})
    assert "CI was started" in said(pull)

    def end(_):
        repo.fail_ci(rerun=ci, conclusion="success")

    monkeypatch.setitem(GitHubClient.__init__.__kwdefaults__, "sleep", end)
    action.tell(repo, repo.dispatch(own.inputs))

    assert said(pull).startswith("CI is green")


def test_an_apps_push_starts_ci_by_itself(github, action, app):
    repo = with_ci(github, action)

    assert app.open_fix(repo).comments == [] and repo.runs == []


def test_a_run_that_waits_for_approval_is_not_green(github, action):
    repo = red_main(github)
    pull = action.open_fix(repo)
    repo.fail_ci(pull=pull, workflow="Lint", conclusion="action_required")

    action.tell(repo, repo.fail_ci(pull=pull, conclusion="success"))

    assert "Waiting for approval: Lint" in said(pull) and "approve" in said(pull)


@pytest.mark.slow
def test_the_first_releases_workflow_is_told_what_it_lacks_and_a_sweep_follows(
    github, action, request
):
    action.workflow = (request.path.parent / "first_release_workflow.yml").read_text()
    repo = with_ci(github, action)
    pull = action.open_fix(repo)
    assert "actions: write" in said(pull) and "init --force" in said(pull) and not repo.runs

    assert action.tell(repo, repo.fail_ci(pull=pull, conclusion="success")) == ""
    action.tell(repo, repo.schedule())

    assert said(pull).startswith("CI is green")


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("pull_request,", "push,", ""),
        ("{contents: read}", "read-all", ""),
        ("pytest", "pytest ${{ secrets.GITHUB_TOKEN }}", ""),
        (", workflow_dispatch", "", "has no `workflow_dispatch`"),
        (EVENTS, "{pull_request: {branches: [main]}, workflow_dispatch: }", ""),
        (EVENTS, "{push: {branches: [main]}, workflow_dispatch: }", "runs neither"),
        (EVENTS, "{pull_request: {types: [closed]}, workflow_dispatch: }", "runs neither"),
        (EVENTS, "{push: , workflow_dispatch: {inputs: {a: {required: true}}}}", "requires"),
        ("pytest", "pytest ${{ github.event_name }}", "asks how"),
        ("pytest", "pytest ${{ format('{0}', secrets.KEY) }}", "reads a secret"),
        ("permissions: {contents: read}", "", "lacks read-only"),
        ("    steps:", "    permissions: {id-token: write}\n    steps:", "lacks read-only"),
        ("    steps:", "    environment: live\n    steps:", "has an `environment`"),
        ("ubuntu-latest", "[self-hosted, gpu]", "runs on"),
    ],
)
def test_only_a_workflow_that_does_the_same_for_a_pull_request_and_no_harm_is_started(
    old, new, why
):
    found = why_not_dispatched(read_yaml(CI.replace(old, new).encode(), "ci.yml"))

    assert found.startswith(why) and bool(found) == bool(why)


# One more run for a job that may pass then.


@pytest.mark.parametrize("own", [False, True])
def test_an_outage_is_rerun_once(github, host, own):
    repo = red_main(github)
    if own:
        pull = host.open_fix(repo)
    else:
        repo.push("topic", {"a.txt": "a"})
        pull = repo.open_pull("topic")
    first = repo.fail_ci(OUTAGE, pull=pull)
    [run] = repo.runs

    host.tell(repo, first)
    assert len(run.attempts) == 2 and "once more" in pull.comments[0].body

    second = repo.fail_ci(OUTAGE, rerun=run)
    for event in (second, first, second):
        host.tell(repo, event)

    [comment] = pull.comments
    assert len(run.attempts) == 2 and "once more" not in comment.body


def test_the_rerun_of_a_run_that_we_started_is_awaited(github, action):
    repo = with_ci(github, action)
    pull = action.open_fix(repo)
    ci, waiting = repo.runs
    repo.fail_ci(OUTAGE, rerun=ci)

    action.tell(repo, repo.dispatch(waiting.inputs))

    assert ci.conclusion is None and [run.inputs for run in repo.runs[2:]] == [
        {"follow": pull.head}
    ]


def test_a_run_that_was_started_by_hand_is_not_rerun(github, host):
    repo = red_main(github)

    told = host.tell(repo, repo.fail_ci(OUTAGE, event="workflow_dispatch"))

    assert len(repo.runs[0].attempts) == 1 and "whoever started" in told


def test_a_run_that_is_overtaken_before_publishing_is_not_rerun(github, bot):
    repo = red_main(github)
    handover = bot.handle(repo, repo.fail_ci(OUTAGE))
    repo.push("main", {"more.txt": "more"})

    rerun, _ = bot.deliver(repo, handover)

    assert len(repo.runs[0].attempts) == 1 and "moved on" in rerun.message


def test_a_token_that_may_not_rerun_says_what_it_needs(github, host):
    host.may_not_rerun()
    repo = red_main(github)

    told = host.tell(repo, repo.fail_ci(OUTAGE))

    assert len(repo.runs[0].attempts) == 1 and "needs the permission" in told


@pytest.mark.slow
def test_a_test_that_passes_here_is_rerun_and_one_that_fails_here_is_not(github, model, action):
    repo = red_main(github, files=TWO_BUGS | {"calc.py": RIGHT_ADD})
    model.will_reply(FIX_SHOUT)

    action.tell(repo, repo.fail_ci(RED))
    action.tell(repo, repo.fail_ci(failing(ADD_TEST, SHOUT_TEST), workflow="All"))

    assert [len(run.attempts) for run in repo.runs] == [2, 1]
