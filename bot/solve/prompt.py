"""The prompt: the task, and to debug, only the last code and its error."""

import ast
from dataclasses import dataclass
from importlib.resources import files

from selfdebug.bot.evidence.tokens import fence
from selfdebug.bot.records.run import Message
from selfdebug.bot.solve.method import Method, Module
from selfdebug.bot.solve.problem import Problem
from selfdebug.bot.solve.source import first_call, signature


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
    instructions = (files("selfdebug.bot.solve") / "prompts" / f"{name}.md").read_text("utf-8")
    task = task_text(problem, converted=Module.SIGNATURE_CONVERSION not in method.without)
    prompt = [Message("system", instructions.strip()), Message("user", task)]
    if last:
        answer = fence(last.code, "python") if last.code else "(no code)"
        prompt += [Message("assistant", answer), Message("user", last.feedback)]
    return prompt
