"""Rates a programmer on a repo's own fix commits, with tests that it never sees."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from pathlib import Path

from selfdebug.bot.config import load_config
from selfdebug.bot.diagnosis.history.last_green import past_of
from selfdebug.bot.diagnosis.outline import Sources
from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.diagnosis.roles import looks_like_test
from selfdebug.bot.diagnosis.test_code import tests_of
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.git import Git
from selfdebug.bot.recorder import Observer, Recorder
from selfdebug.bot.records.run import Outcome, RunRecord
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.loop import repair
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.bot.research.bench.one_test import with_one_test
from selfdebug.bot.research.bench.repos import Rating, for_rating, rating_of
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.settings import Settings
from selfdebug.bot.snapshot import find_root, take_snapshot
from selfdebug.bot.text import decode
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes, File, SandboxError
from selfdebug.sandbox.files import temporary_folder
from selfdebug.sandbox.languages.registry import is_lock, is_manifest, language_for_path
from selfdebug.sandbox.results import SuiteRun

MAX_COMMITS = 1000
MAX_FILES = 20
MAX_LINES = 300
CHECKS_PER_CASE = 5
"""How many commits may go to the sandbox, for each case that is asked for."""
_TRIES = 6
_NO_FIX = re.compile(r"(?i)(?!.*\b(?:fix|bug))\W*(?:feat|add|implement|introduce|refactor)")
_UNKNOWN_NAME = ("ImportError", "AttributeError", "NameError", "TypeError")
_OWN_GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_AUTHOR = (("user.name", "selfdebug"), ("user.email", "selfdebug@example.invalid"))


@dataclass(frozen=True, kw_only=True)
class PassedOver:
    commit: str
    subject: str
    why: str
    details: str = ""


@dataclass(frozen=True, kw_only=True)
class Graded:
    commit: str
    subject: str
    visible: tuple[str, ...]
    held_out: tuple[str, ...]
    green: bool
    """A patch passes the visible tests, even if it needs review."""
    right: bool
    needs_review: bool
    failing: tuple[str, ...]
    """Tests that pass with the real fix, and not with the patch."""
    repair: Rating


@dataclass(frozen=True, kw_only=True)
class Totals:
    cases: int
    green: int
    right: int
    needs_review: int
    wrong_but_fixed: int
    errors: int
    tokens: int
    review_tokens: int
    seconds: float


@dataclass(frozen=True, kw_only=True)
class _Case:
    shown: Changes
    tests: Changes
    """All that the commit does to test files."""
    visible: frozenset[str]
    held_out: frozenset[str]
    expected: frozenset[str]


class _Unfit(Exception):
    """Why a commit makes no case."""


class History:
    """Only reads the repo. Its config of today serves for every commit."""

    def __init__(self, repo: Path, settings: Settings) -> None:
        self._root, self._settings = find_root(repo), settings
        self._git = Git(self._root, {"GIT_NO_LAZY_FETCH": "1"})
        self._config = for_rating(load_config(self._root), settings)
        if self._config.setup != ():  # With nothing to install, the active one is all there is.
            self._settings = replace(settings, environ=deactivated(settings.environ))
        self.checked = 0
        """How many commits went to the sandbox."""

    def commits(self, since: datetime | None) -> list[str]:
        """Newest first."""
        if not self._git.maybe("rev-parse", "--verify", "HEAD"):
            raise SelfdebugError(f"{self._root} has no commit; give a repo with a history")
        newer = [f"--since={since.isoformat()}"] if since else []
        options = ["--no-merges", "--min-parents=1", f"--max-count={MAX_COMMITS}", *newer]
        return self._git.text("rev-list", *options, "HEAD", "--").split()

    def rate(self, commit: str, observer: Observer) -> Graded | PassedOver:
        subject = self._git.text("log", "-1", "--no-show-signature", "--format=%s", commit, "--")
        subject = single_line(subject, 200)
        try:
            task = Task(tests=self._test_files(commit, subject))
            self.checked += 1
            parent = self._git.text("rev-parse", f"{commit}^")
            with self._workspace(self._root, observer, parent) as workspace:
                before = workspace.reproduce(task, Recorder.unsaved(self._root.name))
                case = _make_case(before, commit)
                record, patch = self._repair(before, case, observer)
                failing = _failing(before, case, patch) if patch else frozenset()
        except _Unfit as unfit:
            return PassedOver(commit=commit, subject=subject, why=str(unfit))
        except (SandboxError, SelfdebugError) as error:
            why, details = "its tests cannot run", single_line(str(error), 500)
            return PassedOver(commit=commit, subject=subject, why=why, details=details)
        return Graded(
            commit=commit,
            subject=subject,
            visible=tuple(sorted(case.visible)),
            held_out=tuple(sorted(case.held_out)),
            green=bool(patch),
            right=bool(patch) and not failing,
            needs_review=record.needs_review,
            failing=tuple(sorted(failing)),
            repair=rating_of(commit[:10], record),
        )

    def _test_files(self, commit: str, subject: str) -> tuple[str, ...]:
        """Those that the commit changes. Raises if its diff alone shows it to be unfit."""
        options = ("-r", "-z", "--numstat", "--no-renames", "--no-commit-id")
        entries = [
            entry.split("\t", 2) for entry in self._git.entries("diff-tree", *options, commit)
        ]
        sizes = {path: sum(int(n) for n in counts if n != "-") for *counts, path in entries}
        tests = tuple(filter(looks_like_test, sizes))
        others = sizes.keys() - tests
        source = list(filter(language_for_path, others))
        if not source:
            raise _Unfit("changes no source file")
        if not tests:
            raise _Unfit("changes no test file")
        if _NO_FIX.match(subject):
            raise _Unfit("its subject names a feature or a refactoring")
        if any(is_lock(p) or is_manifest(p, lambda _: False) for p in others):
            raise _Unfit("changes a dependency file")
        if len(sizes) > MAX_FILES or sum(sizes[path] for path in source) > MAX_LINES:
            raise _Unfit(f"changes over {MAX_FILES} files or {MAX_LINES} lines of source")
        return tests

    def _workspace(self, root: Path, observer: Observer, commit: str = "") -> Workspace:
        # Not as the user's checkout, whose environment may hold today's fixed code.
        return Workspace(
            root,
            self._config,
            self._settings,
            observer,
            name=f"{self._root.name} (history)",
            cache_scope=f"{self._root} (history)",
            own_checkout=False,
            commit=commit,
        )

    def _repair(
        self, before: Reproduction, case: _Case, observer: Observer
    ) -> tuple[RunRecord, Changes]:
        """In a new repo of one commit, which shares no object with the real one."""
        with temporary_folder() as scratch:
            root = scratch / "repo"
            shutil.copytree(before.snapshot.folder, root, symlinks=True)
            git = Git(root, _OWN_GIT, _AUTHOR)
            git.run("init", "--template=")
            git.run("add", "--all", "--force")
            # Git, unlike a plain write, follows no link out of the folder.
            git.run("apply", "--index", stdin=before.snapshot.patches.patch(case.shown).encode())
            git.run("commit", "--message", "Start")
            if version := before.snapshot.version:  # Some builds read it.
                git.run("tag", "--", version)
            with self._workspace(root, observer) as workspace:
                record = repair(workspace, Task(tests=tuple(sorted(case.visible))))
            if not (patch := record.tested_patch):
                return record, {}
            git.run("apply", "--index", stdin=patch.encode())
            with take_snapshot(root) as patched:
                paths = git.entries("diff-index", "--cached", "--name-only", "-z", "HEAD", "--")
                return record, {path: patched.tree.file(path) for path in paths}


def deactivated(environ: Mapping[str, str]) -> dict[str, str]:
    """Without the active virtual environment, which may hold or point to today's fixed code."""
    rest = dict(environ)
    if venv := rest.pop("VIRTUAL_ENV", ""):
        folders = rest.get("PATH", "").split(os.pathsep)
        rest["PATH"] = os.pathsep.join(each for each in folders if Path(each) != Path(venv, "bin"))
    return rest


