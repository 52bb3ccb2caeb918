"""Red runs that are reproduced in a sandbox."""

import pytest

from selfdebug.bot.github import markers
from tests.support.github import Job, runner_log
from tests.support.model import edit
from tests.support.red_ci import (
    ADD_TEST,
    GREEN,
    MEND_SLIP,
    RED,
    RIGHT_ADD,
    SHOUT_TEST,
    WITH_A_SLIP,
    failing,
    red_main,
    red_pull,
)
from tests.support.repos import git, make_repo
from tests.support.sweeps import (
    ADD,
    FIX_ADD,
    NO_FIX,
    ONE_BUG,
    TWO_BUGS,
    cancelling_the_second_repair,
    configured,
    right_fix,
)


@pytest.fixture
def run(bot):
    def handle_and_deliver(repo, event):
        handover = bot.run(repo, event)
        assert "failed" not in [delivery.status for delivery in bot.deliveries], bot.deliveries
        return handover

    return handle_and_deliver


def test_matrix_with_one_cause_gives_one_spend_and_one_pull(github, model, run):
    repo = red_main(github, files=TWO_BUGS)
    model.will_reply(FIX_ADD)
    jobs = [
        Job(output=RED, matrix={"os": "windows-latest"}, python=None),
        Job(output=RED, matrix={"python": "3.99"}),
        Job(output=RED, matrix={"os": "ubuntu-latest"}, python=None),
        Job(matrix={"os": "macos-14"}, conclusion="cancelled"),
    ]
    event = repo.fail_ci(jobs=jobs)

    first, second = run(repo, event), run(repo, event)

    [pull] = repo.pulls
    assert (first.outcome, second.outcome, len(model.requests)) == ("fixed", "skipped", 1)
    assert (pull.base, repo.read(pull.head, "calc.py")) == ("main", RIGHT_ADD)
    assert all(leg in pull.body for leg in ("windows-latest", "Python 3.99", "macos-14"))
    assert "ubuntu-latest" not in pull.body


def test_pull_that_is_red_only_when_merged_gets_a_pull_and_a_comment(github, model, run):
    repo = red_main(github, files={"calc.py": RIGHT_ADD})
    repo.push("topic", WITH_A_SLIP)
    repo.push("main", {"test_calc.py": ONE_BUG["test_calc.py"]})
    red = repo.open_pull("topic")
    model.will_reply(FIX_ADD)
    event = repo.fail_ci(RED, pull=red)

    run(repo, event)
    again = run(repo, event)

    [_, fix], [comment] = repo.pulls, red.comments
    assert (fix.base, repo.read(fix.head, "calc.py")) == ("topic", RIGHT_ADD)
    assert f"#{fix.number}" in comment.body and f"#{fix.number}" in again.summary


@pytest.mark.slow
def test_each_cause_gets_a_pull_and_a_closed_one_stays_closed(github, model, run):
    repo = red_main(github, files=TWO_BUGS)
    model.will_reply(right_fix, right_fix)
    jobs = [Job("calc", RED), Job("voice", failing(SHOUT_TEST))]

    run(repo, repo.fail_ci(jobs=jobs))
    repo.close(repo.pulls[0].number)
    repo.push("main", {"notes.txt": "more"})
    later = run(repo, repo.fail_ci(failing(ADD_TEST, SHOUT_TEST)))

    assert (len(repo.pulls), len(model.requests)) == (2, 2)
    assert "A person closed #1" in later.summary and "already in #2" in later.summary


@pytest.mark.slow
def test_cause_that_an_earlier_patch_fixes_gets_no_pull(github, model, run):
    test = "from calc import add\n\n\ndef test_sum():\n    assert 1 / (add(1, 1)) == 0.5\n"
    repo = red_main(github, files=ONE_BUG | {"test_sum.py": test})
    model.will_reply(FIX_ADD)

    run(repo, repo.fail_ci(jobs=[Job("a", RED), Job("b", failing("test_sum.py::test_sum"))]))

    assert (len(repo.pulls), len(model.requests)) == (1, 1)


