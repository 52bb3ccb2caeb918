"""Rates a programmer on a folder of red repos."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import median

from selfdebug.bot.config import Config, load_config
from selfdebug.bot.diagnosis.bug import Bug, Suspect
from selfdebug.bot.diagnosis.context import lines_shown, pack_context
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.programmers.edits.apply import apply_edits
from selfdebug.bot.programmers.edits.draft import EditError
from selfdebug.bot.recorder import Observer, Recorder
from selfdebug.bot.records.run import Outcome, Reason, RunRecord
from selfdebug.bot.records.store import failed_record
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.loop import repair
from selfdebug.bot.repair.workspace import Workspace
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.settings import Settings
from selfdebug.bot.text import decode, line_opcodes
from selfdebug.sandbox.contract import Changes
from selfdebug.sandbox.encoding import decode_text
from selfdebug.sandbox.languages.python.syntax import parse_python
from selfdebug.sandbox.results import Lines

MAX_DIFF_BYTES = 1024 * 1024


@dataclass(frozen=True)
class RedRepo:
    root: Path
    real_fix: str | None
    """A unified diff."""


def find_cases(folder: Path) -> list[RedRepo]:
    """Each subfolder that is a git repo, by name, with the NAME.diff that lies beside it."""
    try:
        roots = sorted(path for path in folder.iterdir() if (path / ".git").exists())
    except OSError as error:
        raise SelfdebugError(
            f"cannot list {folder}: {error.strerror}; give a folder of red git repos"
        ) from error
    if not roots:
        is_repo = (folder / ".git").exists()
        remedy = "give the folder that holds it" if is_repo else "put one red repo in each"
        raise SelfdebugError(f"no subfolder of {folder} is a git repo; {remedy}")
    return [RedRepo(root, _read_diff(folder / f"{root.name}.diff")) for root in roots]


def _read_diff(path: Path) -> str | None:
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            data = file.read(MAX_DIFF_BYTES + 1)
    except OSError as error:
        raise SelfdebugError(f"cannot read {path}: {error.strerror}; make it readable") from error
    if len(data) > MAX_DIFF_BYTES:
        raise SelfdebugError(f"{path} is larger than 1 MiB; keep only the fix in it")
    try:
        return decode_text(data)
    except UnicodeError as error:
        raise SelfdebugError(f"{path} {error}") from error


# Comparing with the real fix

BUDGETS = (2000, 4000, 8000)


@dataclass(frozen=True)
class ChangedLines:
    path: str
    lines: range
    """Of the red file. If empty, lines are added just before its start."""

    def is_within(self, shown: Lines) -> bool:
        lines = shown.get(self.path, frozenset())
        if self.lines:
            return lines.issuperset(self.lines)
        return not lines.isdisjoint((self.lines.start - 1, self.lines.start))

    def touches(self, suspect: Suspect) -> bool:
        first, last = self.lines.start, self.lines.stop - 1
        if not self.lines:
            first, last = last, first
        return (
            suspect.path == self.path and suspect.first_line <= last and first <= suspect.last_line
        )


class Truth:
    """The real fix, less what it does to tests. Raises EditError if the diff does not apply."""

    def __init__(self, case: Bug, diff: str) -> None:
        self._case = case
        self.changes = self._changes_of(diff)

    @cached_property
    def edits(self) -> tuple[ChangedLines, ...]:
        return tuple(self._edits())

    def rank(self, suspects: Iterable[Suspect]) -> int | None:
        ranked = enumerate(suspects, 1)
        return next((n for n, each in ranked if any(e.touches(each) for e in self.edits)), None)

    def is_within(self, shown: Lines) -> bool:
        return bool(self.edits) and all(edit.is_within(shown) for edit in self.edits)

    def is_in_prompt(self, tokens: int) -> bool:
        return self.is_within(lines_shown(pack_context(self._case, tokens)))

    def equals(self, diff: str) -> bool:
        """In Python files, comments and layout do not count."""
        try:
            return _meaning(self._changes_of(diff)) == _meaning(self.changes)
        except EditError:
            return False

    def _changes_of(self, diff: str) -> Changes:
        changes = apply_edits(diff, self._case.tree)
        return {path: file for path, file in changes.items() if path not in self._case.test_files}

    def _edits(self) -> Iterator[ChangedLines]:
        for path, file in self.changes.items():
            if (old := self._case.tree.text(path)) is None:
                continue
            new = decode(file.data) if file else ""
            for tag, start, end, _, _ in line_opcodes(old.split("\n"), new.split("\n")):
                if tag != "equal":
                    yield ChangedLines(path, range(start + 1, end + 1))


def _meaning(changes: Changes) -> dict[str, str | None]:
    meanings: dict[str, str | None] = {}
    for path, file in changes.items():
        text = decode(file.data) if file else None
        module = parse_python(text) if text is not None and path.endswith(".py") else None
        meanings[path] = ast.dump(module) if module else text
    return meanings


# Ratings and totals


@dataclass(frozen=True, kw_only=True)
class Comparison:
    rank: int | None
    """Of the first suspect that the real fix touches."""
    in_prompt: dict[int, bool]
    """By budget of tokens: is every line that the real fix changes shown?"""
    same_patch: bool


@dataclass(frozen=True, kw_only=True)
class Rating:
    name: str
    run: str
    outcome: Outcome | None
    reason: Reason | None
    message: str
    programmer: str
    model: str
    rounds: int
    tokens: int
    """Without those from the server's cache."""
    review_tokens: int = 0
    """The reviewer's part of `tokens`."""
    seconds: float
    real_fix: Comparison | None = None
    warning: str = ""


