"""Takes the reasoning, the requirements and the code out of a model's reply."""

import re
import textwrap
from dataclasses import dataclass

from selfdebug.bot.solve.problem import Problem
from selfdebug.bot.solve.source import defined, remove_example_calls, try_parse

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
class Reply:
    code: str = ""
    """Empty if the reply has none."""
    explanation: str = ""
    requirements: tuple[str, ...] = ()
    """As the model wrote them: unchecked."""


def read_reply(text: str, problem: Problem, *, keep_examples: bool = False) -> Reply:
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
    return Reply(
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
