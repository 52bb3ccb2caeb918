"""Further environments for one tree: after a patch to its dependencies, or with other versions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from selfdebug.sandbox.contract import Changes, Recipe, Sandbox, SandboxOptions, Source


@dataclass
class Rebuilds:
    source: Source
    given: Recipe
    """As it was before the guesses were filled in."""
    options: SandboxOptions

    def sandbox_for(self, changes: Changes) -> Sandbox | None:
        """None if the changes leave the environment as it is."""
        return None

    @contextmanager
    def fresh(self) -> Iterator[Self]:
        """The same environments, in sandboxes where no candidate has run."""
        yield self

    def close(self) -> None:
        pass
