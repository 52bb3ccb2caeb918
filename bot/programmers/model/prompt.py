"""The opening of the programmer's conversation."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from string import Template

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.context import pack_context
from selfdebug.bot.diagnosis.tokens import clip_and_fence, estimate_tokens
from selfdebug.bot.programmers.model.checkpoint import Goal
from selfdebug.bot.records.run import Round
from selfdebug.sandbox.languages.registry import language_for_path

_FRAME_TOKENS = 100
_MAX_SUMMARY = 240
_MIN_SECTION_TOKENS = 400
# How much a section may take, beside context_tokens for the evidence.
_SHARES = {
    "findings": 0.15,
    "change": 0.1,
    "change_diff": 0.25,
    "precedents": 0.1,
    "guidance": 0.5,
    "earlier_patch": 0.25,
    "earlier_attempts": 0.1,
}


def render(name: str, **values: object) -> str:
    """A file of `prompts/`, filled in. Raises KeyError if a variable is not given."""
    file = files("selfdebug.bot.programmers.model") / "prompts" / f"{name}.md"
    return Template(file.read_text("utf-8")).substitute(values).strip()


@dataclass(frozen=True, kw_only=True)
class Brief:
    """What an opening is made from."""

    goal: Goal
    bug: Bug
    earlier: Sequence[Round] = ()
    """The rounds of other conversations."""
    context_tokens: int
    fills_context: bool = False
    """Show all the code that fits, even to a model that could look it up."""
    writes_text: bool = False
    """The model answers in plain text, and calls no tool."""
    how: str = ""
    """How to hand in the work, for an agent that has tools of its own."""


def build_opening(
    brief: Brief, *, room: int | None, is_small: bool, redact: Callable[[str], str]
) -> tuple[str, str]:
    """The system prompt and the first message. `room` is the most that they may take."""
    how = brief.how or render("in_text" if brief.writes_text else "with_tools")
    instructions = render(f"role_{brief.goal}", repo=_kind_of_repo(brief.bug), how=how)
    if is_small:
        instructions = render(f"brief_{brief.goal}")
    texts = {name: redact(text) for name, text in _sections(brief).items() if text}
    sizes = {
        name: min(
            estimate_tokens(text),
            max(_MIN_SECTION_TOKENS, int(brief.context_tokens * _SHARES[name])),
        )
        + _FRAME_TOKENS
        for name, text in texts.items()
    }
    closing = render("fresh_start") if brief.earlier else ""

    evidence = brief.context_tokens
    if room is not None:
        free = max(0, room - estimate_tokens(instructions + closing) - 10)
        # The evidence gives way to the other sections, but keeps half of the room.
        evidence = min(evidence, max(free // 2, free - sum(sizes.values())))
        scale = min(1, (free - evidence) / max(1, sum(sizes.values())))
        sizes = {name: int(size * scale) for name, size in sizes.items()}
    context = pack_context(
        brief.bug,
        evidence,
        fill=brief.fills_context or brief.writes_text or is_small,
        whole_notes=room is None,
    )
    sections = [_section(name, text, sizes[name]) for name, text in texts.items()]
    return instructions, "\n\n".join(filter(None, [redact(context), *sections, closing]))


def _kind_of_repo(bug: Bug) -> str:
    """By the files, not the recipe: one that runs `make test` does not know its language."""
    failing = [test.path for group in bug.failures[:1] for test in group]
    for paths in (failing, [s.path for s in bug.suspects[:1]], bug.test_files or bug.tree.paths):
        languages = (language_for_path(path) for path in sorted(paths))
        if names := Counter(language.name for language in languages if language):
            return f"{names.most_common(1)[0][0]} repo"
    return "repo"


def _sections(brief: Brief) -> dict[str, str]:
    bug, change = brief.bug, brief.bug.task.change
    return {
        "findings": "\n\n".join(f"{f.summary}\n{f.details}".strip() for f in bug.findings),
        "change": f"{change.title}\n\n{change.description}".strip() if change else "",
        "change_diff": bug.change_diff,
        "precedents": "\n\n".join(bug.task.precedents),
        "guidance": bug.task.guidance.strip(),
        "earlier_patch": bug.task.earlier_patch,
        "earlier_attempts": "\n".join(map(_one_line, brief.earlier)),
    }


def _section(name: str, text: str, tokens: int) -> str:
    language = "diff" if name in ("change_diff", "earlier_patch") else ""
    block = clip_and_fence(text, tokens - estimate_tokens(render(name, text="")) - 2, language)
    return render(name, text=block) if block else ""


def _one_line(attempt: Round) -> str:
    idea, result = (
        " ".join(text.split())[:_MAX_SUMMARY]
        for text in (attempt.explanation.partition(". ")[0], attempt.summary or attempt.verdict)
    )
    return f"{attempt.number}. {idea} -> {result}" if idea else f"{attempt.number}. {result}"
