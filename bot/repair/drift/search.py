"""Bisects the packages that changed since the last green run, then one package's releases."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace

from packaging.version import Version

from selfdebug.bot.repair.drift.installed import Versions, as_pins, parse_versions, versions_of
from selfdebug.bot.repair.drift.setups import RELEASES_FILE, installing, listing_releases
from selfdebug.bot.repair.history.narrow import OutOfTrials, narrowed
from selfdebug.bot.repair.history.trials import Ration, Seen, seen_in
from selfdebug.bot.repair.rebuilds import Rebuilds
from selfdebug.bot.repair.rig import Rig
from selfdebug.bot.repair.workbench import SandboxBench
from selfdebug.sandbox.contract import SandboxError

MOST_INSTALLS = 14
_RELEASES = re.compile(r"(?m)^Available versions: (.*)")


@dataclass(frozen=True, kw_only=True)
class Drift:
    """The tests were seen to pass with `good`, and to fail with `bad`."""

    name: str
    green: Version
    now: Version
    good: Version
    bad: Version
    is_first: bool = False
    """The index has no release between those two."""


@contextmanager
def rig_after(rig: Rig, commands: Sequence[str]) -> Iterator[Rig]:
    """The rig, in a copy of its environment that further setup commands have changed."""
    old = rig.rebuilds
    with old.followed_by(commands) as environment, environment.open() as sandbox:
        rebuilds = Rebuilds(old.source, old.given, old.options, environment, old.original)
        with closing(rebuilds):
            yield replace(
                rig, environment=environment, sandbox=sandbox, rebuilds=rebuilds, spares=None
            ).from_source()


class DriftSearch:
    def __init__(self, bench: SandboxBench, green: Versions, now: Versions) -> None:
        self._bench, self._green, self._now = bench, green, now
        self._red = bench.case.failures[0]
        self._ration = Ration(bench, MOST_INSTALLS)
        self._seen: dict[tuple[str, ...], Seen] = {}
        self._releases: dict[str, list[Version]] = {}

    def among(self, changed: Sequence[str]) -> list[Drift]:
        """Empty unless the old versions turn the tests green."""
        with suppress(OutOfTrials):
            if self._pass_with_old(changed):
                guilty = narrowed(sorted(changed, key=self._innocence), self._pass_with_old)
                found = [self._unbisected(name) for name in sorted(guilty)]
                return [self._bisected(found[0])] if len(found) == 1 else found
        return []

    def _innocence(self, name: str) -> tuple[bool, bool, str]:
        words = " ".join(f"{t.message} {[frame.path for frame in t.frames]}" for t in self._red)
        is_named = name in words.lower().replace("_", "-")
        return not is_named, self._green[name].major == self._now[name].major, name

    def _pass_with_old(self, names: Sequence[str]) -> bool:
        return self._try({name: self._green[name] for name in names}) is Seen.GREEN

    def _unbisected(self, name: str) -> Drift:
        green, now = self._green[name], self._now[name]
        return Drift(name=name, green=green, now=now, good=green, bad=now)

    def _bisected(self, drift: Drift) -> Drift:
        releases = self._releases.get(drift.name, [])
        if not releases or drift.now < drift.green:
            return drift
        skipped: list[Version] = []
        with suppress(OutOfTrials):
            while open_ := [v for v in releases if drift.good < v < drift.bad and v not in skipped]:
                middle = open_[len(open_) // 2]
                seen = self._try({drift.name: middle})
                if seen is Seen.UNCLEAR:
                    skipped.append(middle)
                elif seen is Seen.GREEN:
                    drift = replace(drift, good=middle)
                else:
                    drift = replace(drift, bad=middle)
        return replace(drift, is_first=not any(drift.good < v < drift.bad for v in releases))

    def _try(self, versions: Versions) -> Seen:
        if (pins := as_pins(versions)) not in self._seen:
            self._ration.take()
            self._bench.say(f"Trying the failing tests with {', '.join(pins)}")
            try:
                self._seen[pins] = self._run_with(versions)
            except SandboxError as error:
                self._bench.say(f"Passing over those versions: {error}")
                self._seen[pins] = Seen.UNCLEAR
        return self._seen[pins]

    def _run_with(self, versions: Versions) -> Seen:
        survey, [name, *others] = self._bench.survey, versions
        lists = not others and name not in self._releases
        commands = installing(versions, with_dependencies=True) + (listing_releases(name),) * lists
        with rig_after(self._bench.rig, commands) as rig:
            got = versions_of(rig.environment)
            if all(got.get(each) != version for each, version in versions.items()):
                return Seen.UNCLEAR
            if lists:
                self._releases[name] = _listed_releases(rig, name)
            patience = survey.hang_seconds(rig.environment.limits.test_seconds)
            run = rig.run({}, survey.selection(self._red), test_seconds=patience)
        return seen_in(run, self._red)


def _listed_releases(rig: Rig, name: str) -> list[Version]:
    found = _RELEASES.search(rig.sandbox.run(["sh", "-c", f"cat {RELEASES_FILE}"]).output)
    listed = (
        (parse_versions([f"{name}=={v.strip()}"]) for v in found[1].split(",")) if found else ()
    )
    return sorted({version for one in listed for version in one.values()})
