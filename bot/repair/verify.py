"""Proves a commit or the working tree, with no programmer: anyone can ask for the proof."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.config import Config
from selfdebug.bot.diagnosis.baseline import nothing_to_repair
from selfdebug.bot.diagnosis.reproduction import Reproduction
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
from selfdebug.bot.records.run import Outcome, Reason, RunRecord, Verdict
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.issue_test import with_failing_test
from selfdebug.bot.repair.loop import record_patch
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.bot.settings import Settings
from selfdebug.bot.snapshot import staged_working_tree
from selfdebug.sandbox.contract import File


def verify_commit(
    root: Path,
    head: str,
    base: str,
    config: Config,
    settings: Settings,
    observer: Observer,
    job: CIJob | None = None,
    flaky: tuple[str, ...] = (),
) -> RunRecord:
    """With no `head`, the working tree. `flaky` are tests that it is to make steady."""
    if head:
        git, head = Git(root), resolve(root, head)
        base = resolve(root, base or f"{head}^")
        title = git.text("log", "-1", "--format=%s", head)
        patch = replace(_patch_between(git, base, head, config), title=title)
        if not patch.changes:
            raise SelfdebugError("the two commits hold the same files; check --base")
    else:
        base = resolve(root, base or "HEAD")
        patch = uncommitted_patch(root, base, config)
    with Workspace(root, config, settings, observer, job=job, commit=base) as workspace:
        return verify_patch(workspace, patch, flaky)


def uncommitted_patch(root: Path, base: str, config: Config) -> Patch:
    """Staged or not, and with the new files that git does not ignore."""
    with staged_working_tree(root) as git:
        return _patch_between(git, base, git.text("write-tree"), config)


def verify_patch(workspace: Workspace, patch: Patch, flaky: tuple[str, ...] = ()) -> RunRecord:
    task = Task(tests=flaky, flaky=bool(flaky))
    with workspace.recording(task, workspace.config) as recorder:
        if failure := _verify(workspace, task, patch, recorder):
            message = f"The proof does not hold: {failure.summary}"
            recorder.finish(Outcome.NOT_FIXED, Reason.UNPROVEN, message, details=failure.feedback)
    return recorder.record


def _verify(workspace: Workspace, task: Task, patch: Patch, recorder: Recorder) -> Rejection | None:
    if not patch.changes:
        return rejection.unusable("no file has changed\nFor a commit, run `selfdebug verify HEAD`.")
    red = workspace.reproduce(task, recorder)
    if red.bug.failures:
        failure = _prove(workspace, red, patch, recorder)
    else:
        failure = rejection.never_red(nothing_to_repair(task, red.baseline)[2])
    if not failure or failure.verdict not in (Verdict.STILL_FAILING, Verdict.NOT_REPRODUCED):
        return failure
    # A fix for an issue brings the test that is red without it.
    tests = {p: f for p, f in patch.changes.items() if is_test(p, red.bug)}
    if not tests or inspect_new_test(tests, red.bug, workspace.policy(recorder)):
        return failure
    with_test = with_failing_test(red, tests)
    if isinstance(with_test, Rejection):
        return failure if red.bug.failures else with_test
    rest = {p: f for p, f in patch.changes.items() if p not in tests}
    return _prove(workspace, with_test, replace(patch, changes=rest), recorder)


def _prove(
    workspace: Workspace, red: Reproduction, patch: Patch, recorder: Recorder
) -> Rejection | None:
    with closing(red.warm):
        others = workspace.other_projects(red.bug.task)
        verifier = Verifier(red, workspace.policy(recorder), workspace.config, others)
        [ruling] = verifier.verify([patch])
        if isinstance(ruling.result, Rejection):
            return ruling.result
        record_patch(recorder, red, SecondLook(red).at(patch, ruling.result))
    return None


def resolve(root: Path, name: str) -> str:
    commit = Git(root).maybe("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    if not commit:
        remedy = "commit the code that fails" if name == "HEAD" else "fetch it first"
        if name in (".", "..") or name.startswith(("./", "../", "/")):
            remedy = "to judge a folder, run `selfdebug verify` in it"
        raise SelfdebugError(f"{name} is not a commit in this repo; {remedy}")
    return commit


def _patch_between(git: Git, base: str, head: str, config: Config) -> Patch:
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
    return Patch(
        changes=changes, explanation="", author=Author.COMMIT, test_outdated=config.edit_tests
    )
