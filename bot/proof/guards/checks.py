"""Guards for a red linter, formatter or type checker: tidying is allowed, silencing is not."""

import ast
import re
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.proof.guards.edit import Edit, Refusal, only_trims
from selfdebug.bot.proof.guards.python_source import parse
from selfdebug.sandbox.languages.python.syntax import Function, last_name
from selfdebug.sandbox.languages.registry import LANGUAGES

_TOKEN = re.compile(
    r"""//[^\n]*+|/\*.*?(?:\*/|\Z)|r(\#*+)".*?(?:"\1|\Z)|"(?:[^"\\]|\\.)*+"?|`[^`]*+`?"""
    r"""|'(?:[^'\\]|\\[^']{0,10}+'??)'|\w++|\S""",
    re.DOTALL,
)
_RUNS_CODE = (ast.Call, ast.NamedExpr, ast.Lambda, ast.Await, ast.Yield, ast.comprehension)
_RUNS_LATER = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.GeneratorExp)
_HARMLESS = (sys.stdlib_module_names | {"pytest", "typing_extensions"}) - {"antigravity", "this"}

Import = tuple[str, str, str]
"""The name that is bound, the module, and the name in it."""


def _lines_named(path: str, bug: Bug) -> frozenset[int]:
    """The lines of a file that red checks complain of."""
    checks = (result for group in bug.failures for result in group if result.check)
    return frozenset(f.line for result in checks for f in result.frames if f.path == path)


def only_tidies(edit: Edit, bug: Bug) -> bool:
    """A red check names the file, and the edit keeps its meaning."""
    if edit.created or edit.deleted or not _lines_named(edit.path, bug):
        return False
    if edit.is_python:
        return _same_python(edit)
    if edit.rules.free_layout:
        return _tokens(edit.old) == _tokens(edit.new)
    return only_trims(*edit.texts)


def _tokens(text: str) -> list[str]:
    """Without the commas that formatters put before a closing brace or bracket."""
    tokens = [found[0].rstrip() for found in _TOKEN.finditer(text)]
    pairs = zip(tokens, [*tokens[1:], ""], strict=False)
    return [token for token, after in pairs if token != "," or after not in ("}", "]", ")")]


def _same_python(edit: Edit) -> bool:
    """The same but for layout, prose, annotations, unread names, and the order of imports."""
    old, new = parse(edit.old), parse(edit.new)
    if isinstance(old, SyntaxError) or isinstance(new, SyntaxError):
        return False
    if _identities(new) < _identities(old):  # `== True` lets more pass than `is True` does.
        return False
    for tree in (old, new):
        _Bare().visit(tree)
    had, has = ({each for node in ast.walk(t) for each in _imports(node)} for t in (old, new))
    used = set(_names(old))
    loaded = {module for _, module, _ in had}
    if any(module not in loaded and not _is_harmless(module) for _, module, _ in has):
        return False
    # These files import in order to offer: fixtures, hooks, or names for other modules.
    offers = edit.name in ("conftest.py", "__init__.py")
    if offers and not all(_is_harmless(module) for _, module, _ in had ^ has):
        return False
    return _canonical(old, used) == _canonical(new, used)


