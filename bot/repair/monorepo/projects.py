"""Finds the projects that a task is about, and surveys only those."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.monorepo.layout import is_within
from selfdebug.bot.repair.monorepo.neighbours import Neighbours
from selfdebug.bot.repair.rig import Rig
from selfdebug.bot.repair.site import Site
from selfdebug.bot.repair.survey import Survey
from selfdebug.bot.repair.triage import targets


@dataclass(frozen=True)
class Projects:
    sites: Sequence[Site]
    searched: Sequence[Site]
    """Where failures are looked for: all, unless a path or a command names one."""

    def site_for(self, task: Task) -> Site:
        """The first in which the task finds something red."""
        concerned = self._concerned(task)
        if len(concerned) == 1 or task.issue:
            return concerned[0]
        red = (site for site in concerned if targets(task, self._survey(site, task)))
        return next(red, concerned[0])

    def survey(self, task: Task) -> Survey:
        first, *others = (self._survey(site, task) for site in self._concerned(task))
        for other in others:
            first = _joined(first, other)
        return first

    def neighbours_of(self, rig: Rig) -> Neighbours:
        home = next(s for s in self.sites if s.is_surveyed and s.rig.environment is rig.environment)
        return Neighbours([site for site in self.sites if site is not home], home.config.directory)

    def _survey(self, site: Site, task: Task) -> Survey:
        if len(self.sites) > 1 and not site.is_surveyed:
            site.say(f"Project {site.config.directory or '.'}")
        return site.survey(task)

    def _concerned(self, task: Task) -> Sequence[Site]:
        if len(self.searched) == 1:
            return self.searched
        if task.issue:
            text = f"{task.issue.title}\n{task.issue.text}\n{task.guidance}"
            return sorted(self.searched, key=lambda site: -_mentions(text, site))
        tests = (*task.tests, *(failure.test for failure in task.reported))
        holders = [site for site in self.searched if _holds_any(site, tests)]
        # A name without a path, as in Rust or Go, may be any project's.
        return holders if holders and all(_has_path(test) for test in tests) else self.searched


def _has_path(test: str) -> bool:
    return bool(posixpath.splitext(test.partition("::")[0])[1])


def _holds_any(site: Site, tests: Iterable[str]) -> bool:
    """A log names a test from the job's own folder, which may be the project's or the root."""
    folder, paths = site.config.directory, site.tree.paths
    files = {test.partition("::")[0].replace("\\", "/") for test in tests}
    return any(
        (file in paths and is_within(file, folder)) or posixpath.join(folder, file) in paths
        for file in files
    )


def _mentions(text: str, site: Site) -> int:
    folder = site.config.directory
    inside = (path for path in site.tree.paths if is_within(path, folder))
    stems = {posixpath.splitext(posixpath.basename(path))[0] for path in inside}
    words = set(re.findall(r"[\w-]+", text))
    return 10 * (posixpath.basename(folder) in words) + len(words & stems)


def _joined(first: Survey, other: Survey) -> Survey:
    results = {**first.baseline.results, **other.baseline.results}
    return replace(
        first,
        baseline=replace(first.baseline, results=results),
        test_files=first.test_files | other.test_files,
        groups=first.groups + other.groups,
        needs={**first.needs, **other.needs},
        flaky=first.flaky + other.flaky,
        order_dependent=first.order_dependent | other.order_dependent,
    )
