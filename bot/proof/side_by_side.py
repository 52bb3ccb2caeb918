"""Runs tests on the old and on the new tree, and pairs their calls to the functions that changed.

Only Python functions are watched. What repo code reports counts against a patch, never for it.
"""

import ast
import inspect
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from selfdebug.bot.background import background
from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.patch import Call, Comparison, Pair
from selfdebug.bot.proof import watcher
from selfdebug.bot.proof.guards.python_source import parse
from selfdebug.bot.text import decode, rewrite
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes, File
from selfdebug.sandbox.results import TestResult
from selfdebug.sandbox.runner.runner import TestRunner
from selfdebug.sandbox.seeds import HASH

MOST_TESTS = 200
MOST_SECONDS = 10
"""Of the passing tests' own time, in each run."""
_LOG = ".selfdebug-calls"
_LOG_BYTES = 4_000_000
_ATTRIBUTE = re.compile(r"\.(\w+)|^ +(\w+):", re.MULTILINE)

Function = ast.FunctionDef | ast.AsyncFunctionDef
Calls = dict[tuple[str, str, bool], Call]
Observe = Callable[[Callable[[str], Changes], Collection[str]], bytes]
"""Runs tests on the changes that are made for a log's path, and gives that log."""


@dataclass(frozen=True)
class _Watched:
    path: str
    files: tuple[File, File]
    functions: frozenset[str]


def compare(
    changes: Changes,
    tree: SourceTree,
    passing: Collection[str],
    failing: Collection[str],
    observe: Observe,
    beside: Observe | None = None,
) -> Comparison:
    """With `beside`, the new code runs there while the old code does."""
    watched = list(_watched(changes, tree))
    texts = ("".join(decode(each.files[side].data) for each in watched) for side in (0, 1))
    old_names, new_names = ({a or b for a, b in _ATTRIBUTE.findall(text)} for text in texts)
    ignored = sorted(old_names ^ new_names)

    def calls(side: int, tests: Collection[str], vary: bool) -> Calls:
        def instrumented(log: str) -> Changes:
            files = {each.path: _instrument(each, side, (log, ignored, vary)) for each in watched}
            return {**(changes if side else {}), **files}

        return _read((beside if beside and side else observe)(instrumented, tests))

    def pairs(tests: Collection[str], *, vary: bool = True) -> list[Pair]:
        if not (watched and tests):
            return []
        with background(1, may_stop=True) as pool:
            begun = pool.submit(calls, 1, tests, vary) if beside else None
            old = calls(0, tests, vary)
            new = old and (begun.result() if begun else calls(1, tests, vary))
        return [(old[key], new[key]) for key in old if key in new]

    red, green = pairs(failing), pairs(passing)
    # What a failing test asks of a function is meant to change, whoever else asks it too.
    meant = {(old.function, old.key) for old, _ in red if not old.varied}
    green = [pair for pair in green if (pair[0].function, pair[0].key) not in meant]
    if differing := [p for p in green if not p[0].varied and p[0].state != p[1].state]:
        # The clock, chance or a variation's side effect may be the cause; those do not repeat.
        again = {(old.key, old.state, new.state) for old, new in pairs(passing, vary=False)}
        unsteady = [p for p in differing if (p[0].key, p[0].state, p[1].state) not in again]
        green = [pair for pair in green if pair not in unsteady]
    return Comparison(tuple(green), tuple(red))


def in_sandbox(red: Reproduction, runner: TestRunner) -> Observe:
    def observe(instrumented: Callable[[str], Changes], tests: Collection[str]) -> bytes:
        sandbox = runner.rebuilds.sandbox_for(instrumented("")) or runner.sandbox
        log = f"{sandbox.root}/{_LOG}"
        seeds = {HASH: "0", **runner.seeds}  # So that sets have one order on both trees.
        selection, patience = red.baseline.selection(tests), red.hang_seconds + MOST_SECONDS
        runner.run(instrumented(log), selection, seeds=seeds, test_seconds=patience)
        read = f'head -c {_LOG_BYTES} "$0" >> "$SELFDEBUG_REPORT"'
        return sandbox.run(["sh", "-c", read, log]).report

    return observe


def of_patch(
    changes: Changes, fixed: Collection[str], red: Reproduction, beside: TestRunner | None = None
) -> Comparison:
    """`fixed` are the tests that the patch turns green."""
    red.meter.say("Running the old and the new code side by side")
    failing = [test.id for test in red.baseline.red if test.id in fixed and _makes_calls(test)]
    passing = _tests_to_watch(changes, red)
    places = (in_sandbox(red, runner) for runner in (red.runner, beside) if runner)
    return compare(changes, red.bug.tree, passing, failing[:MOST_TESTS], *places)


