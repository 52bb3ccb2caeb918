"""A job's steps, with their expressions filled in. Their scripts are never interpreted."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from selfdebug.bot.ci.workflows.actions import Effect, effect_of, python_version
from selfdebug.bot.ci.workflows.document import (
    Table,
    all_steps,
    items,
    local_path,
    mapping,
    spend,
    text,
)
from selfdebug.bot.ci.workflows.expressions import (
    MAX_TEXT,
    PLACEHOLDER,
    Partial,
    Scope,
    fill,
    holds,
    unknown_in,
)
from selfdebug.bot.ci.workflows.job import Gap, JobRecipe, Known, Origin, installs, looks_like_tests
from selfdebug.bot.ci.workflows.publishing import step_publishes
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.yamlfile import Value, read_yaml
from selfdebug.sandbox.contract import RUNNER_TEMP, WORKSPACE, Progress, Step

PUBLISHES = "it publishes or deploys"
_UPLOADS = re.compile(r"(?i)upload|codecov|coveralls|comment|report")
MAX_STEPS = 200
MAX_VARIABLES = 200
MAX_ACTION_DEPTH = 3
_SHELLS = {
    "bash": "bash --noprofile --norc -eo pipefail {0}",
    "sh": "sh -e {0}",
    "python": "python {0}",
}
_SECRET = re.compile(r"\$\{\{ (secrets\.[^ }]*|github\.token)")
_STARTS_CONTAINERS = re.compile(r"\bdocker(?:[ -]compose\b.{0,300}? up| run)\b")
_POLLS = ("for|while|until", "sleep", "curl|wget|nc|pg_isready|mysqladmin|redis-cli|docker")
_HAS_VARIABLE = re.compile(r"\$\{\{ github\.(sha|ref|ref_name|repository|run_id|run_number) \}\}")


@dataclass
class _Frame:
    """The job itself, or one use of a composite action."""

    scope_at: Callable[[Progress | None], dict[str, Any] | None]
    """With no progress, as far as it is known beforehand. None if the action is not run."""
    defaults: Table = field(default_factory=dict)
    prefix: str = ""
    outputs: dict[str, Callable[[Progress | None], dict[str, Any]]] = field(default_factory=dict)

    def scope(self, progress: Progress | None) -> dict[str, Any] | None:
        if (scope := self.scope_at(progress)) is None:
            return None
        passed = {"outcome": "success", "conclusion": "success"}
        steps = {key: {"outputs": at(progress), **passed} for key, at in self.outputs.items()}
        return {**scope, "steps": Partial(steps)}


class Walk:
    def __init__(self, document: Table, job: Table, scope: Scope, origin: Origin, known: Known):
        self._job, self._origin, self._known = job, origin, known
        self._steps: list[Step] = []
        self._gaps: list[Gap] = []
        self._toolchains: dict[str, str] = {}
        self._python = self._root = self._missing = self._skip = self._other_repo = ""
        self._count = 0
        self._lacks_server = False
        env: dict[str, str] = {}
        for holder in (document, mapping(job.get("container")), job):
            env |= _variables(holder.get("env"), {**scope, "env": env})

        def scope_at(progress: Progress | None) -> dict[str, Any]:
            return {**scope, "env": {**env, **progress.env} if progress else Partial(env)}

        self._frame = _Frame(scope_at)
        for holder in (document, job):
            self._frame.defaults |= mapping(mapping(holder.get("defaults")).get("run"))

    def into(self, recipe: JobRecipe) -> JobRecipe:
        self._walk(self._frame, self._job.get("steps"))
        in_env = (step.env["UV_PYTHON"] for step in self._steps if "UV_PYTHON" in step.env)
        python, caveat = python_version(self._python or next(in_env, recipe.python))
        gaps = (*recipe.gaps, *self._gaps, *([Gap(caveat, self._origin)] if caveat else ()))
        return replace(
            recipe,
            steps=tuple(self._steps),
            python=python,
            toolchains=self._toolchains,
            gaps=tuple(dict.fromkeys(gaps)),
            # With two repos side by side, it is the other that is tested.
            skip=recipe.skip or self._skip or self._other_repo * bool(self._root),
        )

    def _walk(self, frame: _Frame, steps: Value) -> None:
        """Steps that CI runs side by side run one after another, unless nothing waits for one."""
        flat = list(all_steps(steps))
        for place, raw in enumerate(flat):
            self._count += 1
            spend(30 + len(frame.outputs))
            if self._count > MAX_STEPS:
                self._gaps.append(
                    Gap(f"only a job's first {MAX_STEPS} steps are run", self._origin)
                )
                return
            if text(raw.get("background")).lower() == "true" and "run" in raw:
                later = flat[place + 1 :]
                if not any("wait-all" in s or raw.get("id") in items(s.get("wait")) for s in later):
                    raw = {**raw, "run": f"(\n{text(raw['run'])}\n) &"}
            if ("run" in raw or "uses" in raw) and (scope := _scope_of(frame, raw, None)):
                self._add(frame, raw, scope)

    def _add(self, frame: _Frame, raw: Table, scope: Scope) -> None:
        uses, name = text(raw.get("uses")), text(raw.get("id"))
        key = f"{frame.prefix}{name}"
        if (folder := local_path(uses)) is not None and self._composite(frame, raw, folder):
            return
        if uses.lower().startswith("actions/checkout@"):
            raw = self._checkout(raw, scope)
            uses = text(raw.get("uses"))
        effect = self._effect(raw, scope)
        if effect.python:
            self._python = effect.python
            self._toolchains["Python"] = f"{self._toolchains.get('Python', '')} {effect.python}"
        self._toolchains |= effect.toolchains
        if uses:  # A sandbox starts cold.
            known = {"cache-hit": "false", "python-version": effect.python, "python-path": "python"}
            frame.outputs[name] = lambda _: Partial(known)
        else:
            frame.outputs[name] = lambda now: dict(now.outputs.get(key, {})) if now else Partial()
        at = partial(self._step, frame, raw, key, self._root, self._missing)
        step = at(None)
        if step is None or not (step.script.strip() or step.skip):
            return
        origin = replace(self._origin, step=single_line(step.name, 60))
        action = uses.partition("@")[0] if effect.skip else ""
        if step_publishes(text(raw.get("name")), action, step.script):
            step = replace(step, skip=PUBLISHES)
            # With a condition, it may be a job of tests that only sometimes goes on to publish.
            self._skip = self._skip if "if" in raw else step.skip
        step = self._without_vain_wait(step)
        if "download-artifact" in uses and step.skip:
            self._missing = "it may need what another job built"
            if "pattern" in mapping(raw.get("with")):
                self._skip = self._skip or "it gathers what other jobs built"
        place = text(raw.get("working-directory") or frame.defaults.get("working-directory"))
        if (what := unknown_in(fill(place, scope))).startswith("matrix."):
            self._skip = self._skip or f"its folder depends on {what}"
        if step.needs_root:
            self._gaps.append(Gap("system packages are installed only in an image", origin))
        self._gaps += [Gap(step.skip, origin)] if step.skip else []
        self._steps.append(replace(step, origin=str(origin), at_run_time=None if step.skip else at))

    def _without_vain_wait(self, step: Step) -> Step:
        """A sandbox has no Docker, and a wait for a missing server takes minutes in every run."""
        if re.search(r"(?m)(?<!&)& *$", step.script):
            self._lacks_server = bool(step.skip)
        elif self._lacks_server and not step.skip and _only_waits(step):
            step = replace(step, skip="it waits for a server that cannot start here")
        self._lacks_server |= bool(_STARTS_CONTAINERS.search(step.script))
        return step

    def _effect(self, raw: Table, scope: Scope) -> Effect:
        if not (uses := text(raw.get("uses"))):
            return Effect(script=fill(text(raw.get("run")), scope))
        return effect_of(uses, _variables(raw.get("with"), scope), self._known.read)

    def _step(
        self, frame: _Frame, raw: Table, key: str, root: str, lacks: str, progress: Progress | None
    ) -> Step | None:
        if not (scope := _scope_of(frame, raw, progress)):
            return None
        uses, effect = text(raw.get("uses")), self._effect(raw, scope)

        def setting(name: str) -> str:
            return (
                "" if uses else fill(text(raw.get(name) or frame.defaults.get(name)), scope).strip()
            )

        script = _HAS_VARIABLE.sub(lambda name: f"${{GITHUB_{name[1].upper()}}}", effect.script)
        title = fill(text(raw.get("name")), scope)
        shell = setting("shell") or ("sh" if "container" in self._job and not uses else "")
        logged = self._known.script
        step = Step(
            name=title or uses.partition("@")[0] or script.strip().partition("\n")[0],
            script=_known(script, root) if progress else script,
            shell=_SHELLS.get(shell, shell) or Step.shell,
            directory=_in_repo(_known(setting("working-directory"), ""), "" if uses else root),
            env={
                name: _known(value, root)
                for name, value in scope["env"].items()
                if name and "=" not in name and name not in ("PATH", "HOME")
            },
            key=key,
            may_fail=holds(text(raw.get("continue-on-error")) or "false", scope) is True,
            # The log masks a secret, where the script here has a placeholder.
            was_red=bool(logged)
            and logged.split() in (PLACEHOLDER.sub("***", effect.script).split(), [uses]),
        )
        own = _variables(raw.get("env"), scope).values()
        named = (scope["env"].get(name, "") for name in set(re.findall(r"\$\{?(\w+)", script)))
        secret = _SECRET.search(" ".join([script, *own, *named]))
        # Tests and installs are often given a token that they can do without.
        is_needed = step.was_red or looks_like_tests(step) or installs(step)
        unknown = unknown_in(" ".join([script, *own]))
        skip = effect.skip
        if secret and (_SECRET.search(script) or not is_needed):
            skip = skip or f"it needs {secret[1]}"
        elif not step.was_red and (gate := _gating_secret(text(raw.get("if")), scope)):
            skip = skip or f"it needs {gate}"
        elif (place := unknown_in(setting("working-directory"))).startswith(("matrix.", "needs.")):
            skip = f"its folder depends on {place}"
        elif "{0}" not in step.shell:
            skip = f"its shell is {single_line(step.shell, 40)}"
        elif len(script) > MAX_TEXT or "\0" in script:
            skip = f"its script is over {MAX_TEXT:,} characters, or is no text"
        return replace(step, skip=skip, lacks=f"it needs {unknown}" if unknown else lacks)

    def _checkout(self, raw: Table, scope: Scope) -> Table:
        """The repo is there already. Where CI puts it in a folder, a link stands in for that."""
        inputs = _variables(raw.get("with"), scope)
        other = inputs.get("repository", "")
        given = _known(inputs.get("path", "."), "")
        path = posixpath.normpath(given.removeprefix(f"{WORKSPACE}/"))
        if other and not unknown_in(other).startswith("github."):
            self._missing = self._other_repo = f"it needs the repo {single_line(other, 100)}"
            self._skip = self._skip or self._missing * (path == ".")
            return raw
        if not re.fullmatch(r"\w[\w./-]*", path):
            return {"run": ""}
        self._root = path
        script = f"[ -e ../{path} ] || ln -s repo ../{path}"
        if "/" in path:
            link = f"{RUNNER_TEMP}/{path}"
            script = f'mkdir -p {posixpath.dirname(link)} && ln -sfn "$PWD" {link}'
        return {"name": "actions/checkout", "run": script, "working-directory": path}

    def _composite(self, outer: _Frame, raw: Table, folder: str) -> bool:
        """Walks the steps of one of the repo's own actions, if it is made of steps."""
        folder = _in_repo(folder, self._root)
        paths = (posixpath.join(".", folder, name) for name in ("action.yml", "action.yaml"))
        source = next(filter(None, map(self._known.read, paths)), "")
        if outer.prefix.count("/") == MAX_ACTION_DEPTH or len(source) > MAX_TEXT:
            return False
        spend(50 + len(source))
        action = mapping(read_yaml(source.encode(), folder))
        if not (steps := mapping(action.get("runs")).get("steps")):
            return False
        defaults = {k: mapping(v).get("default") for k, v in mapping(action.get("inputs")).items()}
        values = {k: mapping(v).get("value") for k, v in mapping(action.get("outputs")).items()}
        before = replace(outer, outputs=dict(outer.outputs))

        def scope_at(progress: Progress | None) -> dict[str, Any] | None:
            if not (scope := _scope_of(before, raw, progress)):
                return None
            github = Partial(scope["github"], action_path=f"{WORKSPACE}/{folder}")
            inputs = _variables(defaults | mapping(raw.get("with")), scope)
            return {**scope, "github": github, "inputs": inputs}

        frame = _Frame(scope_at, prefix=f"{outer.prefix}{self._count}/")
        self._walk(frame, steps)
        if name := text(raw.get("id")):
            outer.outputs[name] = lambda now: _variables(values, frame.scope(now) or {})
        return True


