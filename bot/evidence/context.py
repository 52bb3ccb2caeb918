"""Packs what is known about a case into Markdown, within a budget of tokens."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.evidence.errors import describe_failures, list_failures
from selfdebug.bot.evidence.excerpts import lines_shown, printable
from selfdebug.bot.evidence.grammars import language_of
from selfdebug.bot.evidence.shown_code import suspect_code
from selfdebug.bot.evidence.shown_outline import outline_of_the_rest
from selfdebug.bot.evidence.shown_tests import failing_tests, model_test
from selfdebug.bot.evidence.shown_values import frames_with_values, local_values
from selfdebug.bot.evidence.sources import Sources
from selfdebug.bot.evidence.tokens import clip_and_fence, estimate_tokens, fence
from selfdebug.sandbox.results import TestResult

_FENCE_TOKENS = 6
_MOST_OTHER_GROUPS = 8
_VALUES_SHARE = 0.04
_OUTLINE_SHARE = 0.03
_ROOMY = 3000
_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-f]{6,16}\b|(?<= id=')\d{8,20}(?=')")
_GOAL = (
    "The failures are grouped by likely cause. The goal is to turn one whole group green, "
    "best this first one, and to break no passing test.\n"
)

Writer = Callable[[int], str]
"""Writes a section's body within so many tokens."""


def pack_context(case: Case, tokens: int) -> str:
    """Each section may use a share of the budget, and the suspect code gets all that is left."""
    sources = Sources(case.tree)
    room = tokens

    def section(title: str, share: float, write: Writer) -> str:
        nonlocal room
        heading = f"## {title}\n"
        allowed = min(room, int(tokens * share)) - estimate_tokens(heading + "\n\n")
        body = write(allowed) if allowed > 0 else ""
        if not body or estimate_tokens(body) > allowed:
            return ""
        room -= estimate_tokens(f"{heading}{body}\n\n")
        return heading + body

    # A small budget goes mostly to the error, as nothing can be done without it.
    error_share = 0.2 if tokens >= 2000 else 0.4
    issue_share = 0.15 if case.failures else 0.35
    notes = section("The repo's AGENTS.md", 0.08, lambda n: _agent_notes(case, n))
    before = [
        section("Issue", issue_share, lambda n: _issue(case, n)),
        section("Test command", 0.08, lambda n: _block(case.test_command, min(n, 100), "sh")),
        section("Failing tests", error_share, lambda n: _first_group(case, n)),
        section("Other groups of failures", 0.07, lambda n: _other_groups(case, n)),
        section("Source of the failing tests", 0.18, lambda n: failing_tests(case, sources, n)),
        section("An existing test file, as a model", 0.12, lambda n: model_test(case, sources, n)),
    ]
    files = section("Files", 0.02, lambda n: _file_list(case, n))
    # Values may differ from run to run, so they come last, and their length moves nothing else.
    for_values = min(room, int(tokens * _VALUES_SHARE)) if frames_with_values(case) else 0
    room -= for_values
    for_outline = int(tokens * _OUTLINE_SHARE) if tokens >= _ROOMY else 0
    code = section("Suspect code", 1, lambda n: suspect_code(case, sources, n - for_outline))
    rest = section(
        "Other definitions in those files, by line",
        2 * _OUTLINE_SHARE,
        lambda n: outline_of_the_rest(case, sources, lines_shown(code), n),
    )
    room = for_values
    values = section("Local variables at the failure", 1, lambda n: local_values(case, sources, n))
    return "\n\n".join(filter(None, [notes, *before, code, rest, files, values]))


def _block(text: str, tokens: int, language: str = "") -> str:
    return clip_and_fence(text, tokens, language) if text.strip() else ""


def _issue(case: Case, tokens: int) -> str:
    issue = case.task.issue
    if issue is None:
        return ""
    # A report that came without a title has its own start, perhaps cut short, as one.
    start = " ".join(issue.text[:2000].split()).lstrip("# ")
    repeats = start.startswith(issue.title.removesuffix("…").strip())
    whole = issue.text if repeats else f"{issue.title}\n\n{issue.text}"
    return _block(whole.strip(), tokens)


def _steady(group: Iterable[TestResult]) -> list[TestResult]:
    """Memory addresses differ from run to run. Each gets a number, so that they still compare."""
    steady = []
    for failure in group:
        seen: dict[str, str] = {}

        def number(found: re.Match[str], seen: dict[str, str] = seen) -> str:
            return seen.setdefault(found[0], str(len(seen) + 1))

        texts = {name: getattr(failure, name) for name in ("message", "details", "output")}
        changes: dict[str, Any] = {name: _ADDRESS.sub(number, text) for name, text in texts.items()}
        steady.append(replace(failure, **changes))
    return steady


def _first_group(case: Case, tokens: int) -> str:
    if not case.failures:
        return ""
    goal = _GOAL if len(case.failures) > 1 else ""
    tokens -= estimate_tokens(goal)
    return goal + _block(
        describe_failures(_steady(case.failures[0]), tokens - _FENCE_TOKENS), tokens
    )


def _other_groups(case: Case, tokens: int) -> str:
    others = case.failures[1:]
    shown = others[: min(_MOST_OTHER_GROUPS, max(1, tokens // 80))]
    parts = [
        f"Group {number}:\n{list_failures(_steady(group), (tokens - 20) // len(shown) - 5)}"
        for number, group in enumerate(shown, 2)
    ]
    if len(others) > len(shown):
        parts.append(f"... and {len(others) - len(shown)} more groups")
    return _block("\n".join(parts), tokens)


def _agent_notes(case: Case, tokens: int) -> str:
    """The root's AGENTS.md, then those on the way to the first suspect."""
    folders = PurePosixPath(case.suspects[0].path if case.suspects else "file").parents
    notes = (case.tree.text(str(folder / "AGENTS.md")) for folder in reversed(folders))
    return _block("\n\n".join(filter(None, notes)), tokens, "markdown")


def _file_list(case: Case, tokens: int) -> str:
    """Files of code, those beside the suspects first."""
    near = {suspect.path.rpartition("/")[0] for suspect in case.suspects[:3]}
    paths = sorted(
        (path for path in case.tree.paths if language_of(path)),
        key=lambda p: (p.rpartition("/")[0] not in near, p in case.test_files, p.count("/"), p),
    )
    shown: list[str] = []
    room = tokens - _FENCE_TOKENS - estimate_tokens(f"... and {len(paths)} more")
    for path in map(printable, paths):
        room -= estimate_tokens(path + "\n")
        if room < 0:
            break
        shown.append(path)
    more = [f"... and {len(paths) - len(shown)} more"] if len(shown) < len(paths) else []
    return fence("\n".join([*sorted(shown), *more])) if shown else ""
