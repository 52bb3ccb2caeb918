"""Parses and outlines untrusted Python, with no warning about it and in any thread. Nothing runs.

This does not use tree-sitter, whose grammar often loses the definitions after an unclosed bracket.
"""

import ast
import gc
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import cast

from selfdebug.sandbox.languages.syntax import MAX_NESTING, Shape, Unit

_FILENAME = "<patch>"
_SILENCE = ("ignore", None, Warning, re.compile(_FILENAME), 0)
_PIECE = 32 * 1024
_STATEMENT = re.compile(r"\n(?=[A-Za-z_@])(?!(?:else|elif|except|finally)\b)")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_COMPILING = threading.Lock()
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_HEADER = re.compile(r"(?:async\s+)?(def|class)\s+(\w+)")
_ASSIGNMENT = re.compile(r"(?:type\s+)?(\w+)")
_CONTINUATION = re.compile(r"[)\]}]|(?:else|elif|except|finally)\b")

Function = ast.FunctionDef | ast.AsyncFunctionDef


def compile_quietly(text: str | bytes, flags: int = 0) -> object:
    if isinstance(text, str):
        # Python refuses the stand-ins for bytes that are not UTF-8. This one keeps every column.
        text = _STRAY_BYTE.sub("_", text)
    with _COMPILING:
        # catch_warnings swaps the filters of every thread. This one stays, and hides only what is
        # said about the text.
        if _SILENCE not in warnings.filters[:1]:
            warnings.filterwarnings("ignore", module=_FILENAME)
        # A finaliser would let other code parse meanwhile, which Python 3.11 does not survive.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return compile(text, _FILENAME, "exec", flags, dont_inherit=True)
        finally:
            if was_collecting:
                gc.enable()


def parse_quietly(text: str | bytes) -> ast.Module:
    return cast(ast.Module, compile_quietly(text, ast.PyCF_ONLY_AST))


def compile_in_pieces(text: str, flags: int = 0) -> Iterator[object]:
    """Some top-level statements at a time, so that a long file's tree is never held whole."""
    start, lines, size = 0, 0, _PIECE
    while start < len(text):
        boundary = _STATEMENT.search(text, start + size)
        end = boundary.end() if boundary else len(text)
        try:
            piece = compile_quietly("\n" * lines + text[start:end], flags)
        except SyntaxError:
            if end == len(text):
                raise
            size = 2 * (end - start)  # The cut may have fallen inside a string or brackets.
            continue
        yield piece
        start, lines, size = end, lines + text.count("\n", start, end), _PIECE


def parse_python(source: str | bytes) -> ast.Module | None:
    """None for code that is broken, too new for this interpreter or too deeply nested."""
    try:
        return parse_quietly(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def last_name(node: ast.AST) -> str:
    """`c`, for both `c` and `a.b.c`."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.JoinedStr) or (
        isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)
    )


@lru_cache(maxsize=4)
def python_outline(source: str) -> tuple[Unit, ...]:
    """In order of position, even if it does not parse. Comments between units belong to none."""
    pieces = cast(Iterator[ast.Module], compile_in_pieces(source, ast.PyCF_ONLY_AST))
    try:
        return tuple(unit for piece in pieces for unit in _by_syntax(piece.body, ()))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        lines = source.split("\n")
        return tuple(_by_indentation(lines, range(1, len(lines) + 1), ()))


def _by_syntax(body: Sequence[ast.stmt], classes: tuple[Unit, ...]) -> Iterator[Unit]:
    for node in body:
        first, last = node.lineno, node.end_lineno or node.lineno
        if isinstance(node, _DEFINITIONS):
            first = min([first, *(decorator.lineno for decorator in node.decorator_list)])
        if isinstance(node, ast.ClassDef):
            parts = [*node.bases, *(keyword.value for keyword in node.keywords)]
            last = max([node.lineno, *(part.end_lineno or 0 for part in parts)])
            header = Unit(Shape.CLASS, first, last, (node.name,), classes)
            yield header
            yield from _by_syntax(node.body, (*classes, header))
        elif isinstance(node, _DEFINITIONS):
            start = node.body[0]
            docstring = range(0)
            if len(node.body) > 1 and ast.get_docstring(node, clean=False):
                docstring, start = range(start.lineno, (start.end_lineno or 0) + 1), node.body[1]
            yield Unit(
                Shape.FUNCTION, first, last, (node.name,), classes, False, start.lineno, docstring
            )
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield Unit(Shape.IMPORT, first, last, _bound(node), classes)
        elif isinstance(node, ast.If) and any(isinstance(n, _DEFINITIONS) for n in node.body):
            yield Unit(Shape.STATEMENT, first, node.test.end_lineno or first, (), classes)
            yield from _by_syntax([*node.body, *node.orelse], classes)
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            yield Unit(Shape.STATEMENT, first, last, _bound(node), classes)


def _bound(statement: ast.stmt) -> tuple[str, ...]:
    """The names that a statement sets, or changes as in `TABLE[key] = 1` and `TABLE.add(1)`."""
    names = []
    for node in ast.walk(statement):
        match node:
            case ast.alias(name=name, asname=alias):
                names.append(alias or name.partition(".")[0])
            case (
                ast.Name(id=name, ctx=ast.Store())
                | ast.FunctionDef(name=name)
                | ast.ClassDef(name=name)
                | ast.Attribute(attr=name, ctx=ast.Store())
                | ast.Subscript(value=ast.Name(id=name), ctx=ast.Store())
                | ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name))))
            ):
                names.append(name)
    return tuple(dict.fromkeys(names))


def _by_indentation(lines: Sequence[str], span: range, classes: tuple[Unit, ...]) -> Iterator[Unit]:
    for head, block in _blocks(lines, span):
        code = lines[head - 1].strip()
        header, assigned = _HEADER.match(code), _ASSIGNMENT.match(code)
        if header and header[1] == "class" and len(classes) < MAX_NESTING:
            unit = Unit(Shape.CLASS, block[0], head, (header[2],), classes)
            yield unit
            yield from _by_indentation(lines, range(head + 1, block.stop), (*classes, unit))
        elif header:
            yield Unit(Shape.FUNCTION, block[0], block[-1], (header[2],), classes)
        elif code.startswith(("import ", "from ")):
            yield Unit(Shape.IMPORT, block[0], block[-1], (), classes)
        elif assigned:
            yield Unit(Shape.STATEMENT, block[0], block[-1], (assigned[1],), classes)


def _blocks(lines: Sequence[str], span: range) -> Iterator[tuple[int, range]]:
    """Each outermost line, and its range with the decorators above and what is indented below."""
    first = head = last = margin = 0
    in_string = False
    for number in span:
        line = lines[number - 1]
        code = line.lstrip()
        if not code or (code.startswith("#") and not in_string):
            continue
        indent = len(line) - len(code)
        if not first:
            first, head, margin = number, number, indent
        elif indent <= margin and not in_string and not _CONTINUATION.match(code):
            if not lines[head - 1].lstrip().startswith("@"):
                yield head, range(first, last + 1)
                first = number
            head = number
        last = number
        in_string ^= (line.count('"""') + line.count("'''")) % 2 == 1
    if first:
        yield head, range(first, last + 1)
