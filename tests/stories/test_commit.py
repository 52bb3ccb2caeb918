"""`deliver: commit`."""

import pytest

from selfdebug.bot.github.commits import Merge
from selfdebug.bot.github.delivery import Target
from selfdebug.bot.records.run import Outcome, Reason, Remedy, Review
from selfdebug.bot.triggers.handover import Handover, Thread, step_for
from tests.support.github import PUSH
from tests.support.model import call
from tests.support.records import FIX, fixed_record
from tests.support.red_ci import MEND_SLIP, RED, red_main, red_pull
from tests.support.sweeps import ADD

COMMIT = "deliver: commit\n"
ALL = COMMIT + "commit_kinds: all\n"
LOCK = {"uv.lock": "version = 1\n"}
NEGATIVES = call(
    "case",
    name="Negative numbers add up",
    command="python -c 'from calc import add; assert add(-1, -2) == -3'",
)


def handed(repo, pull, files=FIX, merge=None, **fields):
    """What a repair of that pull request hands over, if it believes that commits are on."""
    record = fixed_record(repo.git_dir, files, at=pull.merge_sha if merge else pull.head, **fields)
    target = Target(
        repo=repo.full_name, base=pull.head, source=pull.number, allow_moved=True, merge=merge
    )
    thread = Thread(pull.number, "abc")
    step = step_for(record, thread, (), way="commit", target=target, head=pull.head_sha)
    return Handover.of(record, step)


@pytest.mark.parametrize(
    ("config", "fix", "is_committed"),
    [
        ("", {"programmer": "fixers"}, False),
        (COMMIT, {"programmer": "fixers"}, True),
        (COMMIT, {"files": LOCK, "programmer": "fixers"}, True),
        (COMMIT, {}, False),
        (COMMIT + "commit_kinds: fixers\n", {"files": LOCK | FIX, "programmer": "fixers"}, False),
        (COMMIT + "commit_kinds: [lock_files]\n", {"programmer": "fixers"}, False),
        (ALL, {}, True),
        (ALL, {"caveats": ("It edits a test.",)}, False),
        (ALL, {"review": Review(note="The review did not finish.")}, False),
        (ALL, {"remedy": Remedy.PIN}, False),
        (ALL + "branches: [top*]\n", {}, False),
    ],
)
def test_only_what_the_default_branchs_config_lists_is_committed(
    github, slow_host, config, fix, is_committed
):
    repo, pull = red_pull(github, config)
    head = repo.push("topic", {".github/selfdebug.yml": ALL})

    slow_host.publish(repo, handed(repo, pull, **fix))

    assert (pull.head_sha != head, len(repo.pulls)) == (is_committed, 1 if is_committed else 2)


def test_a_patch_that_needs_review_is_not_committed(github, host):
    repo, pull = red_pull(github, ALL)
    head, patch = pull.head_sha, handed(repo, pull).records[0].patch
    doubted = {"patch": "", "unreviewed_patch": patch, "doubts": ("It swallows an error.",)}
    ending = {"outcome": Outcome.NOT_FIXED, "reason": Reason.NEEDS_REVIEW}

    host.publish(repo, handed(repo, pull, **doubted, **ending))

    assert pull.head_sha == head and repo.pulls[1].draft


def test_the_default_branch_is_never_committed_to(github, host):
    repo = red_main(github, ALL)
    repo.push("release", {"NEWS": "1.0"})
    head = repo.push("main", {"more.txt": "more"})

    host.publish(repo, handed(repo, repo.open_pull("main", "release")))

    assert repo.head("main") == head


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_head_that_has_moved_gets_no_commit(github, host, when):
    repo, pull = red_pull(github, ALL)
    handover, pushed = handed(repo, pull), []

    def push(_=None):
        pushed[:] = pushed or [repo.push("topic", {"more.txt": "more"})]

    push() if when == "before" else github.on("POST", PUSH, push)
    host.publish(repo, handover)

    assert [pull.head_sha] == pushed and "has moved" in repo.pulls[1].body


def test_a_protected_branch_gets_a_pull_request(github, action):
    repo, pull = red_pull(github, ALL)
    repo.settings.protected = {"topic"}

    action.publish(repo, handed(repo, pull))

    assert "refused the push" in repo.pulls[1].body


def test_a_newer_base_is_not_merged_into_a_persons_branch(github, action):
    repo, pull = red_pull(github, ALL)
    head, base = pull.head_sha, repo.push("main", {"NEWS": "More."})
    handover = handed(repo, pull, merge=Merge(head, base))

    action.publish(repo, handover)
    action.publish(repo, handover)

    assert [commit.sha for commit in repo.log("topic")][1] == head and len(repo.pulls) == 1
    assert repo.store.commit(pull.merge_sha).tree == handover.records[0].proof.tree
    assert len(repo.log("topic")[0].parents) == 1


def test_no_commit_follows_ours_and_one_that_was_undone_is_not_made_again(github, host):
    repo, pull = red_pull(github, ALL)
    host.publish(repo, handed(repo, pull))
    ours = pull.head_sha

    host.publish(repo, handed(repo, pull, {"other.py": "A = 1\n"}, id="run-2"))
    assert pull.head_sha == ours

    undone = repo.push("topic", {"calc.py": ADD})
    host.publish(repo, handed(repo, pull, id="run-3"))
    assert pull.head_sha == undone


@pytest.mark.slow
def test_a_red_pull_request_gets_one_reviewed_commit_in_whatever_order_we_hear(github, model, host):
    repo, pull = red_pull(github, ALL)
    outdated = repo.fail_ci(RED, pull=pull)
    head = repo.push("topic", {"more.txt": "more"})
    red = repo.fail_ci(RED, pull=pull)
    model.will_reply(MEND_SLIP).will_review(NEGATIVES, call("finish"))

    for event in (outdated, red, red, outdated):
        host.tell(repo, event)
    host.tell(repo, repo.fail_ci(pull=pull, conclusion="success"))
    host.tell(repo, red)

    [comment] = pull.comments
    assert "b + a" in repo.read("topic", "calc.py") and repo.log("topic")[1].sha == head
    assert pull.head_sha[:7] in comment.body and "It was red" in comment.body
    assert "Now passes: Negative numbers add up" in comment.body
    assert (repo.pulls, len(model.requests)) == ([pull], 1)


@pytest.mark.extended
@pytest.mark.parametrize("objects", [False, True])
def test_a_review_that_objects_or_does_not_finish_leaves_the_branch_alone(
    github, model, host, objects
):
    repo, pull = red_pull(github, ALL)
    head = pull.head_sha
    model.will_reply(MEND_SLIP)
    if objects:
        model.will_review(call("doubt", text="It only swaps the names.") + call("finish"))

    host.tell(repo, repo.fail_ci(RED, pull=pull))

    _, fix = repo.pulls
    assert (pull.head_sha, fix.base, fix.draft) == (head, "topic", objects)
    assert ("only swaps the names" if objects else "The review did not finish") in fix.body
