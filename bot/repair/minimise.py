"""Undoes each hunk in turn, and drops those that nothing needs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from selfdebug.bot.repair.hunks import Hunk, join_hunks, split_hunks
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes


@dataclass(frozen=True, kw_only=True)
class Minimal:
    changes: Changes
    needed: int
    dropped: int = 0
    unneeded: tuple[str, ...] = ()
    whole: Changes = field(default_factory=dict)
    """The patch as it came, with its explanation, in case too much was dropped."""
    explanation: str = ""


def minimise(
    changes: Changes,
    tree: SourceTree,
    explanation: str,
    holds: Callable[[Changes], bool],
    *,
    may_drop: bool = True,
) -> Minimal:
    """`holds` says whether a smaller patch still does all that the tests ask."""
    hunks = split_hunks(changes, tree)
    needed = list(hunks)
    # Last first: a use goes before the import or helper above it is tried.
    for hunk in reversed(hunks):
        rest = [other for other in needed if other is not hunk]
        if rest and holds(join_hunks(rest, changes, tree)):
            needed = rest
    spare = [hunk for hunk in hunks if hunk not in needed]
    kept = _worth_keeping(spare, needed, explanation) if may_drop else spare
    return Minimal(
        changes=join_hunks([*needed, *kept], changes, tree),
        whole=changes,
        explanation=explanation,
        needed=len(needed),
        dropped=len(spare) - len(kept),
        unneeded=tuple(hunk.place for hunk in hunks if hunk in kept),
    )


def _worth_keeping(spare: Sequence[Hunk], needed: Sequence[Hunk], explanation: str) -> list[Hunk]:
    """Hunks that the explanation accounts for, and those that belong with the needed ones."""
    mentioned = set(re.findall(r"\w+", explanation))
    symbols = {(hunk.path, hunk.symbol) for hunk in needed}
    paths = {hunk.path for hunk in needed}

    altered = {hunk.symbol for hunk in needed} | {name for h in needed for name in h.unbinds()}

    def follows(hunk: Hunk) -> bool:
        # An untested caller changes along with what it calls.
        return not hunk.whole and any(
            name in altered and name != hunk.symbol
            for name in re.findall(r"\w+", hunk.old_text + hunk.text)
        )

    def explained(hunk: Hunk) -> bool:
        if hunk.path not in paths and hunk.path.rpartition("/")[2] in explanation:
            return True
        return hunk.symbol in mentioned and (hunk.path, hunk.symbol) not in symbols

    def relied_on(hunk: Hunk, users: Sequence[Hunk]) -> bool:
        # A line that no test reaches may still use a name that only this hunk binds.
        return any(
            name in hunk.binds() and name not in user.binds()
            for user in users
            for name in re.findall(r"\w+", user.text)
        )

    kept = [hunk for hunk in spare if explained(hunk) or follows(hunk)]
    while more := [h for h in spare if h not in kept and relied_on(h, [*needed, *kept])]:
        kept += more
    return kept
