"""The published function-level benchmarks, read from their own files."""

import ast
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from selfdebug.bot.diagnosis.tokens import fence
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.research.solve import source
from selfdebug.bot.research.solve.jsonl import Row, bad_line, read_rows
from selfdebug.bot.research.solve.problem import Pins, Problem
from selfdebug.bot.research.solve.source import used_by

_VERSIONS = files("selfdebug.bot.research.bench") / "bigcodebench-versions.txt"
_BIGCODEBENCH = Pins("3.10", _VERSIONS.read_text("utf-8"))


class _Malformed(Exception):
    pass


def load(name: str, path: Path) -> list[Problem]:
    """`name` is a key of SETS. Raises SelfdebugError, with the line's number if one is at fault."""
    problems: dict[str, Problem] = {}
    for number, row in read_rows(path):
        try:
            problem = SETS[name](row)
            if not problem.tests:
                raise _Malformed("it has no test")
            if problem.id in problems:
                raise _Malformed(f"the task_id {problem.id} was used before")
        except _Malformed as error:
            if not problems:
                raise SelfdebugError(
                    f"{path}, line {number}: not a task of {name}: {error}; "
                    f"give the published file of {name}, or name the set that this file holds"
                ) from None
            raise bad_line(path, number, f"not a task of {name}: {error}") from None
        except (SyntaxError, RecursionError) as error:
            raise bad_line(path, number, f"its code cannot be read as Python: {error}") from None
        half = problem.tests[: max(1, len(problem.tests) // 2)]
        problems[problem.id] = replace(problem, public=problem.public or half)
    if not problems:
        raise SelfdebugError(f"{path} holds no task; give the published file of {name}")
    return list(problems.values())


def pick(problems: Sequence[Problem], limit: int | None, seed: int | None) -> list[Problem]:
    """The first `limit`, or with a seed a random sample, which a higher limit only adds to."""
    order = list(range(len(problems)))
    if seed is not None:
        random.Random(seed).shuffle(order)
    return [problems[index] for index in sorted(order[:limit])]


def _completion(
    row: Row, stub_field: str, split_tests: Callable[[str, str], tuple[str, tuple[str, ...]]]
) -> Problem:
    """A task that gives a function's start. `split_tests` gives the set-up and the tests."""
    stub, entry_point = _text(row, stub_field), _text(row, "entry_point")
    setup, tests = split_tests(_text(row, "test"), entry_point)
    return Problem(
        id=_id(row),
        text=f"Complete this function.\n{fence(stub.strip(), 'python')}",
        entry_point=entry_point,
        stub=stub,
        given=_before(stub, entry_point),
        setup=setup,
        tests=tests,
        reference=stub + _text(row, "canonical_solution", ""),
    )


def _humaneval(row: Row) -> Problem:
    return _completion(row, "prompt", _checks)


def _humaneval_et(row: Row) -> Problem:
    base = _humaneval(row)
    return replace(base, tests=_asserts(row, "test_case_list"), public=base.tests)


def _humanevalfix(row: Row) -> Problem:
    base = _humaneval(row)
    return replace(base, buggy=base.stub + _text(row, "buggy_solution"))


def _mbpp(row: Row) -> Problem:
    """The full file and the sanitized one name their fields differently."""
    tests, reference = _asserts(row, "test_list"), _text(row, "code")
    imports = _texts(row, "test_imports") if "test_imports" in row else []
    call = source.first_call(tests[0], source.defined(reference)) if tests else None
    if tests and not call:
        raise _Malformed("its first test calls nothing that `code` defines")
    return Problem(
        id=_id(row),
        text=_text(row, "prompt" if "prompt" in row else "text").strip(),
        entry_point=ast.unparse(call.func) if call else "",
        setup="\n".join([*imports, _text(row, "test_setup_code", "")]).strip(),
        tests=tests,
        reference=reference,
    )


def _mbpp_et(row: Row) -> Problem:
    """Some of its generated asserts are not Python, such as `assert f(9) == No solution`."""
    tests = [text for text in _texts(row, "test_list") if source.try_parse(text.strip())]
    return _mbpp(row | {"test_list": tests})


def _bigcodebench(row: Row) -> Problem:
    base = _completion(
        row,
        "complete_prompt",
        lambda test, _: (test, tuple(source.unittest_cases(source.parse(test)))),
    )
    packages = used_by(base.reference) | used_by(base.setup)
    return replace(base, packages=packages, pins=_BIGCODEBENCH)


SETS: dict[str, Callable[[Row], Problem]] = {
    "humaneval": _humaneval,
    "humaneval-et": _humaneval_et,
    "mbpp": _mbpp,
    "mbpp-et": _mbpp_et,
    "humanevalfix": _humanevalfix,
    "bigcodebench": _bigcodebench,
}


def _checks(test: str, entry_point: str) -> tuple[str, tuple[str, ...]]:
    """What stands beside `def check(candidate)`, and its body as tests of the real name."""
    body = source.parse(test).body
    check = next((n for n in body if isinstance(n, ast.FunctionDef) and n.name == "check"), None)
    if not check or not check.args.args:
        raise _Malformed("its tests have no `def check(candidate)`")
    for node in ast.walk(check):
        if isinstance(node, ast.Name) and node.id == check.args.args[0].arg:
            node.id = entry_point
    setup = source.without(test, [n for n in body if n is check or isinstance(n, ast.Expr)])
    return setup.strip(), tuple(source.split_tests(check.body, entry_point))


def _before(stub: str, entry_point: str) -> str:
    tree = source.try_parse(stub) or source.parse(f"{stub}    pass")
    return source.without(stub, [n for n in tree.body if getattr(n, "name", "") == entry_point])


def _asserts(row: Row, key: str) -> tuple[str, ...]:
    trees = [source.parse(text.strip()) for text in _texts(row, key)]
    return tuple(ast.unparse(tree) for tree in trees if source.split_tests(tree.body))


def _id(row: Row) -> str:
    return str(row["task_id"]) if type(row.get("task_id")) is int else _text(row, "task_id")


def _text(row: Row, key: str, default: str | None = None) -> str:
    value = row.get(key, default)
    if not isinstance(value, str):
        raise _Malformed(f"`{key}` is {'not text' if key in row else 'missing'}")
    if default is None and not value.strip():
        raise _Malformed(f"`{key}` is empty")
    return value.replace("\r\n", "\n")


def _texts(row: Row, key: str) -> list[str]:
    value = row.get(key)
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise _Malformed(f"`{key}` is {'not a list of texts' if key in row else 'missing'}")
    return value


def in_one_environment(problems: list[Problem]) -> list[Problem]:
    """Each gets the packages of all, as a set's tasks name hundreds of combinations."""
    packages = frozenset[str]().union(*(problem.packages for problem in problems))
    return [replace(problem, packages=packages) for problem in problems]