@pytest.mark.slow
def test_fix_that_conflicts_is_redone_in_its_pull(github, model, run):
    repo = red_main(github)
    model.will_reply(FIX_ADD, edit("calc.py", "    return a * b", "    return b + a"))
    run(repo, repo.fail_ci(RED))
    repo.push("main", {"calc.py": ADD.replace("-", "*")})

    run(repo, repo.fail_ci(RED))

    [pull] = repo.pulls
    assert "b + a" in repo.read(pull.head, "calc.py") and pull.merge_sha


@pytest.mark.slow
def test_failed_attempt_is_not_repeated_by_the_push_run_of_that_commit(github, model, run):
    repo, pull = red_pull(github)
    repo.push("main", {"notes.txt": "more"})
    model.will_reply(*[NO_FIX] * 5)

    first = run(repo, repo.fail_ci(RED, pull=pull))
    asked = len(model.requests)
    second = run(repo, repo.fail_ci(RED, branch="topic"))

    [comment] = pull.comments
    assert first.outcome == "not_fixed" and "could not fix" in comment.body
    assert "already attempted" in second.summary and len(model.requests) == asked


@pytest.mark.slow
def test_pull_on_a_red_base_is_told_so(github, model, run):
    repo = red_main(github)
    repo.push("topic", {"notes.txt": "more"})
    pull = repo.open_pull("topic")

    run(repo, repo.fail_ci(RED, pull=pull))

    [comment] = pull.comments
    assert "The same tests fail on main" in comment.body and not model.requests


@pytest.mark.slow
def test_failure_that_passes_here_costs_nothing(github, model, run):
    repo = red_main(github, files=GREEN)
    repo.push("topic", {"notes.txt": "more"})
    pull = repo.open_pull("topic")

    handover = run(repo, repo.fail_ci(RED, pull=pull, runs_on="windows-latest", python="3.99"))

    [comment] = pull.comments
    assert handover.outcome == "not_reproduced" and not model.requests
    assert "Windows" in comment.body and "CI ran Python 3.99" in comment.body


@pytest.mark.slow
def test_leg_with_a_failure_of_its_own_is_named(github, model, run):
    repo = red_main(github)
    model.will_reply(FIX_ADD)
    windows = Job("windows", failing(ADD_TEST, "test_paths.py::test_drive"), runs_on="windows-2025")

    handover = run(repo, repo.fail_ci(jobs=[windows, Job("linux", RED)]))

    assert (handover.outcome, len(repo.pulls), len(model.requests)) == ("fixed", 1, 1)
    assert "left alone: test_paths.py::test_drive." in handover.summary


@pytest.mark.slow
def test_suite_that_cannot_run_here_is_an_error_with_no_spend(github, model, run):
    repo = red_main(github, files={"calc.py": ADD})

    handover = run(repo, repo.fail_ci(RED))

    assert handover.outcome == "error" and "no tests ran" in handover.summary
    assert not (model.requests or repo.pulls) and "no tests ran" in repo.issues[0].comments[0].body


@pytest.mark.slow
def test_job_that_timed_out_is_repaired_by_the_test_that_hangs(github, model, run):
    hang = "    while a:\n        pass"
    files = TWO_BUGS | {"calc.py": f"def add(a, b):\n{hang}\n"}
    repo = red_main(github, "limits: {test_seconds: 1}\n", files)
    model.will_reply(edit("calc.py", hang, "    return a + b"))

    handover = run(repo, repo.fail_ci("test_calc.py ", conclusion="timed_out"))

    assert [record.proof.tests for record in handover.records] == [(ADD_TEST,)]


@pytest.mark.parametrize("way", ["suggestion", "comment"])
@pytest.mark.slow
def test_fix_can_come_without_a_pull(github, model, run, way):
    repo, pull = red_pull(github, f"deliver: {way}\n")
    model.will_reply(MEND_SLIP)

    run(repo, repo.fail_ci(RED, pull=pull))

    [comment] = pull.comments
    offered = pull.review_comments[0] if way == "suggestion" else comment
    assert "return b + a" in offered.body and repo.branches == ["main", "topic"]


