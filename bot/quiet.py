"""Compiles untrusted Python without a warning about it, in any thread. Nothing is run."""

import ast
import re
import threading
import warnings
from typing import cast

_FILENAME = "<patch>"
_SILENCE = ("ignore", None, Warning, re.compile(_FILENAME), 0)
_COMPILING = threading.Lock()


def compile_quietly(text: str, flags: int = 0) -> object:
    with _COMPILING:
        # catch_warnings swaps the filters of every thread. This one stays, and hides only what is
        # said about the text.
        if _SILENCE not in warnings.filters[:1]:
            warnings.filterwarnings("ignore", module=_FILENAME)
        return compile(text, _FILENAME, "exec", flags, dont_inherit=True)


def parse_quietly(text: str) -> ast.Module:
    return cast(ast.Module, compile_quietly(text, ast.PyCF_ONLY_AST))
