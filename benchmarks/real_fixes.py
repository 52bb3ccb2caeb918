"""How often the rules refuse, and the signals doubt, fixes that maintainers really made.

    python -m benchmarks.real_fixes REPO... [--commits 40]

It takes each repo's latest commits that say "fix" and change both code and tests. The tests that a
commit adds or changes stand for the failing ones. Nothing is run.
"""

import argparse
import subprocess
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.roles import find_test_files, looks_like_test
from selfdebug.bot.proof.guards.additions import added_tests
from selfdebug.bot.proof.guards.edit import Policy, edits_of
from selfdebug.bot.proof.guards.inspect import inspect_patch
from selfdebug.bot.proof.guards.signals import signals
from selfdebug.bot.records.task import Task
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes, File
from selfdebug.sandbox.languages.registry import language_for_path, outline_of
from selfdebug.sandbox.results import Frame, Status, TestResult

MOST_FILES = 12


def git(repo: Path, *arguments: str) -> bytes:
    return subprocess.run(["git", "-C", repo, *arguments], capture_output=True, check=False).stdout


@cache
def blob(repo: Path, name: str) -> File:
    return File(git(repo, "cat-file", "blob", name))


def tree_at(repo: Path, commit: str) -> SourceTree:
    rows = (row.split(None, 3) for row in git(repo, "ls-tree", "-rz", commit).decode().split("\0"))
    names = {row[3]: row[2] for row in rows if row and row[0].startswith("100")}
    return SourceTree(names, lambda path: blob(repo, names[path]))


def fixes(repo: Path) -> Iterator[tuple[str, SourceTree, Changes]]:
    log = git(repo, "log", "--no-merges", "--format=%h %s").decode(errors="replace")
    for commit, _, subject in (line.partition(" ") for line in log.splitlines()):
        if "fix" not in subject.lower():
            continue
        listing = git(repo, "diff-tree", "-r", "-z", "--name-only", "--no-commit-id", commit)
        paths = listing.decode().split("\0")[:-1]
        kinds = {looks_like_test(path) for path in paths if language_for_path(path)}
        if len(kinds) == 2 and len(paths) <= MOST_FILES:
            after = tree_at(repo, commit)
            yield commit, tree_at(repo, f"{commit}^"), {path: after.file(path) for path in paths}


def bug_in(tree: SourceTree, failures: tuple[TestResult, ...] = ()) -> Bug:
    files = find_test_files(tree, failures)
    return Bug(task=Task(), tree=tree, test_files=files, test_command="", failures=(failures,))


def changed_tests(tests: Changes, before: SourceTree) -> Iterator[TestResult]:
    for edit in edits_of(tests, before):
        for unit in outline_of(edit.path, edit.new) if language_for_path(edit.path) else ():
            if not edit.added.keys().isdisjoint(unit.lines):
                frames = (Frame(edit.path, unit.first_line, unit.name, True),)
                name = f"{edit.path}::{unit.name}"
                yield TestResult(id=name, status=Status.FAILED, path=edit.path, frames=frames)


def measure(repo: Path, commits: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    for commit, before, changes in islice(fixes(repo), commits):
        tests = {path: file for path, file in changes.items() if looks_like_test(path)}
        patch = {path: file for path, file in changes.items() if path not in tests}
        bug = bug_in(before.changed(tests), tuple(changed_tests(tests, before)))
        said = [refusal.message for refusal in inspect_patch(patch, bug, Policy())]
        verdict = "refused" if said else "doubted"
        said = said or [doubt.text for doubt in signals(patch, bug)]
        counts.update(["commits", verdict] if said else ["commits"])
        for each in said:
            print(f"  {commit} {verdict}: {each}")
        if not any(hunk.removed for edit in edits_of(tests, before) for hunk in edit.hunks):
            counts["only add lines to tests"] += 1
            counts["of those, taken as added tests"] += set(
                added_tests(tests, bug_in(before))
            ) == set(tests)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repos", nargs="+", type=Path)
    parser.add_argument("--commits", type=int, default=40)
    arguments = parser.parse_args()
    total: Counter[str] = Counter()
    for repo in arguments.repos:
        total += (counts := measure(repo, arguments.commits))
        print(repo, dict(counts))
    print("all", dict(total))


if __name__ == "__main__":
    main()
