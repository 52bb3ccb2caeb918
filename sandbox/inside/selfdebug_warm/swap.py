"""Gives the live functions of an imported repo the code that a patch gives them on disk."""

# ruff: noqa: TID252
from __future__ import annotations
import __future__

import ast
import gc
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import FileIO
from types import AsyncGeneratorType, CodeType, CoroutineType, FunctionType, GeneratorType
from typing import Any, Literal

from .edits import Edit, Module, Unsafe

Swap = tuple[FunctionType, CodeType]

_SUSPENDED = {GeneratorType: "gi_frame", CoroutineType: "cr_frame", AsyncGeneratorType: "ag_frame"}


class Imported:
    """The repo's code as this process holds it. Made while the tree is unpatched."""

    def __init__(self, root: str, relative: Callable[[str], str], ran: Mapping[str, str]) -> None:
        """`ran` has a mask of the lines that have run so far, for each path."""
        self._root = root
        self._ran = {path: int(mask, 16) for path, mask in ran.items()}
        self._functions: defaultdict[str, list[FunctionType]] = defaultdict(list)
        self._modules: dict[str, _Source] = {}
        for found in gc.get_objects():
            if type(found) is FunctionType:
                if path := relative(found.__code__.co_filename):
                    self._functions[path].append(found)
            elif type(found) in _SUSPENDED and (frame := getattr(found, _SUSPENDED[type(found)])):
                # It will go on with its old code.
                path, code = relative(frame.f_code.co_filename), frame.f_code
                self._ran[path] = self._ran.get(path, 0) | -1 << code.co_firstlineno

    def read(self, path: str, original: str) -> bool:
        """Get to know a file, which was as the file `original` is. False if it is known already."""
        if path in self._modules:
            return False
        with _as_unsafe("ignore"):
            self._modules[path] = _Source(_read(original), self._functions[path])
        return True

    def plan(self, path: str) -> list[Swap]:
        """What to swap for a known file as it now is on disk. May raise Unsafe."""
        source, ran = self._modules[path], self._ran.get(path, 0)
        # The import would give the warning, which the repo's settings may make an error.
        with _as_unsafe("error"):
            edits = source.module.edits(_read(f"{self._root}/{path}"))
            if any(ran >> line & 1 for edit in edits for line in edit.lines):
                raise Unsafe("the changed lines ran on import or at collection")
            return list(source.swaps(edits))


@contextmanager
def _as_unsafe(on_warning: Literal["ignore", "error"]) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter(on_warning)
        try:
            yield
        except OSError:
            raise Unsafe("a file was added") from None
        except (SyntaxError, ValueError, RecursionError, MemoryError, Warning):
            raise Unsafe("a file does not compile") from None


class _Source:
    def __init__(self, data: bytes, functions: Sequence[FunctionType]) -> None:
        self.module = Module(data)
        self._functions = [(f, f.__code__, f.__code__.co_firstlineno) for f in functions]
        self._code = compile(data, "<original>", "exec", dont_inherit=True)
        self._futures = 0
        for node in self.module.tree.body:
            if isinstance(node, ast.ImportFrom) and node.module == "__future__":
                for alias in node.names:
                    self._futures |= getattr(__future__, alias.name).compiler_flag

    def swaps(self, edits: Sequence[Edit]) -> Iterator[Swap]:
        shift, placed = 0, 0
        for edit in edits:
            yield from self._moved(placed, edit.function.first - 1, shift)
            yield from self._replaced(edit, shift)
            shift, placed = shift + edit.growth, edit.function.last
        yield from self._moved(placed, 1 << 30, shift)

    def _between(self, after: int, last: int) -> list[tuple[FunctionType, CodeType]]:
        return [
            (function, code) for function, code, line in self._functions if after < line <= last
        ]

    def _moved(self, after: int, last: int, shift: int) -> Iterator[Swap]:
        for function, code in self._between(after, last) if shift else ():
            yield function, _shifted(code, shift)

    def _replaced(self, edit: Edit, shift: int) -> Iterator[Swap]:
        function = edit.function
        live = self._between(function.first - 1, function.last)
        file = live[0][1].co_filename if live else "<patched>"
        patched = compile(edit.tree, file, "exec", self._futures, dont_inherit=True)
        old = _find(self._code, function.node.name, function.first)
        new = _find(patched, function.node.name, function.first + shift)
        pairs = dict(_paired(old, new)) if old and new else {}
        for holder, code in live:
            in_header = code.co_firstlineno < function.node.body[0].lineno
            if in_header and code.co_name in ("<lambda>", "__annotate__"):
                yield holder, _shifted(code, shift)
                continue
            # Equal code shows that no import hook or decorator has rewritten it.
            twin = pairs.get(code)
            if twin is None or twin.co_freevars != code.co_freevars:
                raise Unsafe("a changed function was rewritten on import, or its closure changed")
            yield holder, twin


def _read(file: str) -> bytes:
    with FileIO(file) as stream:
        return stream.readall()


def _children(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if type(constant) is CodeType]


def _find(holder: CodeType, name: str, line: int) -> CodeType | None:
    for code in _children(holder):
        if (code.co_name, code.co_firstlineno) == (name, line):
            return code
        if code.co_firstlineno <= line and (found := _find(code, name, line)):
            return found
    return None


def _paired(old: CodeType, new: CodeType) -> Iterator[tuple[CodeType, CodeType]]:
    """Inner functions pair up by name and order, where there are as many of a name as before."""
    yield old, new
    before, after = _children(old), _children(new)
    had, has = (Counter(code.co_name for code in codes) for codes in (before, after))
    for name in had:
        if had[name] == has[name]:
            sides = ([code for code in codes if code.co_name == name] for codes in (before, after))
            for pair in zip(*sides):
                yield from _paired(*pair)


def _shifted(code: CodeType, shift: int) -> CodeType:
    constants: tuple[Any, ...] = tuple(
        _shifted(constant, shift) if type(constant) is CodeType else constant
        for constant in code.co_consts
    )
    return code.replace(co_firstlineno=code.co_firstlineno + shift, co_consts=constants)
