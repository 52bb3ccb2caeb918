"""For a pull request that updates dependencies: what moved, and the source from before it did."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.records.run import Finding
from selfdebug.sandbox.contract import Sandbox, SandboxError
from selfdebug.sandbox.runner.versions import installing, parse_versions, versions_of

OLD_SOURCE = "$TMPDIR/before-update"
"""Where the programmer's shell has it."""
MOST_PACKAGES = 8
_SECONDS = 120
_PLAIN = re.compile(r"[\w@./+!~-]{1,300}", re.ASCII)
_ADVICE = "Adapt the code to the new versions. A patch that undoes or limits the update is refused."


@dataclass(frozen=True)
class _Moved:
    name: str
    old: str
    new: str
    new_folder: str

    @property
    def old_folder(self) -> str:
        return re.sub(r"[^\w.+-]", "_", f"{self.name}-{self.old}")


def with_old_versions(red: Reproduction) -> Reproduction:
    """With a finding on the update and, where they can be installed, the old versions' source."""
    moved: list[_Moved] = []
    archive = b""
    try:
        moved, archive = _compare(red)
    except (SandboxError, ValueError, TypeError) as error:
        red.meter.say(f"The versions from before the update are not at hand: {error}")
    moves = ", ".join(f"{each.name} from {each.old} to {each.new}" for each in moved)
    places = (
        f"{each.name}: the old source is in {OLD_SOURCE}/{each.old_folder}, the new in "
        f"{each.new_folder}"
        for each in moved
    )
    finding = Finding(
        summary=f"This pull request updates {moves or 'dependencies'}.",
        details="\n".join([_ADVICE, *places]),
    )
    bug = replace(red.bug, findings=(*red.bug.findings, finding), old_source=archive)
    return replace(red, bug=bug)


def unpack_old_source(archive: bytes, sandbox: Sandbox) -> None:
    if archive:
        unpack = f'python -I -m tarfile -e "$SELFDEBUG_REQUEST" "{OLD_SOURCE}"'
        sandbox.run(["sh", "-c", unpack], request=archive, seconds=_SECONDS)


def _compare(red: Reproduction) -> tuple[list[_Moved], bytes]:
    change = red.bug.task.change
    named = f"{change.title} {change.description}".lower() if change else ""
    with red.runner.environment.open() as sandbox:
        now = _installed(sandbox)
    latest = {name: (version, folder) for (name, version), folder in now.items()}
    for attempt in (_from_old_files, _from_green_run):
        with attempt(red) as sandbox:
            gone = [each for each in _installed(sandbox) if each not in now] if sandbox else []
            moved = [_Moved(name, old, *latest[name]) for name, old in gone if name in latest]
            if sandbox and moved:
                moved.sort(key=lambda each: (each.name.lower() not in named, each.name))
                del moved[MOST_PACKAGES:]
                pack = {f"{each.name} {each.old}": each.old_folder for each in moved}
                return moved, base64.b64decode(_ask(sandbox, pack))
    return [], b""


@contextmanager
def _from_old_files(red: Reproduction) -> Iterator[Sandbox | None]:
    """The environment that the manifests and lock files gave before the update."""
    with red.runner.rebuilds.fresh() as rebuilds:
        yield rebuilds.sandbox_for(red.bug.before_change)


@contextmanager
def _from_green_run(red: Reproduction) -> Iterator[Sandbox | None]:
    """Where the old files allow the new version too, only a log tells which one they had."""
    green, rebuilds = red.bug.task.green, red.runner.rebuilds
    had, now = parse_versions(green.versions if green else ()), versions_of(red.runner.environment)
    old = {
        name: had[name] for name in now if name != "pip" and had.get(name, now[name]) != now[name]
    }
    with ExitStack() as held:
        if old and rebuilds.is_possible:
            environment = held.enter_context(rebuilds.followed_by(installing(old)))
            yield held.enter_context(environment.open())
        else:
            yield None


def _installed(sandbox: Sandbox) -> dict[tuple[str, str], str]:
    """Each name and version, with its folder. Packages have a say in these, so odd ones go."""
    listed = (each for each in _ask(sandbox, {}) if all(_PLAIN.fullmatch(str(w)) for w in each))
    return {(str(name), str(version)): str(folder) for name, version, folder in listed}


def _ask(sandbox: Sandbox, pack: Mapping[str, str]) -> Any:
    sandbox.reset({})
    done = sandbox.run(
        ["python", "-I", f"{sandbox.tools}/selfdebug_packages.py"],
        request=json.dumps({"root": sandbox.root, "pack": pack}).encode(),
        seconds=_SECONDS,
    )
    if done.exit_code:
        raise SandboxError("the installed packages cannot be read", done.output)
    return json.loads(done.report)
