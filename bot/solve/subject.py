"""Finds what a person's tests are about: the module that they import, and the function."""

import ast
import builtins
import sys

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.solve import source
from selfdebug.bot.solve.packages import ALLOWED
from selfdebug.bot.text import split_lines

SOLUTION = "solution"
"""The module that the sandbox makes of the code."""
_AT_HAND = {SOLUTION, *sys.stdlib_module_names, *ALLOWED}


def importing_solution(text: str, file_name: str) -> str:
    """The tests, with the one module that the sandbox lacks renamed to the solution."""
    nodes = list(ast.walk(source.parse(text)))
    imports = [n for n in nodes if isinstance(n, ast.Import | ast.ImportFrom) and _lacking(n)]
    modules = sorted({module for node in imports for module in _lacking(node)})
    if len(modules) > 1:
        raise SelfdebugError(
            f"{file_name} imports {' and '.join(modules)}, which cannot be installed; import only "
            "the code to write, the standard library and common packages, or use `selfdebug fix`"
        )
    lines = [line.encode() for line in split_lines(text)]  # Columns count bytes.
    for node in sorted(imports, key=lambda n: (n.lineno, n.col_offset), reverse=True):
        if isinstance(node, ast.Import) or _brings_a_module(node, nodes):
            raise SelfdebugError(
                f"{file_name}, line {node.lineno}: only names can be imported from the code to "
                "write; import them as in `from mymodule import myfunction`"
            )
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        renamed = ast.unparse(ast.ImportFrom(SOLUTION, node.names, 0)).encode()
        before, after = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
        # As many lines as before, so that an error names the line that the person sees.
        lines[first : last + 1] = [before + renamed + after, *[b"\n"] * (last - first)]
    return b"".join(lines).decode()


def _lacking(node: ast.Import | ast.ImportFrom) -> list[str]:
    if isinstance(node, ast.Import):
        modules = [alias.name for alias in node.names]
    else:
        modules = ["." * node.level + (node.module or "")]
    return [module for module in modules if module.partition(".")[0] not in _AT_HAND]


def _brings_a_module(node: ast.ImportFrom, nodes: list[ast.AST]) -> bool:
    """As `from package import module` does: its names are in lower case, and never called."""
    called = {ast.unparse(n.func) for n in nodes if isinstance(n, ast.Call)}
    owners = {call.partition(".")[0] for call in called if "." in call} - called
    return all(a.name.islower() and (a.asname or a.name) in owners for a in node.names)


def entry_point(task: str, tests: str) -> str:
    """The function that the tests call and do not bring themselves."""
    nodes = list(ast.walk(source.parse(tests)))
    own = {getattr(node, "name", "") for node in nodes if isinstance(node, source.DECLARATIONS)}
    wanted: dict[str, str] = {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            names = {alias.asname or alias.name: alias.name for alias in node.names}
            if node.module == SOLUTION:
                wanted |= names
            else:
                own.update(names)
    calls = (node.func for node in nodes if isinstance(node, ast.Call))
    called = [call.id for call in calls if isinstance(call, ast.Name) and call.id not in own]

    def rank(name: str) -> tuple[bool, ...]:
        return f"def {name}(" not in task, name not in wanted, hasattr(builtins, name)

    best = min(called, key=rank, default="")
    return wanted.get(best, best)
