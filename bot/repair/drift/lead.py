"""Finds the release that broke the tests."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from selfdebug.bot.inert import counted
from selfdebug.bot.programmer.contract import Patch
from selfdebug.bot.records.run import Finding, Remedy
from selfdebug.bot.repair.drift.installed import (
    Versions,
    as_pins,
    distributions_of,
    parse_versions,
    versions_of,
)
from selfdebug.bot.repair.drift.manifests.declared import Entry
from selfdebug.bot.repair.drift.manifests.kinds import is_for_python, is_lock
from selfdebug.bot.repair.drift.notes import release_notes
from selfdebug.bot.repair.drift.pin import entries_in, with_pin
from selfdebug.bot.repair.drift.search import Drift, DriftSearch, rig_after
from selfdebug.bot.repair.drift.setups import installing
from selfdebug.bot.repair.lead import Lead
from selfdebug.bot.repair.rig import Rig
from selfdebug.bot.repair.workbench import SandboxBench
from selfdebug.sandbox.contract import Changes, File, SandboxError
from selfdebug.sandbox.toolchain.project import BUILD_FILES

_MOST_NAMED = 5
_ADVICE = (
    "Adapt the code to the installed release, and keep it working with the older one where that "
    "is simple. Do not pin the package: if you find no fix, a pin is tried without you."
)


def installed_versions(rig: Rig) -> tuple[str, ...]:
    """Each as `name==version`."""
    return as_pins(versions_of(rig.environment))


@contextmanager
def like_red_run(rig: Rig, versions: Iterable[str]) -> Iterator[Rig | None]:
    """The rig with a red run's versions, which a cached or borrowed environment may lag behind.

    None if it has them already, or they cannot be installed.
    """
    theirs, ours = parse_versions(versions), versions_of(rig.environment)
    wanted = {name: theirs[name] for name in _differing(theirs, ours)}
    say = rig.rebuilds.options.say
    with ExitStack() as held:
        other = None
        if wanted and rig.rebuilds.is_possible:
            say(f"Installing the red run's versions of {counted(len(wanted), 'package')}")
            try:
                commands = installing(wanted, with_dependencies=True)
                other = held.enter_context(rig_after(rig, commands))
            except SandboxError as error:
                say(f"Going on without them: {error}")
        yield other


def drift_lead(bench: SandboxBench) -> Lead | None:
    """None unless the red tests pass with the last green run's versions."""
    task, rig = bench.case.task, bench.rig
    if not task.green or not bench.case.failures:
        return None
    green, now = parse_versions(task.green.versions), versions_of(rig.environment)
    if not (changed := _differing(green, now)):
        return None
    news = f"{counted(len(changed), 'package')} changed since the last green run"
    if not rig.rebuilds.is_possible:
        bench.say(f"{news}, but with `setup: []` no other version can be tried")
        return None
    bench.say(news)
    if not (drifts := DriftSearch(bench, green, now).among(changed)):
        bench.say("Their old versions were not seen to turn the tests green")
        return None
    summary = _summary(drifts)
    finding = Finding(summary=summary, details=_details(drifts, rig))
    return Lead(finding=finding, fallback=_pin(drifts, summary, bench))


def labelled_if_pin(patch: Patch, bench: SandboxBench) -> Patch:
    """A programmer's patch that only holds a dependency back is offered as a pin."""
    if not patch.changes or not all(map(is_for_python, patch.changes)):
        return patch
    now, before = versions_of(bench.rig.environment), bench.case.tree
    after = before.changed(patch.changes)
    held = {
        entry.name: f"{entry.name}{entry.wanted}"
        for path in patch.changes
        for entry in entries_in(path, after.text(path) or "")
        if entry not in entries_in(path, before.text(path) or "")
        and entry.name in now
        and _holds_back(entry, now[entry.name])
    }
    if not held:
        return patch
    note = f"This is a pin, not a fix: it holds {_listed(sorted(held))} back."
    return replace(
        patch,
        remedy=Remedy.PIN,
        title=f"Pin {_listed(sorted(held.values()))}",
        explanation=f"{note}\n\n{patch.explanation}",
    )


def _differing(theirs: Versions, ours: Versions) -> list[str]:
    """Only packages that are installed anyway: a log does not get to add any."""
    # A log's pip is the runner's own, and ours comes with the interpreter.
    return [name for name in ours if name != "pip" and theirs.get(name, ours[name]) != ours[name]]