@pytest.mark.slow
def test_failure_under_ci_s_command_alone_is_revised_kept_and_at_last_closed(github, model, run):
    warning = "    __import__('warnings').warn('old')\n"
    files = {"calc.py": RIGHT_ADD.replace("    return", warning + "    return")}
    repo = github.create_repo("acme/calc", ONE_BUG | files | {".github/selfdebug.yml": "setup: []"})
    old = warning + "    return a + b"
    milder = warning.replace("'old'", "'old', DeprecationWarning") + "    return "
    model.will_reply(*(edit("calc.py", old, milder + new) for new in ("a + b", "b + a")))
    warned = RED.replace("AssertionError", "UserWarning: old")
    log = runner_log(warned, command="python -m pytest -W error::UserWarning", sha=repo.head())
    run(repo, repo.fail_ci(log=log.replace("Z env:\n", "Z env:\n  MODE: strict\n")))
    [pull] = repo.pulls

    run(repo, repo.comment(pull.number, "/selfdebug swap them"))
    assert "b + a" in repo.read(pull.head, "calc.py")
    assert markers.read(pull.body).conditions.variables == ("MODE=strict",)

    repo.push("main", {"notes.txt": "more"})
    run(repo, repo.schedule())
    assert pull.state == "open"

    repo.push("main", {"calc.py": RIGHT_ADD})
    run(repo, repo.schedule())
    assert (pull.state, len(model.requests)) == ("closed", 2)


@pytest.mark.slow
def test_stale_fix_for_the_base_does_not_excuse_a_pull(github, bot, model, run):
    repo = red_main(github)
    bot.propose(repo)
    repo.push("main", {"calc.py": RIGHT_ADD})
    repo.push("topic", WITH_A_SLIP)
    model.will_reply(FIX_ADD)

    run(repo, repo.fail_ci(RED, pull=repo.open_pull("topic")))

    assert repo.pulls[-1].base == "topic"


@pytest.mark.slow
def test_branch_may_move_during_a_repair_unless_that_touches_its_files(github, bot, model):
    repo = red_main(github)
    model.will_reply(FIX_ADD)
    handover, red = bot.handle(repo, repo.fail_ci(RED)), repo.head()

    repo.push("main", {"test_calc.py": ONE_BUG["test_calc.py"] + "# more\n"})
    assert [delivery.status for delivery in bot.deliver(repo, handover)] == ["moved"]

    repo.push("main", {"notes.txt": "more"}, start=red)
    bot.deliver(repo, handover)
    assert "was not tested with those commits" in repo.pulls[0].body


@pytest.mark.parametrize("sweep", [False, True])
@pytest.mark.slow
def test_job_cancelled_between_two_repairs_delivers_the_first(github, bot, model, sweep):
    repo = red_main(github, files=TWO_BUGS)
    model.will_reply(right_fix)
    event = repo.schedule() if sweep else repo.fail_ci(failing(ADD_TEST, SHOUT_TEST))

    bot.run(repo, event, observer=cancelling_the_second_repair())

    [pull] = repo.pulls
    assert [spend.tokens for spend in markers.read(pull.body).spend] == [model.usage.tokens]


@pytest.mark.slow
def test_cancel_on_a_pull_stops_the_repair_of_its_red_ci(github, model, run):
    repo, pull = red_pull(github)

    def reply(_):
        repo.comment(pull.number, "/selfdebug cancel")
        return FIX_ADD

    model.will_reply(reply)
    run(repo, repo.fail_ci(RED, pull=pull))

    assert repo.pulls == [pull] and "It was cancelled." in pull.comments[-1].body


@pytest.mark.slow
def test_tests_that_need_a_submodule_are_repaired(github, model, run, tmp_path):
    library = github.create_repo("acme/lib", {"numbers_lib.py": "FIVE = 5\n"})
    test = ONE_BUG["test_calc.py"].replace("== 5", "== FIVE")
    files = {
        ".gitmodules": '[submodule "lib"]\npath = lib\nurl = ../lib.git\n',
        "test_calc.py": "from lib.numbers_lib import FIVE\n" + test,
    }
    source = tmp_path / "source"
    make_repo(source, configured(ONE_BUG | files))
    git(source, "update-index", "--add", "--cacheinfo", f"160000,{library.head()},lib")
    git(source, "commit", "--quiet", "--message", "Add lib")
    repo = github.create_repo("acme/calc", source)
    model.will_reply(FIX_ADD)

    run(repo, repo.fail_ci(RED))

    [pull] = repo.pulls
    assert repo.read(pull.head, "calc.py") == RIGHT_ADD
    assert library.head() in git(repo.git_dir, "ls-tree", pull.head, "lib")
