"""LeDex's labelled conversations, and the folder that holds them. Both are stored formats."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, TypeAdapter, model_validator

from selfdebug.bot.diagnosis.tokens import fence
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.programmers.model.dialect import chat_message
from selfdebug.bot.programmers.model.endpoint import encodable
from selfdebug.bot.records.run import Message, Tool
from selfdebug.bot.records.store import writing
from selfdebug.bot.research.solve.jsonl import (
    check_version,
    read_own_rows,
    validated,
)
from selfdebug.bot.research.solve.problem import Problem
from selfdebug.bot.research.solve.prompt import task_text

# Rows with a format version

T = TypeVar("T")
FORMAT_VERSION = 1


def stamp_of(model: str) -> str:
    """Changes when a model's folder is trained anew. Empty for a name that is no such folder."""
    written = [file.stat().st_mtime_ns for file in Path(model).glob("*.safetensors")]
    return str(max(written, default=""))


def write_rows(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    with writing(path) as draft, draft.open("w", encoding="ascii") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def _write_all(path: Path, items: Iterable[T], adapter: TypeAdapter[T]) -> None:
    rows = (adapter.dump_python(item, mode="json") for item in items)
    write_rows(path, ({"format_version": FORMAT_VERSION, **row} for row in rows))


def _read_all(path: Path, adapter: TypeAdapter[T]) -> list[T]:
    items = []
    for number, row in read_own_rows(path):
        check_version(row, FORMAT_VERSION, path, number)
        items.append(validated(row, adapter, path, number))
    return items


# Samples and their folder

Side = Literal["train", "test"]
_ROLES = ("system", "user", "assistant", "tool")
_NO_NAMES = ("", "task_func")
"""BigCodeBench calls every function `task_func`."""


class Kind(StrEnum):
    SOLUTION = "solution"
    FIX = "fix"
    EXPLAINED = "explained"
    """An explanation, then a fix."""


class Fate(StrEnum):
    """What people did with the fix's pull request."""

    UNKNOWN = "unknown"
    MERGED = "merged"
    CLOSED = "closed"


@dataclass(frozen=True, kw_only=True)
class Sample:
    """With `messages` alone, it is a right answer in the usual chat format."""

    messages: tuple[Message, ...]
    task: str = ""
    bug: str = ""
    """The same for all replies about one wrong solution."""
    kind: Kind = Kind.SOLUTION
    wrong: str = ""
    code: str = ""
    passed: Annotated[float, Field(ge=0, le=1)] = 1
    """The share of the tests."""
    fate: Fate = Fate.UNKNOWN
    author: str = ""
    tools: tuple[Tool, ...] = ()
    earlier_turns: tuple[int, ...] = ()
    """The places of the answers that are learnt besides the last. LeDex's wrong one is not."""

    @model_validator(mode="before")
    @classmethod
    def _from_chat(cls, row: Any) -> Any:
        """The usual chat format nests each function, and gives the turns to skip weight 0."""
        try:
            tools = [{"description": ""} | tool["function"] for tool in row.get("tools", ())]
            turns = [_flat_turn(turn) for turn in row["messages"]]
            if not any(turn["tool_calls"] or "weight" in turn for turn in turns):
                return {**row, "tools": tools}
            answers = [at for at, turn in enumerate(turns[:-1]) if turn["role"] == "assistant"]
            learnt = [at for at in answers if turns[at].get("weight", 1)]
        except (AttributeError, KeyError, TypeError):
            return row
        return {"earlier_turns": learnt, **row, "messages": turns, "tools": tools}

    def __post_init__(self) -> None:
        roles = [message.role for message in self.messages]
        ends_well = roles[-2:] in (["user", "assistant"], ["tool", "assistant"])
        if not ends_well or not set(roles) <= set(_ROLES):
            raise ValueError(
                "`messages` must end with a user's or a tool's and then an assistant's, and may "
                "have only the role system besides"
            )
        answers = {at for at, role in enumerate(roles[:-1]) if at and role == "assistant"}
        if not answers.issuperset(self.earlier_turns):
            raise ValueError("`earlier_turns` must be the places of an assistant's answers")
        text = "".join(part for turn in turns_of(self.messages) for part in turn)
        if encodable(text) != text:
            raise ValueError("`messages` holds half of a surrogate pair")

    @property
    def prompt(self) -> tuple[Message, ...]:
        return self.messages[:-1]

    @property
    def reply(self) -> str:
        return self.messages[-1].content

    @property
    def learnt(self) -> list[int]:
        return sorted({*self.earlier_turns, len(self.messages) - 1})

    @property
    def verified(self) -> bool:
        return self.passed == 1 and self.fate is not Fate.CLOSED


def _flat_turn(turn: dict[str, Any]) -> dict[str, Any]:
    calls = [{"id": call.get("id", "")} | call["function"] for call in turn.get("tool_calls") or ()]
    return turn | {"tool_calls": calls} | ({"content": turn.get("content") or ""} if calls else {})


_SAMPLE, _PROBLEM = TypeAdapter(Sample), TypeAdapter(Problem)


def digest(*parts: object) -> str:
    """Of plain values only: a dataclass's repr changes with each new field."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


def turns_of(messages: Iterable[Message]) -> tuple[tuple[str, ...], ...]:
    return tuple(
        (turn.role, turn.content, *(call.name + call.arguments for call in turn.tool_calls))
        for turn in messages
    )


def name_of(problem: Problem) -> str:
    """Its function's, as MBPP repeats tasks under other ids."""
    return problem.id if problem.entry_point in _NO_NAMES else problem.entry_point.lower()


def side_of(name: str, test_share: float) -> Side:
    """By the task's name alone, so that no task changes sides as the data grows."""
    return "test" if int(digest(name)[:8], 16) < test_share * 16**8 else "train"


def write_samples(
    folder: Path, samples: Iterable[Sample], test_share: float, problems: Iterable[Problem] = ()
) -> dict[str, int]:
    """Of equal conversations, the one that people judged stays. Returns counts."""
    names = {problem.id: name_of(problem) for problem in problems}
    distinct: dict[tuple[Message, ...], Sample] = {}
    for sample in samples:
        if sample.messages not in distinct or sample.fate is not Fate.UNKNOWN:
            distinct[sample.messages] = sample
    counts: dict[str, int] = {}
    for side in ("train", "test"):
        chosen = [
            each
            for each in distinct.values()
            if side_of(names.get(each.task, each.task), test_share) == side
        ]
        verified = [each for each in chosen if each.verified]
        _write_all(folder / f"{side}.jsonl", chosen, _SAMPLE)
        write_rows(folder / f"{side}.chat.jsonl", map(_chat, verified))
        counts |= {
            f"{side}_tasks": len({each.task for each in chosen}),
            f"{side}_verified": len(verified),
            f"{side}_failed": len(chosen) - len(verified),
        }
    return counts


def read_samples(path: Path, side: Side) -> list[Sample]:
    """`path` is a folder of data, or one file."""
    return _read_all(path / f"{side}.jsonl" if path.is_dir() else path, _SAMPLE)


def write_tasks(folder: Path, problems: Sequence[Problem], test_share: float) -> None:
    for side in ("train", "test"):
        chosen = [problem for problem in problems if side_of(name_of(problem), test_share) == side]
        _write_all(folder / f"{side}.tasks.jsonl", chosen, _PROBLEM)


def read_tasks(folder: Path, side: Side) -> dict[str, Problem]:
    path = folder / f"{side}.tasks.jsonl"
    if not path.exists():
        raise SelfdebugError(
            f"{folder} has no tasks whose tests could run; give a folder of `learn collect`"
        )
    return {problem.id: problem for problem in _read_all(path, _PROBLEM)}


def _chat(sample: Sample) -> dict[str, object]:
    """Weight 0 tells a fine-tuning service not to learn the wrong solution."""
    turns, learnt = [chat_message(turn, {}) for turn in sample.messages], sample.learnt
    for at, turn in enumerate(turns[:-1]):
        if turn["role"] == "assistant":
            turn["weight"] = int(at in learnt)
    tools = [{"type": "function", "function": asdict(tool)} for tool in sample.tools]
    return {"messages": turns} | ({"tools": tools} if tools else {})


# The conversation: a task, a wrong solution, feedback, then a fix or an explained fix

Prompt = tuple[Message, ...]

_ROLE = Message("system", "You write Python.")
_INSTRUCTIONS = {Kind.FIX: "Send the fixed code.", Kind.EXPLAINED: "Explain the bug, then fix it."}
_FIX_START = re.compile(r"```|~~~|<<<<<<<|^--- |^diff --git |^def ", re.MULTILINE)


def solution_prompt(problem: Problem) -> Prompt:
    return _ROLE, Message("user", task_text(problem))


def refinement_prompt(problem: Problem, wrong: str, failure: str, kind: Kind) -> Prompt:
    # The wrong code and the failing test show the signature, so the bare task will do.
    return (
        _ROLE,
        Message("user", problem.text),
        Message("assistant", answer(wrong)),
        Message("user", f"Failed: {failure}\n{_INSTRUCTIONS[kind]}"),
    )


def answer(code: str, explanation: str = "") -> str:
    """`selfdebug fix` takes this form too, as a whole function."""
    return f"{explanation}\n{fence(code.strip(), 'python')}".lstrip()


def explanation_in(reply: str) -> str:
    """All that comes before the fix."""
    return _FIX_START.split(reply, maxsplit=1)[0].strip()
