"""What the model is told, and how its reply is read."""

import ast
import re
import textwrap
from dataclasses import dataclass
from importlib.resources import files

from selfdebug.bot.diagnosis.tokens import clip, fence
from selfdebug.bot.records.run import Message
from selfdebug.bot.research.solve.problem import Method, Module, Problem, Report, Result
from selfdebug.bot.research.solve.source import (
    defined,
    first_call,
    remove_example_calls,
    signature,
    source_of_test,
    try_parse,
)
from selfdebug.bot.sanitize import single_line

# The prompt: the task, and to debug, only the last code and its error.


@dataclass(frozen=True)
class Failed:
    code: str
    feedback: str
    test: str = ""
    """The test that the feedback quotes."""


def task_text(problem: Problem, *, converted: bool = True) -> str:
    """A task that shows no signature gets one from its first test, without the expected value."""
    if problem.stub or f"def {problem.entry_point}(" in problem.text:
        return problem.text
    calls = (first_call(test, {problem.entry_point}) for test in (*problem.tests, problem.setup))
    if not (call := next(filter(None, calls), None)):
        return problem.text
    if not converted:
        return f"{problem.text}\nIt is called like this: {ast.unparse(call)}"
    return f"{problem.text}\nIts signature: {signature(call)}"


def build_prompt(problem: Problem, last: Failed | None, method: Method) -> list[Message]:
    name = "plain" if Module.PROMPT_INFERENCE in method.without else "fix" if last else "write"
    instructions = (files("selfdebug.bot.research.solve") / "prompts" / f"{name}.md").read_text(
        "utf-8"
    )
    task = task_text(problem, converted=Module.SIGNATURE_CONVERSION not in method.without)
    prompt = [Message("system", instructions.strip()), Message("user", task)]
    if last:
        answer = fence(last.code, "python") if last.code else "(no code)"
        prompt += [Message("assistant", answer), Message("user", last.feedback)]
    return prompt


# PyCapsule's error handler: one failure, with as much of it as its kind makes useful.

PART_TOKENS = 200
_RUNAWAY = "Look for a loop or a recursion that never ends, or use a quicker method."
_ADVICE = {
    "AssertionError": "The result is wrong. Change the logic.",
    "NameError": "Check the names against the task, and define or import each one that you use.",
    "RecursionError": "Make sure that the recursion ends, or use a loop.",
    "Timeout": _RUNAWAY,
    "OutOfMemory": _RUNAWAY,
    "Exit": "Return the result, and do not exit.",
    "SystemExit": "Return the result, and do not exit.",
    "EOFError": "Take the input as arguments: there is nothing to read.",
    "ModuleNotFoundError": "That package is not to be had. Do without it.",
}
_WITHOUT_TRACE = ("NameError", "RecursionError")


def feedback(report: Report, setup: str = "", *, refined: bool = True) -> str:
    """About the first failure; empty if there is none. Unrefined, it is the bare traceback."""
    if not report.failures:
        return ""
    first = report.failures[0]
    if not refined:
        return fence(clip(f"{first.trace}\n{first.message}".strip(), 4 * PART_TOKENS))
    if first.loading:
        parts = ["The code fails before any test runs:"]
    else:
        count = f"{len(report.failures)} of {len(report.results)}"
        test = source_of_test(first.test, setup)
        parts = [f"{count} tests did not pass. The first:", _block(test, "python")]
    if first.got:
        parts.append(f"The left side is {first.got}")
    else:
        parts.append(_block(_error(first)))
    return "\n".join([*parts, _ADVICE.get(first.kind, f"Remove the cause of the {first.kind}.")])


def summary(report: Report) -> str:
    """The first failure in one line, the same whenever the failure is."""
    first = report.failures[0]
    what = f"got {first.got}" if first.got else first.message
    return single_line(what if first.loading else f"{single_line(first.test, 200)}: {what}")


def _error(failure: Result) -> str:
    is_only_the_test = failure.trace.count("\n") == 1 and failure.trace.startswith('File "test.py"')
    if failure.kind in _WITHOUT_TRACE or is_only_the_test:
        return failure.message
    return f"{failure.trace}\n{failure.message}".strip()


def _block(text: str, language: str = "") -> str:
    return fence(clip(text, PART_TOKENS), language)


# Takes the reasoning, the requirements and the code out of a model's reply.

_BLOCK = re.compile(
    r"^[^\n`]{0,200}?(?P<ticks>`{3,20}|~{3,20})[ \t]*(?P<language>[\w+-]{0,20})[ \t]*\n"
    r"(?P<code>.*?)(?:(?P=ticks)[ \t]*$|\Z)",
    re.MULTILINE | re.DOTALL,
)
_REQUIREMENTS = re.compile(
    r"^[#* ]{0,8}Requirements[*: ]{0,6}(?:(?<=[:* ])|$)\n{0,2}((?:[^\n#].*\n?)*)",
    re.MULTILINE | re.IGNORECASE,
)
_HEADING = re.compile(r"^[#* ]{0,8}(Reasoning|Code)[*: ]{0,6}$", re.MULTILINE | re.IGNORECASE)
_PYTHON = ("", "py", "python", "python3")


@dataclass(frozen=True, kw_only=True)
class CodeReply:
    code: str = ""
    """Empty if the reply has none."""
    explanation: str = ""
    requirements: tuple[str, ...] = ()
    """As the model wrote them: unchecked."""


def read_reply(text: str, problem: Problem, *, keep_examples: bool = False) -> CodeReply:
    text = text.replace("\r\n", "\n")
    blocks = list(_BLOCK.finditer(text))
    codes = [block["code"] for block in blocks if block["language"].lower() in _PYTHON]
    prose = text[: blocks[0].start("ticks")] if blocks else text
    code = _choose([_whole(code, problem) for code in codes or [text]], problem)
    if not codes:
        is_code = bool(defined(code)) and try_parse(code)
        code, prose = (code, "") if is_code else ("", prose)
    listed = _REQUIREMENTS.search(prose)
    words = re.findall(r"[A-Za-z][\w.-]*", listed[1]) if listed else []
    return CodeReply(
        code=code if keep_examples or not code else remove_example_calls(code, problem.entry_point),
        explanation=_HEADING.sub("", _REQUIREMENTS.sub("", prose)).strip(),
        requirements=tuple(words),
    )


def _whole(code: str, problem: Problem) -> str:
    """A body alone continues the task's stub."""
    if not code.strip():
        return ""
    code = code.strip("\n").rstrip() + "\n"
    flush = textwrap.dedent(code)
    if problem.stub and code[0] in " \t" and problem.entry_point not in defined(flush):
        return problem.stub + code
    return flush if code[0] in " \t" else code


def _choose(codes: list[str], problem: Problem) -> str:
    """The last block that defines the function: a reply may first quote the wrong code."""
    name = re.escape(problem.entry_point) or r"\w+"
    for pattern in (rf"^(async def|def|class) {name}\b", r"^(async def|def|class) "):
        if found := [code for code in codes if re.search(pattern, code, re.MULTILINE)]:
            return found[-1]
    return codes[0]
