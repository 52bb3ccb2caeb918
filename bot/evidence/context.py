"""Packs what is known about a case into Markdown, within a budget of tokens."""

from collections.abc import Callable
from pathlib import PurePosixPath

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.evidence.errors import describe_failures, list_failures
from selfdebug.bot.evidence.excerpts import printable
from selfdebug.bot.evidence.grammars import language_of
from selfdebug.bot.evidence.shown_code import suspect_code
from selfdebug.bot.evidence.shown_tests import failing_tests, model_test
from selfdebug.bot.evidence.sources import Sources
from selfdebug.bot.evidence.tokens import clip_and_fence, estimate_tokens, fence

_FENCE_TOKENS = 6
_MOST_OTHER_GROUPS = 8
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
    before = [
        section("Issue", issue_share, lambda n: _issue(case, n)),
        section("Test command", 0.08, lambda n: _block(case.test_command, min(n, 100), "sh")),
        section("Failing tests", error_share, lambda n: _first_group(case, n)),
        section("Other groups of failures", 0.07, lambda n: _other_groups(case, n)),
        section("Source of the failing tests", 0.18, lambda n: failing_tests(case, sources, n)),
        section("An existing test file, as a model", 0.12, lambda n: model_test(case, sources, n)),
    ]
    after = [
        section("The repo's AGENTS.md", 0.08, lambda n: _block(_agent_notes(case), n, "markdown")),
        section("Files", 0.03, lambda n: _file_list(case, n)),
    ]
    code = section("Suspect code", 1, lambda n: suspect_code(case, sources, n))
    return "\n\n".join(filter(None, [*before, code, *after]))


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


def _first_group(case: Case, tokens: int) -> str:
    if not case.failures:
        return ""
    goal = _GOAL if len(case.failures) > 1 else ""
    tokens -= estimate_tokens(goal)
    return goal + _block(describe_failures(case.failures[0], tokens - _FENCE_TOKENS), tokens)


def _other_groups(case: Case, tokens: int) -> str:
    others = case.failures[1:]
    shown = others[: min(_MOST_OTHER_GROUPS, max(1, tokens // 80))]
    parts = [
        f"Group {number}:\n{list_failures(group, (tokens - 20) // len(shown) - 5)}"
        for number, group in enumerate(shown, 2)
    ]
    if len(others) > len(shown):
        parts.append(f"... and {len(others) - len(shown)} more groups")
    return _block("\n".join(parts), tokens)


def _agent_notes(case: Case) -> str:
    """The root's AGENTS.md, then those on the way to the first suspect."""
    folders = PurePosixPath(case.suspects[0].path if case.suspects else "file").parents
    notes = (case.tree.text(str(folder / "AGENTS.md")) for folder in reversed(folders))
    return "\n\n".join(filter(None, notes))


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
