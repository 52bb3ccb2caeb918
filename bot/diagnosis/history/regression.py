"""Finds the commit or the release that broke the tests."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from selfdebug.bot.diagnosis.bug import GreenCode
from selfdebug.bot.diagnosis.history.commit_bisect import (
    TODAY,
    Bisection,
    Culprit,
    Timeline,
    lines_of,
    only_undoes,
    span_today,
)
from selfdebug.bot.diagnosis.history.dependency_bisect import blame_release, labelled_if_pin
from selfdebug.bot.diagnosis.history.last_green import MOST_FILES
from selfdebug.bot.diagnosis.history.trials import OutOfTrials, Regression, TrialBudget
from selfdebug.bot.diagnosis.history.update import with_old_versions
from selfdebug.bot.diagnosis.loosening import Loosens, loosens
from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.diagnosis.suspects import rank_suspects
from selfdebug.bot.git import GitError
from selfdebug.bot.patch import Author, Hunk, Patch
from selfdebug.bot.records.run import Finding, Remedy
from selfdebug.bot.sanitize import counted
from selfdebug.bot.text import decode
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes, SandboxError
from selfdebug.sandbox.languages.rules import FileEdit
from selfdebug.sandbox.results import Lines, is_green

# The commit, and the hunks of it, that broke the tests.

MOST_HUNKS_SHOWN = 8
MOST_LINES_SHOWN = 40
MOST_COMMITS_COMPARED = 20
_CONTEXT = 2
_LOOSENS = "The revert makes a check let more through; the test may be what is out of date."


def find_culprit(red: Reproduction) -> Culprit | None:
    """None unless test runs showed one. The progress log says why."""
    task, timeline = red.bug.task, Timeline(red.snapshot, red.bug)
    base = task.change.base if task.change else task.green.commit if task.green else ""
    if not base or not red.bug.failures or not red.snapshot.commit:
        return None
    try:
        if not timeline.has(base):
            why = "the clone lacks the last green commit; fetch more of the history"
        elif (state := timeline.state(base := timeline.resolved(base))) is None:
            why = f"over {MOST_FILES} files have changed since the last green commit"
        elif not state:
            return None
        else:
            red.meter.say(f"Looking for the change since {base[:7]} that broke the tests")
            bisection = Bisection(red, timeline)
            if culprit := bisection.since(base):
                return culprit
            why = bisection.passed_over
    except (GitError, SandboxError) as error:
        why = str(error)
    red.meter.say(f"No commit is blamed: {why}")
    return None


def blame_commit(red: Reproduction) -> Regression | None:
    if not (culprit := find_culprit(red)):
        return None
    name = _name_of(culprit.commit, Timeline(red.snapshot, red.bug))
    places = ", ".join(list(dict.fromkeys(h.path for h in culprit.hunks))[:MOST_HUNKS_SHOWN])
    hunks = f"{counted(len(culprit.hunks), 'hunk')} of it in {places}"
    summary = f"The tests broke with {name}, and passed there with {hunks} undone."
    fallback = Patch(
        changes=culprit.revert,
        remedy=Remedy.REVERT,
        title=_revert_title(culprit.commit, name),
        explanation=f"{_revert_note(name)} {summary}",
        doubts=(_LOOSENS,) if _loosens_a_check(culprit.revert, red.bug.tree) else (),
    )
    return Regression(
        finding=Finding(summary=summary, details="\n".join(_details(culprit))),
        blamed=_blamed(culprit, red),
        # What a pull request does on purpose is not ours to undo.
        fallback=fallback if culprit.revert and not red.bug.task.change else None,
    )


def _labelled_if_revert(patch: Patch, red: Reproduction) -> Patch:
    """A programmer's patch that only undoes part of a change since the last green commit."""
    task, timeline = red.bug.task, Timeline(red.snapshot, red.bug)
    if patch.remedy is not Remedy.FIX or task.change or task.issue or not task.green:
        return patch
    if not timeline.has(task.green.commit):
        return patch
    commits = timeline.touching(task.green.commit, sorted(patch.changes), MOST_COMMITS_COMPARED)
    for commit in [TODAY] * red.snapshot.uncommitted + commits:
        try:
            parents = timeline.parents(commit)
            undoing = timeline.undoing(parents[0], commit) if parents else None
        except GitError:
            continue
        if undoing and only_undoes(patch.changes, undoing, red.bug.tree):
            name = _name_of(commit, timeline)
            return replace(
                patch,
                remedy=Remedy.REVERT,
                title=_revert_title(commit, name),
                explanation=f"{_revert_note(name)}\n\n{patch.explanation}",
            )
    return patch


def _loosens_a_check(changes: Changes, tree: SourceTree) -> bool:
    after = tree.changed(changes)
    edits = (FileEdit(path, tree.text(path) or "", after.text(path) or "") for path in changes)
    return any(loosens(edit) >= Loosens.LIKELY for edit in edits)


def _name_of(commit: str | None, timeline: Timeline) -> str:
    if commit is None:
        return "a change since the last green commit"
    if commit == TODAY:
        return "the uncommitted work"
    return f'commit {commit[:7]} ("{timeline.subject(commit)}")'


