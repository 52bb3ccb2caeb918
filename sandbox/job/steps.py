"""Goes through a job's steps as a runner does, with their variables, folders and shells."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from selfdebug.sandbox.contract import (
    LINGER,
    RUNNER_TEMP,
    WORKSPACE,
    CommandRunner,
    Completed,
    Progress,
    Recipe,
    Step,
)
from selfdebug.sandbox.isolation.session import merge_env
from selfdebug.sandbox.job.machine import Places

OWN = OWN_TEST, OWN_CHECK = "the key `test`", "the key `checks`"
"""The origins of the steps that end a job, whether or not a workflow gives others."""
MAX_TOLD_BYTES = 1 << 18
_ENTER = 'cd "$1" && shift && exec "$@"'
_TOLD = f"""
cd "$RUNNER_TEMP" || exit
for name in ENV PATH OUTPUT; do
    head -c {MAX_TOLD_BYTES} $name | tr -d '\\0'; printf '\\0'; : >$name
done >>"$SELFDEBUG_REPORT"
"""
# A step finds the folders that it made in the first run.
_AGAIN = 'mkdir() { command mkdir -p "$@"; }; '


@dataclass(frozen=True, kw_only=True)
class TestProcess:
    """A test runner, as a step started it. Untrusted."""

    argv: tuple[str, ...]
    directory: str
    env: Mapping[str, str]
    sites: tuple[str, ...] = ()
    python: str = ""

    @property
    def at_hand(self) -> dict[str, str]:
        """Its variables, with `python` meaning its own interpreter."""
        if not self.python:
            return dict(self.env)
        programs = posixpath.dirname(self.argv[0])
        path = f"{programs}:{self.env.get('PATH', '')}"
        return {**self.env, "PATH": path, "VIRTUAL_ENV": posixpath.dirname(programs)}


@dataclass(frozen=True, kw_only=True)
class Told:
    """What one step wrote to $GITHUB_ENV, $GITHUB_PATH and $GITHUB_OUTPUT. Untrusted."""

    env: Mapping[str, str] = field(default_factory=dict)
    path: Sequence[str] = ()
    outputs: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Place:
    """Runs commands in one folder, with these variables."""

    inner: CommandRunner
    root: str
    directory: str
    env: Mapping[str, str]

    @property
    def tools(self) -> str:
        return self.inner.tools

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        request: bytes = b"",
        seconds: float | None = None,
    ) -> Completed:
        env = merge_env(self.env, env or {})
        return self.inner.run(self.entering(argv), env=env, request=request, seconds=seconds)

    def entering(self, argv: Sequence[str]) -> list[str]:
        return ["/bin/sh", "-c", _ENTER, "sh", self.directory, *argv]


@dataclass
class Pass:
    """One pass through a job."""

    sandbox: CommandRunner
    places: Places
    recipe: Recipe
    variables: Mapping[str, str]
    """The machine's."""
    forced: Mapping[str, str]
    """Those that no step may change: the proxy's, or those that keep installers offline."""
    progress: Progress = field(default_factory=Progress)
    process: TestProcess | None = None
    """The first that was seen."""

    def filled(self, step: Step) -> Step | None:
        return step.at_run_time(self.progress) if step.at_run_time else step

    def place(self, step: Step) -> Place:
        """What a step starts in the background stays until the sandbox is reset."""
        env = {**self.variables, **self.progress.env}
        env |= {name: self._here(value) for name, value in step.env.items()}
        env["PATH"] = ":".join([*self.progress.path, env["PATH"]])
        if step.origin in OWN and self.process:
            env = self.process.at_hand
        env = merge_env(env, self.recipe.env) | dict(self.forced)
        env |= {LINGER: "1"} if self.recipe.steps else {}
        root = self.places.root
        return Place(self.sandbox, root, posixpath.join(root, self._here(step.directory)), env)

    def at_end(self) -> Place:
        """Where the tests ran; in a job without any, where a further step would."""
        place = self.place(Step(name="", directory=self.recipe.directory, origin=OWN_TEST))
        return replace(place, env={k: v for k, v in place.env.items() if k != LINGER})

    def command(self, step: Step, *, again: bool = False) -> str:
        """A shell command that runs the step's script in the step's own shell."""
        script, file = self._here(step.script), shlex.quote(f"{self.places.temp}/step")
        if again and re.match(r"(?:\S*/)?(?:ba)?sh ", step.shell):
            script = _AGAIN + script
        shell = step.shell.replace("{0}", file)
        return f"rm -f {file}; printf '%s\\n' {shlex.quote(script)} >{file}; exec {shell}"

    def listen(self) -> Told:
        """What the last step wrote for those after it."""
        env = {"PATH": self.variables["PATH"], "RUNNER_TEMP": self.places.temp, LINGER: "1"}
        report = self.sandbox.run(["/bin/sh", "-c", _TOLD], env=env).report
        variables, path, outputs = [*report.decode(errors="replace").split("\0"), "", "", ""][:3]
        folders = [line for line in path.splitlines() if line]
        return Told(env=_assignments(variables), path=folders, outputs=_assignments(outputs))

    def note(self, step: Step, told: Told, processes: Sequence[TestProcess]) -> None:
        self.process = self.process or next(iter(processes), None)
        self.progress = Progress(
            env={**self.progress.env, **told.env},
            path=(*reversed(told.path), *self.progress.path),
            outputs={**self.progress.outputs, step.key: told.outputs},
        )

    def _here(self, text: str) -> str:
        return text.replace(WORKSPACE, self.places.root).replace(RUNNER_TEMP, self.places.temp)


def _assignments(text: str) -> dict[str, str]:
    """Lines of NAME=VALUE, and blocks from NAME<<END to END."""
    found: dict[str, str] = {}
    lines = iter(text.replace("\r\n", "\n").split("\n"))
    for line in lines:
        name, equals, value = line.partition("=")
        if "<<" in name:
            name, _, end = line.partition("<<")
            value = "\n".join(iter(lambda end=end: next(lines, end), end))  # type: ignore[misc]
        elif not equals:
            continue
        if name:
            found[name] = value
    return found