def _make_case(before: Reproduction, commit: str) -> _Case:
    """Checks each step in the sandbox. `before` is the commit's parent."""
    past = past_of(before.snapshot, commit)
    changes = past.undo if past else {}
    tests = {path: file for path, file in changes.items() if looks_like_test(path)}
    fix = {path: file for path, file in changes.items() if path not in tests}
    runner, old = before.runner, before.baseline.suite
    fixed, unfixed = runner.run(changes), runner.run(tests)
    # A doctest that came with the fix is not in another patch.
    expected = frozenset(test for test in _passed(fixed) if fixed.results[test].path not in fix)
    turned = expected & unfixed.failed
    if not turned:
        raise _Unfit("no test fails without the fix and passes with it")
    why = "no single failing test can be split off"
    for shown in islice(_splits(before, tests, unfixed, turned), _TRIES):
        red = runner.run(shown)
        visible = red.failed - old.failed
        if len({test.partition("[")[0] for test in visible}) != 1:
            continue
        if any(red.results[test].collection for test in visible):
            continue
        fair = expected - _needing_new_names(unfixed, before.bug.tree, fix, shown)
        held_out = ((turned - red.failed) | (expected - red.results.keys())) & fair
        if not held_out:
            why = "has no second test to hold out"
        elif visible | _passed(red) <= runner.run({**fix, **shown}).passed:
            return _Case(
                shown=shown, tests=tests, visible=visible, held_out=held_out, expected=fair
            )
        else:
            why = "the fix fails a test that would stay visible"
    raise _Unfit(why)