def _scope_of(frame: _Frame, raw: Table, progress: Progress | None) -> dict[str, Any] | None:
    """With the step's own variables; None if it does not run. An unknown condition holds."""
    if (scope := frame.scope(progress)) is None:
        return None
    env = scope["env"]
    spend(len(env))
    scope["env"] = type(env)(env | _variables(raw.get("env"), scope))
    return None if holds(text(raw.get("if")), scope) is False else scope


def _gating_secret(condition: str, scope: Scope) -> str:
    """The one without which a step does not run, as in a fork."""
    env = scope["env"]
    read = {
        name: _SECRET.search(env.get(name, "")) for name in re.findall(r"env\.(\w+)", condition)
    }
    hidden = {name: found[1] for name, found in read.items() if found}
    emptied = {**scope, "env": type(env)(env | dict.fromkeys(hidden, ""))}
    return min(hidden.values()) if hidden and holds(condition, emptied) is False else ""


def _only_waits(step: Step) -> bool:
    return not (step.was_red or looks_like_tests(step)) and all(
        re.search(rf"\b(?:{words})\b", step.script) for words in _POLLS
    )


def _variables(declared: Value, scope: Scope) -> dict[str, str]:
    pairs = list(mapping(declared).items())[:MAX_VARIABLES]
    return {name: fill(text(value), scope) for name, value in pairs}


def _known(filled: str, root: str) -> str:
    """What has no value here is empty, as a secret is for a fork."""
    filled = PLACEHOLDER.sub("", filled).replace("\0", "")
    if "/" in root:  # As in a GOPATH, whose top is not the repo.
        filled = re.sub(rf"{re.escape(WORKSPACE)}(?!/{re.escape(root)})", RUNNER_TEMP, filled)
    return filled.replace(f"{WORKSPACE}/{root}", WORKSPACE) if root else filled


def _in_repo(folder: str, root: str) -> str:
    """From the repo's root, which is `root` in CI's workspace."""
    if folder.startswith("/") and not folder.startswith(WORKSPACE):
        return folder
    path = posixpath.relpath(f"/w/{folder.removeprefix(WORKSPACE)}", f"/w/{root}")
    return "" if path == "." else path


def passes_on(step: Step) -> bool:
    """It is left out, and would only have sent the job's results elsewhere."""
    return step.skip == PUBLISHES or bool(_UPLOADS.search(step.skip))
