"""Gives the live functions of an imported repo the code that a patch gives them on disk."""

# ruff: noqa: TID252
from __future__ import annotations

import gc
import marshal
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import AsyncGeneratorType, CodeType, CoroutineType, FunctionType, GeneratorType
from typing import Any

from .edits import Unsafe
from .plans import Step, children

Swap = tuple[FunctionType, CodeType]

_SUSPENDED = {GeneratorType: "gi_frame", CoroutineType: "cr_frame", AsyncGeneratorType: "ag_frame"}


class Imported:
    """The repo's code as this process holds it. Made while the tree is unpatched."""

    def __init__(self, relative: Callable[[str], str], ran: Mapping[str, str]) -> None:
        """`ran` has a mask of the lines that have run so far, for each path."""
        self._ran = {path: int(mask, 16) for path, mask in ran.items()}
        functions: defaultdict[str, list[FunctionType]] = defaultdict(list)
        for found in gc.get_objects():
            if type(found) is FunctionType:
                if path := relative(found.__code__.co_filename):
                    functions[path].append(found)
            elif type(found) in _SUSPENDED and (frame := getattr(found, _SUSPENDED[type(found)])):
                # It will go on with its old code.
                path, code = relative(frame.f_code.co_filename), frame.f_code
                self._ran[path] = self._ran.get(path, 0) | -1 << code.co_firstlineno
        self._files = {path: _File(found) for path, found in functions.items()}

    def swaps(self, path: str, steps: Sequence[Step]) -> list[Swap]:
        """May raise Unsafe."""
        ran = self._ran.get(path, 0)
        if any(ran >> line & 1 for step in steps for line in step.reached):
            raise Unsafe("the changed lines ran on import or at collection")
        return list(self._files[path].swaps(steps)) if path in self._files else []


class _File:
    def __init__(self, functions: Sequence[FunctionType]) -> None:
        self._functions = sorted(functions, key=lambda function: function.__code__.co_firstlineno)
        # A fork copies the page of each function that it so much as looks at.
        self._lines = [function.__code__.co_firstlineno for function in self._functions]

    def swaps(self, steps: Sequence[Step]) -> Iterator[Swap]:
        shift, placed = 0, 0
        for step in steps:
            yield from self._moved(placed, step.first - 1, shift)
            yield from self._replaced(step, shift)
            shift, placed = shift + step.growth, step.last
        yield from self._moved(placed, 1 << 30, shift)

    def _between(self, after: int, last: int) -> list[FunctionType]:
        return self._functions[bisect_right(self._lines, after) : bisect_right(self._lines, last)]

    def _moved(self, after: int, last: int, shift: int) -> Iterator[Swap]:
        for function in self._between(after, last) if shift else ():
            yield function, _placed(function.__code__, function.__code__.co_filename, shift)

    def _replaced(self, step: Step, shift: int) -> Iterator[Swap]:
        old, new = marshal.loads(bytes.fromhex(step.codes))
        pairs = dict(_paired(old, new)) if old and new else {}
        for holder in self._between(step.first - 1, step.last):
            code = holder.__code__
            if code.co_firstlineno < step.body and code.co_name in ("<lambda>", "__annotate__"):
                yield holder, _placed(code, code.co_filename, shift)
                continue
            # Equal code shows that no import hook or decorator has rewritten it.
            twin = pairs.get(code)
            if twin is None or twin.co_freevars != code.co_freevars:
                raise Unsafe("a changed function was rewritten on import, or its closure changed")
            yield holder, _placed(twin, code.co_filename, 0)


def _paired(old: CodeType, new: CodeType) -> Iterator[tuple[CodeType, CodeType]]:
    """Inner functions pair up by name and order, where there are as many of a name as before."""
    yield old, new
    before, after = children(old), children(new)
    had, has = (Counter(code.co_name for code in codes) for codes in (before, after))
    for name in had:
        if had[name] == has[name]:
            sides = ([code for code in codes if code.co_name == name] for codes in (before, after))
            for pair in zip(*sides):
                yield from _paired(*pair)


def _placed(code: CodeType, file: str, shift: int) -> CodeType:
    constants: tuple[Any, ...] = tuple(
        _placed(constant, file, shift) if type(constant) is CodeType else constant
        for constant in code.co_consts
    )
    line = code.co_firstlineno + shift
    return code.replace(co_filename=file, co_firstlineno=line, co_consts=constants)