def _makes_calls(test: TestResult) -> bool:
    """Whether it would, and soon, on the old tree."""
    return not (test.check or test.collection) and test.seconds <= MOST_SECONDS


def _tests_to_watch(changes: Changes, red: Reproduction) -> list[str]:
    """Passing tests that were seen to run a changed function, as many as are quick."""
    lines = {}
    for each in _watched(changes, red.bug.tree):
        functions = _functions(_parsed(each.files[0]))
        spans = (functions[name][1] for name in each.functions)
        lines[each.path] = {n for f in spans for n in range(f.lineno, (f.end_lineno or 0) + 1)}
    suite = red.baseline.suite
    reaching = [
        suite.results[test]
        for test, ran in red.bug.coverage.items()
        if test in suite.passed and any(lines[p].intersection(ran.get(p, ())) for p in lines)
    ]
    sample = reaching[:: len(reaching) // MOST_TESTS + 1]
    return [test.id for test in sample if test.seconds * len(sample) <= MOST_SECONDS]


def _watched(changes: Changes, tree: SourceTree) -> Iterator[_Watched]:
    """The functions that both trees have, and that differ or name a constant that does."""
    for path, file in changes.items():
        if not (path.endswith(".py") and file and (original := tree.file(path))):
            continue
        modules = _parsed(original), _parsed(file)
        old, new = map(_functions, modules)
        constants = {name for name, _ in _constants(modules[0]) ^ _constants(modules[1])}
        changed = frozenset(
            name
            for name in old.keys() & new.keys()
            if ast.dump(old[name][1]) != ast.dump(new[name][1]) or constants & _names(new[name][1])
        )
        if changed:
            yield _Watched(path, (original, file), changed)


def _parsed(file: File) -> ast.Module:
    module = parse(decode(file.data))
    return module if isinstance(module, ast.Module) else ast.Module([], [])


def _constants(module: ast.Module) -> set[tuple[str, str]]:
    return {
        (name.id, ast.dump(statement))
        for statement in module.body
        if isinstance(statement, ast.Assign | ast.AnnAssign)
        for name in ast.walk(statement)
        if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store)
    }


def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _functions(module: ast.Module) -> dict[str, tuple[ast.stmt, Function]]:
    """Functions and methods by name, each with the top-level statement that holds it."""
    found: dict[str, tuple[ast.stmt, Function]] = {}

    def visit(node: ast.AST, prefix: str, top: ast.stmt) -> None:
        if isinstance(node, Function):
            name = prefix + node.name
            while name in found:  # A property's setter, or an overload.
                name += " "
            found[name] = top, node
        elif not isinstance(node, ast.expr):
            for child in ast.iter_child_nodes(node):
                inner = f"{prefix}{node.name}." if isinstance(node, ast.ClassDef) else prefix
                visit(child, inner, top)

    for statement in module.body:
        visit(statement, "", statement)
    return found


def _instrument(watched: _Watched, side: int, settings: tuple[object, ...]) -> File:
    file = watched.files[side]
    lines, functions = decode(file.data).split("\n"), _functions(_parsed(file))
    names = sorted(watched.functions, key=lambda name: functions[name][1].lineno)
    for count, name in reversed(list(enumerate(names, 1))):
        at = functions[name][1].lineno - 1
        indent = lines[at].removesuffix(lines[at].lstrip())
        lines.insert(at, f"{indent}@__watcher__.watch({f'{watched.path}:{name}'!a}, {count + 1})")
    top = functions[names[0]][0]
    first = min(node.lineno for node in (top, *getattr(top, "decorator_list", ())))
    load = (
        f"__watcher__ = {{'__name__': 'watcher'}}; exec({inspect.getsource(watcher)!a}, "
        f"__watcher__); __watcher__ = __watcher__['Watcher'](*{settings!a})"
    )
    lines.insert(first - 1, load)
    return File(rewrite(file.data, "\n".join(lines)), file.executable)


def _read(log: bytes) -> Calls:
    calls: Calls = {}
    reader = TypeAdapter(Call)
    for line in log.splitlines():
        with suppress(ValidationError):
            call = reader.validate_json(line)
            calls.setdefault((call.function, call.key, call.varied), call)
    return calls
