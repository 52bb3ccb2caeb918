"""Weighs how a function behaves before and after an edit, to catch one that only fits the tests."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass

from selfdebug.bot.patch import Comparison, Pair
from selfdebug.bot.programmers.search.candidates import Candidate

_ERROR_NAME = re.compile(r"\w{1,40}")
_FEW_VARIATIONS = 4


@dataclass(frozen=True, kw_only=True)
class Behaviour:
    calls: int = 0
    """Distinct calls from passing tests."""
    changed: int = 0
    """Those of them whose result, or effect on the arguments, is no longer the same."""
    varied: int = 0
    """Small variations of the tests' calls, failing tests included."""
    drift: float = 0
    """The share of the variations of passing tests' calls that changed."""
    new_errors: tuple[str, ...] = ()
    """One for each variation that used to return, and now fails in a way that none did before."""
    dead_line: int = 0
    """The start of a branch that some call took, and that none takes under the edited condition."""

    @property
    def trust(self) -> float:
        """1 if nothing speaks against the edit."""
        if len(self.new_errors) > 1 or self.dead_line:
            return 0
        changes = 0.6 * (1 - 0.7 * self.changed / self.calls) if self.changed else 1
        return changes * (1 - 0.4 * self.drift) * (0.5 if self.new_errors else 1)


def weigh(candidate: Candidate, seen: Comparison) -> Behaviour:
    calls = [old.state != new.state for old, new in seen.passing if not old.varied]
    drift = [old.state != new.state for old, new in seen.passing if old.varied]
    pairs = (*seen.passing, *seen.failing)
    varied = sum(old.varied for old, _ in pairs)
    return Behaviour(
        calls=len(calls),
        changed=sum(calls),
        varied=varied,
        drift=sum(drift) / max(1, len(drift)),
        new_errors=tuple(filter(_ERROR_NAME.fullmatch, (new.error for _, new in seen.crashes))),
        dead_line=_dead_line(candidate, pairs) if varied >= _FEW_VARIATIONS else 0,
    )


def _dead_line(candidate: Candidate, pairs: Sequence[Pair]) -> int:
    code, edit = candidate.code, candidate.edit
    branch = code.statement_at(edit.start) if code.function_around(edit) else None
    if not isinstance(branch, ast.If | ast.While) or edit.end > code.span(branch.test)[1]:
        return 0
    added = candidate.text.count("\n") - code.text.count("\n")
    before = {line for old, _ in pairs for line in old.lines}
    after = {line - added for _, new in pairs for line in new.lines}
    line = branch.body[0].lineno
    return line if line in before - after and edit.start >= code.span(branch.test)[0] else 0