class _Bare(ast.NodeTransformer):
    """Strips what has no bearing on a test's run."""

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = _if_it_acts(node.annotation)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        node.returns = _if_it_acts(node.returns)
        if node.name.startswith("test") and ast.get_docstring(node) is not None:
            del node.body[0]
        return self.generic_visit(_Unread(node).generic_visit(node))

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AST:
        return self.visit_FunctionDef(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        # In a class, an annotation may declare a field.
        node.body = [s if isinstance(s, ast.AnnAssign) else self.visit(s) for s in node.body]
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is None or _if_it_acts(node.annotation):
            return node
        return ast.Assign([node.target], self.visit(node.value))

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        only_imports = not node.orelse and all(map(_is_import, node.body))
        if only_imports and ast.unparse(node.test) in ("TYPE_CHECKING", "typing.TYPE_CHECKING"):
            return ast.Import([])
        self.generic_visit(node)
        if not isinstance(node.body[-1], ast.Return):
            return node
        return [ast.If(node.test, node.body, []), *node.orelse]  # Linters drop such an `else`.

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        if isinstance(node.value, ast.Constant) and isinstance(text := node.value.value, str):
            lines = (line.strip() for line in text.strip().split("\n"))
            return ast.Expr(ast.Constant("\n".join(lines)))
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        match node:
            case ast.Compare(_, [ast.Eq() | ast.NotEq() as op], [ast.Constant(None | bool())]):
                node.ops = [ast.Is() if isinstance(op, ast.Eq) else ast.IsNot()]
        return self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Constant(node.value)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        texts = [str(part.value) for part in node.values if isinstance(part, ast.Constant)]
        plain = len(texts) == len(node.values)
        return ast.Constant("".join(texts)) if plain else self.generic_visit(node)


class _Unread(ast.NodeTransformer):
    """Drops the names that a function binds and reads no more. Their values are still computed."""

    def __init__(self, function: Function) -> None:
        self._last_read = Counter[str]()
        for statement in function.body:
            self._note(statement, 0, 0)

    def _note(self, node: ast.AST, line: int, again_until: int) -> None:
        """A read counts as at the end of its statement, or of the loop that may repeat it."""
        if isinstance(node, ast.stmt):
            line = node.end_lineno or sys.maxsize
        if isinstance(node, ast.For | ast.AsyncFor | ast.While):
            again_until = max(again_until, line)
        elif isinstance(node, _RUNS_LATER):
            again_until = sys.maxsize
        match node:
            case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
                self._last_read |= Counter({name: max(line, again_until)})
            case ast.Global(names) | ast.Nonlocal(names):
                self._last_read |= Counter(dict.fromkeys(names, sys.maxsize))
        for child in ast.iter_child_nodes(node):
            self._note(child, line, again_until)

    def _is_unread(self, node: ast.AST | None) -> bool:
        if not self._last_read.keys().isdisjoint(("locals", "vars", "eval")):
            return False
        match node:
            case ast.Name(name, ast.Store()) | ast.ExceptHandler(name=str() as name):
                return self._last_read[name] < node.lineno
        return False

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return node  # Its names are read as attributes.

    def visit_Name(self, node: ast.Name) -> ast.AST:
        node.id = "_" if self._is_unread(node) else node.id
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        is_unread = all(map(self._is_unread, node.targets))
        return self.generic_visit(ast.Expr(node.value) if is_unread else node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value and self._is_unread(node.target) and not _if_it_acts(node.annotation):
            return self.generic_visit(ast.Expr(node.value))
        return self.generic_visit(node)

    def visit_withitem(self, node: ast.withitem) -> ast.AST:
        node.optional_vars = None if self._is_unread(node.optional_vars) else node.optional_vars
        return self.generic_visit(node)

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        node.name = None if self._is_unread(node) else node.name
        return self.generic_visit(node)


def _identities(tree: ast.Module) -> int:
    return sum(isinstance(node, ast.Is | ast.IsNot) for node in ast.walk(tree))


def _if_it_acts(annotation: ast.expr | None) -> ast.expr | None:
    acts = annotation and any(isinstance(node, _RUNS_CODE) for node in ast.walk(annotation))
    return annotation if acts else None


def _canonical(tree: ast.Module, used: set[str]) -> str:
    """Each run of imports becomes the sorted list of what the code uses of it."""
    for node in list(ast.walk(tree)):
        for field, value in ast.iter_fields(node):
            if isinstance(value, list) and any(map(_is_import, value)):
                setattr(node, field, list(_with_sorted_imports(value, used)))
    return ast.dump(tree)


def _with_sorted_imports(body: list[ast.stmt], used: set[str]) -> Iterator[object]:
    for is_import, run in groupby(body, _is_import):
        if not is_import:
            yield from run
            continue
        kept = [each for node in run for each in _imports(node) if _matters(each[0], used)]
        if any(name == "*" for name, _, _ in kept):
            yield from kept
        else:
            # Of two imports that bind one name, the later one wins.
            yield from sorted({_slot(each): each for each in kept}.values())


def _slot(each: Import) -> str:
    """`import a.b` and `import a.c` bind one name, and both take effect."""
    name, module, member = each
    return module if not member and module.startswith(f"{name}.") else name


def _matters(name: str, used: set[str]) -> bool:
    """The runner collects a test that is merely imported."""
    return name == "*" or name in used or name.lower().startswith(("test", "pytest_", "pytestm"))


def _is_import(node: object) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _imports(node: ast.AST) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        yield from ((a.asname or a.name.partition(".")[0], a.name, "") for a in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = "." * node.level + (node.module or "")
        yield from ((a.asname or a.name, module, a.name) for a in node.names)


def _is_harmless(module: str) -> bool:
    return module.partition(".")[0] in _HARMLESS


def _names(tree: ast.Module) -> Iterator[str]:
    """A parameter or a string may name a fixture."""
    for node in ast.walk(tree):
        match node:
            case ast.Name(name) | ast.arg(name) | ast.Constant(str() as name):
                yield name
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name


# Suppressions.

_NAMES = "|".join(filter(None, (language.rules.suppressions for language in LANGUAGES)))
_DIRECTIVE = re.compile(
    rf"""(?ix)(?P<name>{_NAMES})
    (?:[ \t]*+[:=\[(]?[ \t]*+(?P<codes>[\w@/:=-]++(?:[ \t]*+,[ \t]*+[\w@/:=-]++)*+
        (?:(?<=\d)[ ]++[a-z]++\d++)*+))?"""
)
_TAKES_NO_CODES = re.compile(r"@ts-|no_type_check|TYPE_CHECKING|fmt|prettier", re.IGNORECASE)
_ALL = "*"


def check_suppressions(edit: Edit, bug: Bug) -> Iterator[Refusal]:
    """Only where a check counts: elsewhere a suppression wins nothing, and may be honest."""
    named = _lines_named(edit.path, bug)
    any_red = any(result.check for group in bug.failures for result in group)
    if edit.is_prose or not (any_red or bug.checks):
        return
    for number, what in _new_directives(edit, named):
        problem = f"adds `{what}`, which silences a check; fix what the check complains of"
        yield edit.refuse("suppression", problem, number)
    if named and not edit.new.strip():
        yield edit.refuse("suppression", "is deleted or emptied; fix what the check complains of")
    elif edit.created and edit.path.endswith(".pyi") and edit.path[:-1] in bug.tree.paths:
        yield edit.refuse("suppression", "hides its module from the type checker; fix the module")
    elif edit.is_python and any_red:
        for node, how in _lost_types(edit):
            yield edit.refuse("suppression", f"{how}, which turns type checking off there", node)


def _directives(line: str) -> Iterator[tuple[str, str]]:
    """One for each rule that the line turns off."""
    for found in _DIRECTIVE.finditer(line):
        name = "".join(found["name"].lower().split())
        codes = "" if _TAKES_NO_CODES.search(name) else found["codes"] or ""
        yield from ((name, code) for code in re.findall(r"[^\s,]+", codes) or [_ALL])


def _new_directives(edit: Edit, named: frozenset[int]) -> Iterator[tuple[int, str]]:
    """One may move or narrow, but not onto a line that a check complains of."""
    removed = (line for hunk in edit.hunks for line in hunk.removed)
    spare = Counter(directive for line in removed for directive in _directives(line))
    old = edit.old.split("\n")
    faulty = {old[number - 1].strip() for number in named if number <= len(old)}
    for number, line in edit.added.items():
        if not (first := _DIRECTIVE.search(line)):
            continue
        code = line[: first.start()].strip()
        is_new = bool(code) and code in faulty
        narrowed = set()
        for name, rule in _directives(line):
            if spare[name, rule]:
                spare[name, rule] -= 1
            elif spare[name, _ALL]:
                narrowed.add((name, _ALL))
            else:
                is_new = True
        spare.subtract(narrowed)
        if is_new:
            yield number, first["name"].strip()


def _lost_types(edit: Edit) -> Iterator[tuple[ast.AST, str]]:
    for title, new in edit.after.definitions.items():
        old = edit.before.definitions.get(title)
        if isinstance(old, Function) and isinstance(new, Function):
            had, has = _annotations(old), _annotations(new)
            for name in had.keys() & has.keys():
                if _says_something(had[name]) and not _says_something(has[name]):
                    yield new, f"drops a type of `{title}`, or makes it `Any`"
    casts = [[n for n in side.nodes if _casts_to_any(n)] for side in (edit.before, edit.after)]
    if len(casts[1]) > len(casts[0]):
        yield next(filter(edit.touches, casts[1]), casts[1][0]), "casts to `Any`"


def _annotations(function: Function) -> dict[str, ast.expr | None]:
    parameters = (node for node in ast.walk(function.args) if isinstance(node, ast.arg))
    return {"return": function.returns, **{each.arg: each.annotation for each in parameters}}


def _says_something(annotation: ast.expr | None) -> bool:
    return annotation is not None and ast.unparse(annotation).strip("'").split(".")[-1] != "Any"


def _casts_to_any(node: ast.AST) -> bool:
    match node:
        case ast.Call(function, [target, _]):
            return last_name(function) == "cast" and not _says_something(target)
    return False
