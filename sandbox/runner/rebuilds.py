"""Further environments for one tree: after a patch to its dependencies, or with other versions."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from selfdebug.sandbox import files
from selfdebug.sandbox.checks import with_checks
from selfdebug.sandbox.contract import (
    Changes,
    File,
    Recipe,
    SandboxError,
    SandboxOptions,
    SetupStepError,
    Source,
    Toolchain,
)
from selfdebug.sandbox.job.environment import Environment, JobSandbox
from selfdebug.sandbox.languages.contract import Guess
from selfdebug.sandbox.languages.registry import (
    guess_for_job,
    guess_recipe,
    is_lock,
    is_manifest,
    language_of,
)
from selfdebug.sandbox.prepare import prepare
from selfdebug.sandbox.runner.versions import installing, versions_of

MOST_REBUILDS = 12

_Key = frozenset[tuple[str, File | None]]


class RebuildFailed(SandboxError):
    """The patch is the cause and not the repo, so this is feedback for the next round."""


@dataclass
class _Built:
    held: ExitStack = field(default_factory=ExitStack)
    environments: dict[_Key, Environment | RebuildFailed] = field(default_factory=dict)


@dataclass
class Rebuilds:
    source: Source
    given: Recipe
    """As it was before the guesses were filled in."""
    options: SandboxOptions
    environment: Environment
    """The one that the tests run in."""
    first: Environment | None = None
    """The one that `given` led to, if that is another."""
    _built: _Built = field(default_factory=_Built)
    _held: ExitStack = field(default_factory=ExitStack, init=False)
    _sandboxes: dict[_Key, JobSandbox] = field(default_factory=dict, init=False)

    @property
    def is_possible(self) -> bool:
        """With `setup: []` nothing is ever installed."""
        return self.given.setup != ()

    @property
    def original(self) -> Environment:
        return self.first or self.environment

    @property
    def dependency_files(self) -> tuple[str, ...]:
        return self._guess.dependency_files

    def affects(self, changes: Changes) -> bool:
        return bool(self._inputs(changes))

    def leaves_out(self, changes: Changes) -> list[str]:
        """Files of a patch that an install reads, and from which none is made."""
        if not self.is_possible:
            return sorted(filter(self._is_input, changes))
        commands = " ".join(self.given.setup or ()).split()
        named = {posixpath.normpath(posixpath.join(self.given.directory, w)) for w in commands}
        return sorted(path for path in named.intersection(changes) if not self._is_input(path))

    def sandbox_for(self, changes: Changes) -> JobSandbox | None:
        """None if the changes leave the environment as it is. Raises RebuildFailed."""
        if not (inputs := self._inputs(changes)):
            return None
        key = frozenset(inputs.items())
        if key not in self._sandboxes:
            self._sandboxes[key] = self._held.enter_context(self._rebuilt(key).open())
        return self._sandboxes[key]

    def followed_by(self, commands: Sequence[str]) -> AbstractContextManager[Environment]:
        """The environment once more, with the same versions, and then these setup commands."""
        same = installing(versions_of(self.environment))
        setup = (*self._setup_for(self._guess), *same, *commands)
        quiet = replace(self.options, say=lambda message: None, on_warning=None)
        return self._prepare(self.source, setup, quiet)

    @contextmanager
    def fresh(self) -> Iterator[Self]:
        """The same environments, in sandboxes where no candidate has run."""
        other = replace(self)
        with closing(other._held):
            yield other

    def close(self) -> None:
        with self._built.held:
            self._held.close()

    def _inputs(self, changes: Changes) -> Changes:
        """Only these reach an install, so that no other code of a patch runs with network."""
        if not self.is_possible:
            return {}
        return {path: file for path, file in changes.items() if self._is_input(path)}

    def _is_input(self, path: str) -> bool:
        project = Path("" if self.given.steps else self.given.directory)
        is_own = Path(path).is_relative_to(project)
        if is_manifest(path, lambda name: (self.source.folder / name).exists()) or is_lock(path):
            is_above = project.is_relative_to(Path(path).parent)
            return is_own or is_above or path in self._guess.dependency_files
        # A job's steps compile again by themselves.
        compiled = language_of(self.environment.recipe).compiled_by_install
        return is_own and not self.given.steps and path.endswith(compiled)

    def _rebuilt(self, key: _Key) -> Environment:
        known = self._built.environments
        if key not in known:
            if len(known) >= MOST_REBUILDS:
                raise RebuildFailed(
                    f"one run rebuilds its environment {MOST_REBUILDS} times at most"
                )
            self.options.say(f"Rebuilding the environment from {', '.join(sorted(dict(key)))}")
            try:
                known[key] = self._built.held.enter_context(self._build(dict(key)))
            except SandboxError as error:
                # Advice to change `setup` is for the user, and would mislead a programmer.
                cause = error.cause if isinstance(error, SetupStepError) else str(error).rstrip(".")
                known[key] = RebuildFailed(f"the install fails: {cause}", error.output)
        if isinstance(result := known[key], RebuildFailed):
            raise result
        result.runs_once.update(self.environment.runs_once)  # It may have learnt more since.
        return result

    @contextmanager
    def _build(self, inputs: Changes) -> Iterator[Environment]:
        with files.temporary_folder() as folder:
            _copy_with(self.source.folder, inputs, folder)
            # Only the patch may move a version, or a newer release could pass for its work.
            same = () if self.given.steps else installing(versions_of(self.environment))
            setup = (*same, *self._setup_for(self._guess_in(folder)))
            patched = replace(self.source, folder=folder)
            with self._prepare(patched, setup, self.original.for_patches) as built:
                built.runs_once |= self.environment.runs_once
                _require_same_steps(self.environment, built)
                yield built

    @cached_property
    def _guess(self) -> Guess:
        return self._guess_in(self.source.folder)

    def _guess_in(self, folder: Path) -> Guess:
        if self.given.steps:
            return guess_for_job(folder, self.given)
        return guess_recipe(folder, with_checks(folder, self.given))

    def _setup_for(self, guess: Guess) -> tuple[str, ...]:
        """As lean as the one that worked, and no leaner: that would hide a failing install."""
        if self.given.steps:
            return ()
        before, now = ([g.recipe.setup or (), *g.fallback_setups] for g in (self._guess, guess))
        used = self.original.recipe.setup or before[0]
        return now[min(before.index(used) if used in before else 0, len(now) - 1)]

    def _prepare(
        self, source: Source, setup: tuple[str, ...], options: SandboxOptions
    ) -> AbstractContextManager[Environment]:
        recipe = self.given if self.given.steps else self.environment.recipe
        recipe = replace(recipe, setup=setup)
        if self.environment.toolchain is Toolchain.HOST:
            minor = ".".join(self.environment.python_version.split(".")[:2])
            recipe = recipe if recipe.steps else replace(recipe, python=recipe.python or minor)
            options = replace(options, toolchain=Toolchain.HOST)
        return prepare(replace(source, is_trial=True), recipe, options)


def _require_same_steps(before: Environment, after: Environment) -> None:
    """A step that no later run repeats would otherwise break unseen."""
    for number, ((step, was), (_, now)) in enumerate(zip(before.steps, after.steps, strict=False)):
        is_last_try = now.skip or number in after.runs_once
        if now.failure and is_last_try and not (was.failure or step.may_fail):
            name, cause = " ".join(step.name.split())[:100], now.failure.rpartition("\n")[2][:200]
            raise SandboxError(f"the step `{name}` no longer passes ({cause})", now.failure)


def _copy_with(source: Path, changes: Changes, target: Path) -> None:
    files.copy_tree(source, target)
    for name, file in changes.items():
        path = target / name
        if not path.parent.resolve().is_relative_to(target):
            raise SandboxError(f"{name} lies behind a link")
        try:
            path.unlink(missing_ok=True)
            if file:
                files.make_folder(path.parent)
                files.write_file(path, file.data, executable=file.executable)
        except OSError as error:
            raise SandboxError(f"cannot write {name}: {error.strerror}") from error
