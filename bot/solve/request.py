"""Makes a problem of what a person gives: words, and examples or a file of tests."""

import ast
import doctest
import re
from collections.abc import Sequence

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.evidence.tokens import clip, fence
from selfdebug.bot.inert import single_line
from selfdebug.bot.solve import source
from selfdebug.bot.solve.packages import used_by
from selfdebug.bot.solve.problem import Problem
from selfdebug.bot.solve.subject import entry_point, importing_solution

MAX_TASK = 100_000
SHOWN_TOKENS = 1500


def make_problem(task: str, examples: Sequence[str], test_file: str, file_name: str) -> Problem:
    if not task.strip() or len(task) > MAX_TASK:
        raise SelfdebugError(
            f"the task is {'too long' if task.strip() else 'empty'}; "
            f"say what the function must do, in at most {MAX_TASK:,} characters"
        )
    asserts = [_example(example) for example in examples]
    try:
        test_file = importing_solution(test_file, file_name)
    except SyntaxError as error:
        place = f"{file_name}, line {error.lineno}" if error.lineno else file_name
        raise SelfdebugError(f"{place}: not valid Python ({error.msg}); correct it") from None
    setup, from_file = _file_tests(test_file, file_name)
    if file_name and not from_file:
        raise SelfdebugError(
            f"{file_name} has no test; write asserts, test_ functions or unittest cases in it"
        )
    tests = (*_task_tests(task), *asserts, *from_file)
    if not tests:
        raise SelfdebugError(
            "there is nothing to test the code with; add --example 'f(1) == 2', --tests FILE, "
            "or >>> examples in the task"
        )
    everything = "\n".join([setup, *tests])
    shown = clip("\n".join([*asserts, test_file]).strip(), SHOWN_TOKENS)
    return Problem(
        id=single_line(task, 120),
        text=task.strip() + (f"\nIt must pass:\n{fence(shown, 'python')}" if shown else ""),
        entry_point=entry_point(task, everything),
        setup=setup,
        tests=tests,
        packages=used_by(everything),
    )


def _example(text: str) -> str:
    text = text.strip()
    tree = source.try_parse(text if re.match(r"assert\b", text) else f"assert {text}")
    last = tree.body[-1] if tree else None
    if not isinstance(last, ast.Assert) or not source.split_tests([last]):
        raise SelfdebugError(
            f"the example {single_line(text, 80)!r} is not a condition in Python; "
            "write it like 'f(1) == 2'"
        )
    return ast.unparse(last)


def _task_tests(task: str) -> list[str]:
    """Its `>>>` examples, and its lines that are asserts."""
    # What closes a docstring or a code block is no part of an expected value.
    text = re.sub(r'(?m)(^[ \t]*```.*|"""|\'\'\')[ \t]*$', "", task)
    try:
        lines = [_statement(example) for example in doctest.DocTestParser().get_examples(text)]
        lines += filter(source.try_parse, re.findall(r"(?m)^[ \t]*(assert .*\(.*)$", text))
        return source.split_tests(source.parse("\n".join(lines)).body)
    except (ValueError, SyntaxError) as error:
        raise SelfdebugError(
            f"a >>> example in the task cannot be read ({error}); correct it"
        ) from None


def _statement(example: doctest.Example) -> str:
    code, want = ast.unparse(source.parse(example.source)), example.want.strip()
    if example.exc_msg:
        kind = example.exc_msg.partition(":")[0].strip()
        otherwise = f"raise AssertionError('no {kind}')"
        return f"try:\n    {code}\nexcept {kind}:\n    pass\nelse:\n    {otherwise}"
    if not want:
        return code
    if code.startswith("print("):
        return f"assert str({code.removeprefix('print')}) == {want!r}"
    try:
        return f"assert ({code}) == {ast.literal_eval(want)!r}"
    except (ValueError, SyntaxError, TypeError):
        return f"assert repr({code}) == {want!r}"


def _file_tests(text: str, name: str) -> tuple[str, list[str]]:
    """What runs first, and the tests."""
    tree = source.parse(text)
    cases = source.unittest_cases(tree)
    calls = []
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            if node.name.startswith("Test") and not node.bases:
                calls += [f"{node.name}().{c}" for m in node.body for c in _call(m, 1, name)]
        else:
            calls += _call(node, 0, name)
    loose = [node for node in tree.body if not isinstance(node, source.DECLARATIONS)]
    if source.split_tests(loose):
        # Test functions need the constants too, so only what first asserts, and the rest, moves.
        moved = loose[next(n for n, node in enumerate(loose) if source.split_tests([node])) :]
        return source.without(text, moved), [*source.split_tests(moved), *calls, *cases]
    return text, [*calls, *cases]


def _call(node: ast.stmt, arguments: int, file_name: str) -> list[str]:
    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    if not is_function or not getattr(node, "name", "").startswith("test"):
        return []
    if not isinstance(node, ast.FunctionDef) or len(node.args.args) > arguments:
        raise SelfdebugError(
            f"{file_name}, line {node.lineno}: a test here takes no fixture or parameter and is "
            "not async; write it as a plain function, or use `selfdebug fix`"
        )
    return [f"{node.name}()"]
