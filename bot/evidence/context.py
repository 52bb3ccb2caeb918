"""Packs what is known about a case into Markdown, within a budget of tokens."""

from collections.abc import Callable
from pathlib import PurePosixPath

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.evidence.errors import describe_failures, list_failures
from selfdebug.bot.evidence.excerpts import Excerpts, printable
from selfdebug.bot.evidence.outline import Shape, Unit, unit_at
from selfdebug.bot.evidence.sources import Sources
from selfdebug.bot.evidence.textsearch import search
from selfdebug.bot.evidence.tokens import clip_and_fence, estimate_tokens, fence

_FENCE_TOKENS = 6
_MOST_TESTS = 4
_MOST_OTHER_GROUPS = 8
_MOST_TEST_FILES = 300
_LEADERS = 3
_WORTH_SHOWING = 0.12
"""As a share of the best suspect's score. Code below it would only distract."""
_SMALL_FILE_TOKENS = 400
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
        section("Source of the failing tests", 0.18, lambda n: _tests(case, sources, n)),
        section("An existing test file, as a model", 0.12, lambda n: _model(case, sources, n)),
    ]
    after = [
        section("The repo's AGENTS.md", 0.08, lambda n: _block(_agent_notes(case), n, "markdown")),
        section("Files", 0.03, lambda n: _file_list(case, n)),
    ]
    code = section("Suspect code", 1, lambda n: _code(case, sources, n))
    return "\n\n".join(filter(None, [*before, code, *after]))


def _block(text: str, tokens: int, language: str = "") -> str:
    return clip_and_fence(text, tokens, language) if text.strip() else ""


def _issue(case: Case, tokens: int) -> str:
    issue = case.task.issue
    if issue is None:
        return ""
    whole = issue.text if issue.text.startswith(issue.title) else f"{issue.title}\n\n{issue.text}"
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


def _tests(case: Case, sources: Sources, tokens: int) -> str:
    """The tests of the first group, with the helpers and fixtures in their tracebacks."""
    wanted: dict[tuple[str, Unit], dict[int, float]] = {}
    for failure in case.failures[0][:50] if case.failures else ():
        if failure.path in case.test_files and (test := sources.test_of(failure)):
            wanted.setdefault((failure.path, test), {})
        for frame in failure.frames:
            if frame.path in case.test_files and (
                unit := unit_at(sources.units(frame.path), frame.line)
            ):
                wanted.setdefault((frame.path, unit), {})[frame.line] = 1
    excerpts = Excerpts(sources, tokens)
    for (path, unit), interest in list(wanted.items())[:_MOST_TESTS]:
        excerpts.add_unit(path, unit, interest, tokens * 2 // 3 if len(wanted) > 1 else tokens)
    for path, _ in list(wanted)[:1]:
        excerpts.add_imports(path)
    return excerpts.render()


def _model(case: Case, sources: Sources, tokens: int) -> str:
    """The start of the test file nearest to the issue, while no test reproduces it."""
    if case.failures or case.task.issue is None:
        return ""
    paths = sorted(p for p in case.test_files if p.endswith(".py") and "conftest" not in p)
    names = [f"{PurePosixPath(s.path).stem} {s.name}" for s in case.suspects[:3]]
    query = "\n".join([*names, case.task.issue.title, case.task.issue.text[:5000]])
    paths.sort(key=lambda path: not any(name.split()[0] in path for name in names))
    paths = [path for path in paths[:_MOST_TEST_FILES] if sources.lines(path)]
    if not paths:
        return ""
    matches = search(query, ((path, "\n".join(sources.lines(path))) for path in paths))
    path = paths[max(matches, key=matches.__getitem__, default=0)]
    excerpts = Excerpts(sources, min(tokens, 500))
    for unit in sources.units(path):
        if not excerpts.add(path, range(1, unit.last_line + 1)):
            break
    return excerpts.render() or printable(path)


def _code(case: Case, sources: Sources, tokens: int) -> str:
    """Excerpts run in the order of their file, so a first line gives the ranking."""
    leaders = [f"{s.name[:60]} (line {s.first_line})" for s in case.suspects[:_LEADERS]]
    ranking = f"Likeliest first: {printable(', '.join(leaders))}.\n\n" if tokens >= 500 else ""
    excerpts = Excerpts(sources, tokens - estimate_tokens(ranking))
    for rank, suspect in enumerate(case.suspects):
        if rank >= _LEADERS and suspect.score < _WORTH_SHOWING * case.suspects[0].score:
            break
        path = suspect.path
        around = unit_at(sources.units(path), suspect.first_line)
        classes = around.classes if around else ()
        unit = Unit(Shape.STATEMENT, suspect.first_line, suspect.last_line, (), classes)
        # No suspect may crowd out the next ones, and the likelier get more room.
        most = max(tokens // (rank + 3), min(tokens, 400))
        if excerpts.add_unit(path, unit, suspect.line_scores, most) and rank < _LEADERS:
            excerpts.add_imports(path)
            whole = range(1, len(sources.lines(path)) + 1)
            excerpts.add(path, whole, min(_SMALL_FILE_TOKENS, tokens // 8))
    code = excerpts.render()
    return code and ranking + code


def _agent_notes(case: Case) -> str:
    """The root's AGENTS.md, then those on the way to the first suspect."""
    folders = PurePosixPath(case.suspects[0].path if case.suspects else "file").parents
    notes = (case.tree.text(str(folder / "AGENTS.md")) for folder in reversed(folders))
    return "\n\n".join(filter(None, notes))


def _file_list(case: Case, tokens: int) -> str:
    """Python files, those beside the suspects first."""
    near = {suspect.path.rpartition("/")[0] for suspect in case.suspects[:3]}
    paths = sorted(
        (path for path in case.tree.paths if path.endswith(".py")),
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