def _holds_back(entry: Entry, installed: Version) -> bool:
    """It shuts out the installed release, and not by asking for a newer one."""
    try:
        unmet = [c for c in SpecifierSet(entry.wanted) if not c.contains(installed, True)]
        return any(
            clause.operator in ("<", "<=", "!=")
            or Version(clause.version.removesuffix(".*")) < installed
            for clause in unmet
        )
    except (InvalidSpecifier, ValueError):
        return False


def _listed(words: Sequence[str]) -> str:
    more = len(words) - _MOST_NAMED
    return ", ".join(words[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _summary(drifts: Sequence[Drift]) -> str:
    if len(drifts) > 1:
        moves = _listed([f"{each.name} {each.green} to {each.now}" for each in drifts])
        return f"The tests pass again with these changes since the last green run undone: {moves}."
    [drift] = drifts
    if drift.is_first:
        verdict = f"The release {drift.name} {drift.bad} broke the tests, which pass with"
    else:
        verdict = f"The tests fail with {drift.name} {drift.bad}, and pass with"
    return (
        f"{verdict} {drift.good}; the last green run had {drift.green}, and now it is {drift.now}."
    )


def _details(drifts: Sequence[Drift], rig: Rig) -> str:
    installed = distributions_of(rig.environment)
    notes = [
        f"What {drift.name}'s metadata says about {drift.bad}:\n{text}"
        for drift in drifts[:2]
        if (text := release_notes(installed[drift.name], drift.bad))
    ]
    return "\n\n".join([_ADVICE, *notes])


def _pin(drifts: Sequence[Drift], summary: str, bench: SandboxBench) -> Patch | None:
    tree, manifests = bench.case.tree, _manifests(bench)
    bounds = {drift.name: _bound(drift) for drift in drifts}
    if len(drifts) > _MOST_NAMED or not all(_is_allowed(d, manifests, bench) for d in drifts):
        return None
    changes: dict[str, File | None] = {}
    for name, bound in bounds.items():
        if not (edited := with_pin(tree.changed(changes), manifests, name, bound)):
            bench.say(f"No pin of {name} can be offered: no list of requirements would take it")
            return None
        changes |= edited
    pins = _listed([name + bound for name, bound in bounds.items()])
    return Patch(
        changes=changes,
        remedy=Remedy.PIN,
        title=f"Pin {pins}",
        explanation=(
            f"This is a pin, not a fix: it requires {pins}. The code still has to be adapted "
            f"before the pin can go. {summary}"
        ),
        caveats=tuple(_stale_locks(changes, bench)),
    )


def _bound(drift: Drift) -> str:
    if drift.now < drift.green:
        return f">={drift.good.public}"
    return f"<{drift.bad.public}" if drift.is_first else f"<={drift.good.public}"


def _manifests(bench: SandboxBench) -> list[str]:
    """The project's lists that the install reads; first those that its commands name."""
    recipe = bench.rig.environment.recipe
    commands = " ".join(bench.rig.rebuilds.given.setup or ())

    def order(path: str) -> tuple[bool, bool, int, str]:
        own = posixpath.relpath(path, recipe.directory or ".")
        return own not in commands, own not in BUILD_FILES, len(path), path

    return sorted(filter(is_for_python, bench.rig.rebuilds.dependency_files), key=order)


def _is_allowed(drift: Drift, manifests: Sequence[str], bench: SandboxBench) -> bool:
    """Where the repo itself asks for the new release, a pin would only contradict it."""
    listed = (e for path in manifests for e in entries_in(path, bench.case.tree.text(path) or ""))
    try:
        wanted = [SpecifierSet(entry.wanted) for entry in listed if entry.name == drift.name]
    except InvalidSpecifier:
        return False
    return all(each.contains(drift.good, prereleases=True) for each in wanted)


def _stale_locks(changes: Changes, bench: SandboxBench) -> Iterator[str]:
    folders = {posixpath.dirname(path) for path in changes}
    for path in bench.rig.rebuilds.dependency_files:
        if is_lock(path) and posixpath.dirname(path) in folders:
            yield f"{path} does not know of the pin yet; write it again with its own tool."