def _revert_title(commit: str | None, name: str) -> str:
    return f"Revert the breaking part of {name.removeprefix('commit ') if commit else name}"


def _revert_note(name: str) -> str:
    return (
        f"This is a revert, not a fix: it undoes part of {name}, "
        "so what that part was meant to do is lost."
    )


def _details(culprit: Culprit) -> Iterator[str]:
    yield "Fix this change, and keep what it was meant to do:"
    for hunk in sorted(culprit.hunks[:MOST_HUNKS_SHOWN], key=lambda h: (h.path, h.start)):
        yield from _as_made(hunk, lines_of(culprit.tree, hunk.path))


def _as_made(hunk: Hunk, lines: list[str]) -> Iterator[str]:
    """The hunk as its author made it, which is the reverse of ours."""

    def marked(mark: str, raw: list[str]) -> list[str]:
        text = decode("".join(raw[:MOST_LINES_SHOWN]).encode("latin-1"))
        return [f"{mark}{line[:200]}" for line in text.splitlines()]

    if hunk.whole:
        yield f"{hunk.path} was {'removed' if hunk.lines else 'added, or its mode changed'}"
        return
    yield f"@@ {hunk.path} @@ {hunk.symbol}".rstrip()
    yield from marked(" ", lines[max(0, hunk.start - _CONTEXT) : hunk.start])
    yield from marked("-", [line.decode("latin-1") for line in hunk.lines])
    yield from marked("+", lines[hunk.start : hunk.end])
    yield from marked(" ", lines[hunk.end : hunk.end + _CONTEXT])


def _blamed(culprit: Culprit, red: Reproduction) -> Lines:
    blamed: dict[str, set[int]] = defaultdict(set)
    for hunk in culprit.hunks:
        if hunk.path in red.bug.tree.paths:
            start, end, _ = span_today(hunk, culprit.tree, red.bug.tree)
            # A deletion leaves no line of its own, so it counts for the two round it.
            lines = range(start + 1, end + 1) if end > start else (max(start, 1), start + 1)
            blamed[hunk.path].update(lines)
    return {path: frozenset(lines) for path, lines in blamed.items()}


# The newest commit on whose code the failing tests pass.

MOST_COMMITS = 10


def _find_green_code(red: Reproduction) -> GreenCode | None:
    bug, timeline = red.bug, Timeline(red.snapshot, red.bug)
    # What a pull request does on purpose is not ours to undo.
    if bug.task.change or not red.snapshot.commit:
        return None
    groups = [group for group in bug.failures if not any(test.check for test in group)]
    tests = [test.id for group in groups for test in group]
    budget = TrialBudget(red, MOST_COMMITS + 2)
    with suppress(OutOfTrials, GitError, SandboxError):
        for commit in dict.fromkeys(_commits(red, timeline)) if tests else ():
            state = timeline.state(commit) or {}
            code = {p: f for p, f in state.items() if not red.runner.rebuilds.affects({p: f})}
            if not any(path.endswith(".py") for path in code):
                continue
            budget.take()
            run = red.trial(code, tests).run
            green = (group for group in groups if all(is_green(run, test) for test in group))
            if passed := frozenset(test.id for group in green for test in group):
                red.meter.say(f"The failing tests pass on the code of {commit[:7]}")
                return GreenCode(commit=commit, files=code, passed=passed)
    return None


def _commits(red: Reproduction, timeline: Timeline) -> Iterator[str]:
    """Newest first: those just before each change to a suspect file, then the last green run's."""
    bug = red.bug
    yield red.snapshot.commit
    paths = {suspect.path for suspect in bug.suspects}
    paths.update(*(bug.coverage.get(test.id, ()) for test in bug.failures[0]))
    for commit in timeline.latest(sorted(paths - bug.test_files), MOST_COMMITS):
        yield from timeline.parents(commit)[:1]
    if bug.task.green and timeline.has(bug.task.green.commit):
        yield timeline.resolved(bug.task.green.commit)


def find_regression(red: Reproduction, *, for_search: bool) -> tuple[Reproduction, Patch | None]:
    """The reproduction with what was found, and the pin or revert to fall back on."""
    if red.bug.task.flaky:  # One run of an old commit says nothing of a flaky test.
        return red, None
    if red.bug.task.change and red.bug.task.change.is_update:
        return with_old_versions(red), None
    if for_search:
        red = replace(red, bug=replace(red.bug, green=_find_green_code(red)))
    if red.bug.task.issue or not (found := blame_commit(red) or blame_release(red)):
        return red, None
    red.meter.say(found.finding.summary)
    bug = replace(red.bug, findings=(*red.bug.findings, found.finding), blamed=found.blamed)
    if found.blamed:
        bug = replace(bug, suspects=rank_suspects(bug))
    return replace(red, bug=bug), found.fallback and replace(found.fallback, author=Author.HISTORY)


def label_pin_or_revert(patch: Patch, red: Reproduction) -> Patch:
    """A programmer's patch, called a pin or a revert if that is all it is."""
    return _labelled_if_revert(labelled_if_pin(patch, red), red)