def _needing_new_names(
    unfixed: SuiteRun, old: SourceTree, fix: Changes, shown: Changes
) -> frozenset[str]:
    """Tests of a name that the fix made up, such as a helper's. No other patch could know it."""
    known = _names([*map(old.file, fix), *shown.values()])
    new = _names(fix.values()) - known
    return frozenset(
        test.id
        for test in unfixed.failures
        if test.kind in _UNKNOWN_NAME and not new.isdisjoint(re.findall(r"'(\w+)'", test.message))
    )


def _names(files: Iterable[File | None]) -> set[str]:
    return {name for file in files if file for name in re.findall(r"\w+", decode(file.data))}


def _splits(
    before: Reproduction, tests: Changes, unfixed: SuiteRun, turned: frozenset[str]
) -> Iterator[Changes]:
    tree = before.bug.tree.changed(tests)
    bug = replace(before.bug, tree=tree, test_files=before.bug.test_files | tests.keys())
    sources, seen = Sources(tree), set()
    for failure in (each for each in unfixed.failures if each.id in turned):
        found = next(iter(tests_of(bug, (failure,), sources)), None)
        if found and found[0] in tests and found not in seen:
            seen.add(found)
            yield from with_one_test(before.bug.tree, tests, *found, failure.id)


def _passed(run: SuiteRun) -> frozenset[str]:
    return frozenset(test for test in run.passed if not run.results[test].check)


def _failing(before: Reproduction, case: _Case, patch: Changes) -> frozenset[str]:
    """A test must fail twice, so that a flaky one does not make a fix wrong."""
    changes = {**patch, **case.tests}
    with before.runner.fresh() as runner:
        failing = case.expected - runner.run(changes).passed
        return failing and failing - runner.run(changes).passed


def total(cases: Sequence[Graded]) -> Totals:
    return Totals(
        cases=len(cases),
        green=sum(case.green for case in cases),
        right=sum(case.right for case in cases),
        needs_review=sum(case.needs_review for case in cases),
        wrong_but_fixed=sum(c.repair.outcome is Outcome.FIXED and not c.right for c in cases),
        errors=sum(case.repair.outcome is Outcome.ERROR for case in cases),
        tokens=sum(case.repair.tokens for case in cases),
        review_tokens=sum(case.repair.review_tokens for case in cases),
        seconds=sum(case.repair.seconds for case in cases),
    )