@dataclass(frozen=True, kw_only=True)
class Totals:
    cases: int
    fixed: int
    needs_review: int
    errors: int
    rounds: int
    tokens: int
    median_seconds: float
    compared: int
    """The counts below are out of these."""
    ranked_first: int
    ranked_top_five: int
    in_prompt: dict[int, int]
    same_patch: int


def rate(repo: RedRepo, settings: Settings, observer: Observer) -> Rating:
    """A whole repair. The real fix is read only after it."""
    root = repo.root.resolve()
    try:
        config = load_config(root)
    except SelfdebugError as error:
        return rating_of(repo.root.name, failed_record(str(root), error))
    with Workspace(root, for_rating(config, settings), settings, observer) as workspace:
        record = repair(workspace, Task())
        rating = rating_of(repo.root.name, record)
        if repo.real_fix is None or record.cause is None:
            return rating
        case = workspace.reproduce(Task(), Recorder.unsaved(root.name)).bug
        try:
            truth = Truth(case, repo.real_fix)
        except EditError as error:
            cause = single_line(str(error).partition("\n")[0]).rstrip(".")
            remedy = "make it with `git diff`, from the red tree to the fixed one"
            return replace(rating, warning=f"{repo.root.name}.diff is no fix ({cause}); {remedy}")
        return replace(rating, real_fix=compare(case, truth, record.diff if record.proof else ""))


def for_rating(config: Config, settings: Settings) -> Config:
    """A case's own choice of programmer would credit one model with another's work."""
    return config.overridden(programmer="model" if settings.model else "search", stronger_model="")


def compare(case: Bug, truth: Truth, diff: str) -> Comparison:
    return Comparison(
        rank=truth.rank(case.suspects),
        in_prompt={tokens: truth.is_in_prompt(tokens) for tokens in BUDGETS},
        same_patch=truth.equals(diff),
    )


def total(ratings: Sequence[Rating]) -> Totals:
    compared = [rating.real_fix for rating in ratings if rating.real_fix]
    ranks = [each.rank for each in compared if each.rank]
    return Totals(
        cases=len(ratings),
        fixed=sum(rating.outcome is Outcome.FIXED for rating in ratings),
        needs_review=sum(rating.reason is Reason.NEEDS_REVIEW for rating in ratings),
        errors=sum(rating.outcome is Outcome.ERROR for rating in ratings),
        rounds=sum(rating.rounds for rating in ratings),
        tokens=sum(rating.tokens for rating in ratings),
        median_seconds=median([rating.seconds for rating in ratings] or [0]),
        compared=len(compared),
        ranked_first=ranks.count(1),
        ranked_top_five=sum(rank <= 5 for rank in ranks),
        in_prompt={n: sum(each.in_prompt[n] for each in compared) for n in BUDGETS},
        same_patch=sum(each.same_patch for each in compared),
    )


def rating_of(name: str, record: RunRecord) -> Rating:
    return Rating(
        name=name,
        run=record.id,
        outcome=record.outcome,
        reason=record.reason,
        message=record.message,
        programmer=record.programmer,
        model=record.model,
        rounds=len(record.rounds),
        tokens=record.usage.tokens,
        review_tokens=record.review_usage.tokens,
        seconds=record.seconds,
    )
