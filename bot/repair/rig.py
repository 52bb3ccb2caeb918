"""Runs the repo's tests and checks on a tree plus changes, each time from a clean copy."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from selfdebug.bot.repair.rebuilds import Rebuilds
from selfdebug.bot.repair.spares import Spares
from selfdebug.sandbox.bytecode import Bytecode
from selfdebug.sandbox.checks import run_with_checks
from selfdebug.sandbox.contract import Changes, Completed, Environment, Sandbox, SandboxError
from selfdebug.sandbox.languages.choice import run_tests
from selfdebug.sandbox.results import InOrder, SuiteRun
from selfdebug.sandbox.seeds import Seeds, seeded
from selfdebug.sandbox.session import Session

SNIPPET_SECONDS = 20
WORTH_A_SANDBOX = 1
"""The seconds of a suite, from which a second sandbox saves more than it costs."""

Run = Callable[["Rig"], SuiteRun]


@dataclass(frozen=True)
class Rig:
    environment: Environment
    sandbox: Sandbox
    rebuilds: Rebuilds
    base: Changes = field(default_factory=dict)
    """Part of the red tree: the test that reproduces an issue."""
    seeds: Seeds = field(default_factory=dict)
    """Held in every run that names no others."""
    own_baseline: bool = True
    """False if tests are presumed to pass on CI's word, and may well fail here."""
    spares: Spares | None = None
    """Of `environment`. None where sandboxes are opened one at a time."""
    bytecode: Bytecode = field(default_factory=Bytecode)

    @property
    def test_command(self) -> str:
        return seeded(self.environment.recipe.test, self.seeds)

    def run(
        self,
        changes: Changes,
        only: Collection[str] | None = None,
        *,
        fail_fast: bool = False,
        seeds: Seeds | None = None,
        **options: Any,
    ) -> SuiteRun:
        """`options` are those of `suite.run_tests`."""
        sandbox = self.holding(changes)
        recipe, limits = self.environment.recipe, self.environment.limits
        options["seeds"] = self.seeds if seeds is None else seeds

        def tests(chosen: Collection[str] | None) -> SuiteRun:
            if isinstance(only, InOrder) and chosen is not None:
                chosen = InOrder(chosen)
            return run_tests(sandbox, recipe, limits, chosen, fail_fast=fail_fast, **options)

        return run_with_checks(
            sandbox,
            recipe,
            limits,
            tests,
            only,
            fail_fast=fail_fast,
            changes={**self.base, **changes},
        )

    def holding(self, changes: Changes) -> Sandbox:
        """A sandbox just reset to the red tree plus `changes`, with the dependencies they name."""
        sandbox = self.rebuilds.sandbox_for(changes) or self.sandbox
        tree = {**self.base, **changes}
        sandbox.reset(self.bytecode.beside(tree) if sandbox is self.sandbox else tree)
        return sandbox

    def run_python(self, code: str) -> Completed:
        return self.holding({}).run(
            ["sh", "-c", 'exec python - < "$SELFDEBUG_REQUEST"'],
            request=code.encode(errors="replace"),
            seconds=SNIPPET_SECONDS,
        )

    @contextmanager
    def fresh(self) -> Iterator["Rig"]:
        """The same rig in a sandbox where no candidate has run."""
        opening = self.spares.lend() if self.spares else self.environment.open()
        with opening as sandbox, self.rebuilds.fresh() as rebuilds:
            yield replace(self._in(sandbox), rebuilds=rebuilds)

    def _in(self, fresh: Sandbox) -> "Rig":
        return replace(self, sandbox=fresh, bytecode=self.bytecode.moved_to(fresh))

    def from_source(self) -> "Rig":
        return replace(self, bytecode=Bytecode())

    def expect(self, sandboxes: int) -> None:
        """Begin to open those that `fresh` and `side_by_side` will want."""
        if self.spares:
            self.spares.stock(sandboxes)

    def side_by_side(self, runs: Sequence[Run]) -> list[SuiteRun]:
        """The first runs here, the last in a fresh sandbox, and the rest in whichever is free.

        None of them may need another environment.
        """
        with ExitStack() as held:
            other = None
            with suppress(SandboxError):
                other = held.enter_context(self.spares.lend()) if self.spares else None
            if not isinstance(other, Session):
                return [run(self) for run in runs]
            waiting = deque(enumerate(runs))
            first = waiting.popleft()
            pool = held.enter_context(ThreadPoolExecutor(1, "second sandbox"))
            held.callback(other.give_up)
            theirs = pool.submit(_work, self._in(other), waiting.pop)
            done = {0: first[1](self)} | _work(self, waiting.popleft) | theirs.result()
        return [done[number] for number in range(len(runs))]


def _work(rig: Rig, take: Callable[[], tuple[int, Run]]) -> dict[int, SuiteRun]:
    done: dict[int, SuiteRun] = {}
    while True:
        try:
            number, run = take()
        except IndexError:
            return done
        done[number] = run(rig)
