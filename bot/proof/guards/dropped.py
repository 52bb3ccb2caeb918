"""Finds where a change gets past an error by no longer doing the work."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from tree_sitter import Node

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.failures import project_frames
from selfdebug.bot.diagnosis.nodes import (
    BLOCKS,
    IFS,
    condition_of,
    line_of,
    root_of,
    squeezed,
    statements,
)
from selfdebug.bot.proof.guards.edit import Edit
from selfdebug.sandbox.languages.syntax import nodes_in

_NEVER = ("False", "false", "0", "None")
_FILLERS = ("pass", "...", "return", "return None", "return;")


def dropped_work(edits: Sequence[Edit], bug: Bug) -> Iterator[tuple[Edit, int]]:
    """Each with its line: code that can no longer run, or a failing line that is just deleted."""
    frames = {
        (frame.path, frame.line)
        for group in bug.failures
        for failure in group
        if not (failure.check or failure.collection)  # An unused import is rightly deleted.
        for frame in project_frames(failure, bug.test_files)
    }
    only_deletes = not any(_written(edit) for edit in edits)
    for edit in edits:
        old, new = (list(_unreachable(root_of(edit.path, text))) for text in edit.texts)
        known = set(map(squeezed, old))
        lines = [line_of(node) for node in new if squeezed(node) not in known]
        if only_deletes:
            gone = {line.strip() for hunk in edit.hunks for line in hunk.removed}
            was = enumerate(edit.old.split("\n"), 1)
            lines += [n for n, line in was if (edit.path, n) in frames and line.strip() in gone]
        yield from ((edit, line) for line in lines[:1])


def _written(edit: Edit) -> bool:
    code = edit.code[1].split("\n")
    return not edit.is_prose and any(code[n - 1].strip() not in ("", *_FILLERS) for n in edit.added)


def _unreachable(root: Node | None) -> Iterator[Node]:
    for node in nodes_in(root) if root else ():
        if node.type in IFS and (condition := condition_of(node)):
            test = squeezed(condition).strip("()")
            if test in _NEVER or test.endswith(("andFalse", "&&false")):
                yield node
        elif node.type in BLOCKS and node.type != "statement_list":
            for step, following in pairwise(statements(node)):
                # JavaScript hoists a function, Go jumps to a label, and `yield` makes a generator.
                is_idle = following.type.startswith(("function", "labeled", "yield"))
                if step.type.startswith("return") and not is_idle:
                    yield following
