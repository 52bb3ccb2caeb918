"""Proves a commit that already exists, with no programmer: anyone can check a PR's claims."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.config import Config
from selfdebug.bot.diagnosis.roles import is_test
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.git import Git
from selfdebug.bot.patch import Author, Patch
from selfdebug.bot.proof import rejection
from selfdebug.bot.proof.guards.inspect import inspect_new_test
from selfdebug.bot.proof.rejection import Rejection
from selfdebug.bot.proof.second_look import SecondLook
from selfdebug.bot.proof.verifier import Verifier
from selfdebug.bot.recorder import Observer, Recorder
from selfdebug.bot.records.run import Outcome, Reason, RunRecord
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.issue_test import with_failing_test
from selfdebug.bot.repair.loop import record_patch
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.bot.settings import Settings
from selfdebug.sandbox.contract import Changes, File


def verify_commit(
    root: Path,
    head: str,
    base: str,
    config: Config,
    settings: Settings,
    observer: Observer,
    job: CIJob | None = None,
) -> RunRecord:
    git = Git(root)
    head = _resolve(git, head)
    base = _resolve(git, base or f"{head}^")
    patch = Patch(
        changes=_changes_between(git, base, head),
        explanation="",
        title=git.text("log", "-1", "--format=%s", head),
        author=Author.COMMIT,
        test_outdated=config.edit_tests,
    )
    with (
        Workspace(root, config, settings, observer, job=job, commit=base) as workspace,
        workspace.recording(Task(), config) as recorder,
    ):
        if failure := _verify(workspace, patch, recorder):
            message = f"The proof does not hold: {failure.summary}"
            recorder.finish(Outcome.NOT_FIXED, Reason.UNPROVEN, message)
    return recorder.record


def _verify(workspace: Workspace, patch: Patch, recorder: Recorder) -> Rejection | None:
    red, policy = workspace.reproduce(Task(), recorder), workspace.policy(recorder)
    changes = patch.changes
    # A commit for an issue brings the test that is red without it.
    tests = {p: f for p, f in changes.items() if is_test(p, red.bug)}
    if tests and not inspect_new_test(tests, red.bug, policy):
        with_test = with_failing_test(red, tests)
        if isinstance(with_test, Rejection):
            return with_test
        red = with_test
        patch = replace(patch, changes={p: f for p, f in changes.items() if p not in tests})
    if not red.bug.failures:
        return rejection.never_red()
    with closing(red.warm):
        verifier = Verifier(red, policy, workspace.config, workspace.other_projects(Task()))
        [ruling] = verifier.verify([patch])
        if isinstance(ruling.result, Rejection):
            return ruling.result
        record_patch(recorder, red, SecondLook(red).at(patch, ruling.result))
    return None


def _resolve(git: Git, name: str) -> str:
    commit = git.maybe("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    if not commit:
        raise SelfdebugError(f"{name} is not a commit in this repo; fetch it first")
    return commit


def _changes_between(git: Git, base: str, head: str) -> Changes:
    entries = git.entries("diff-tree", "-r", "-z", "--no-renames", base, head)
    changes: dict[str, File | None] = {}
    for info, path in zip(entries[::2], entries[1::2], strict=True):
        _, mode, _, blob, status = info.split()
        if status == "D":
            changes[path] = None
        elif mode.startswith("100"):
            data = git.run("cat-file", "--filters", f"--path={path}", blob)
            changes[path] = File(data, executable=mode == "100755")
        else:
            raise SelfdebugError(f"{path} is a link or submodule, which no proven patch changes")
    if not changes:
        raise SelfdebugError("the two commits hold the same files; check --base")
    return changes
