"""The last time that a local checkout was green: as the user says, or from the stored runs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.evidence.reports import read_report
from selfdebug.bot.gitcmd import Git
from selfdebug.bot.records.run import Outcome
from selfdebug.bot.records.store import RunStore, read_record
from selfdebug.bot.records.task import Green

MOST_RECORDS = 50


def named_green(root: Path, names: Sequence[str]) -> Green | None:
    """Each name is a commit, or the log of a green run."""
    green = Green()
    for name in names:
        if os.path.isfile(name):  # noqa: PTH113 - Path raises on a name that is too long.
            report = read_report(Path(name))
            if not (report.versions or report.tested):
                raise SelfdebugError(
                    f"{name} names no installed version and no commit; give the whole job's log"
                )
            green = Green(commit=green.commit or report.tested, versions=report.versions)
        elif commit := Git(root).maybe(
            "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"
        ):
            green = replace(green, commit=commit)
        else:
            raise SelfdebugError(f"{name} is neither a file nor a commit; correct --last-green")
    return green if names else None


def last_green(store: RunStore, repo: str) -> Green | None:
    for path in islice(store.paths(), MOST_RECORDS):
        try:
            record = read_record(path)
        except SelfdebugError:
            continue
        if record.repo == repo and record.outcome is Outcome.ALREADY_GREEN and record.setting:
            commit = "" if record.uncommitted else record.commit
            return Green(commit=commit, versions=record.setting.versions)
    return None
