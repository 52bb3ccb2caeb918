"""Keeps a run's conversation and files on disk, so that `fix --resume` can go on from there."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.patch import Patch
from selfdebug.bot.records.run import Message, Review
from selfdebug.bot.records.store import writing
from selfdebug.sandbox.contract import Changes, File

Goal = Literal["fix", "test"]
_Files = dict[str, tuple[str, bool] | None]
"""Each file's bytes as Latin-1, and whether it is executable."""


@dataclass(frozen=True, kw_only=True)
class Progress:
    """All that it takes to go on with a conversation."""

    messages: tuple[Message, ...] = ()
    changes: Changes


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    goal: Goal
    model: str
    progress: Progress
    news: str = ""
    """What the model is told first when it goes on. It is not stored."""


@dataclass(frozen=True, kw_only=True)
class Kept:
    """The best patch that passed, which a stop must not lose."""

    files: _Files
    rest: Patch
    """Without its files, which JSON cannot carry as they are."""
    doubts: tuple[str, ...]
    review: Review | None

    @property
    def patch(self) -> Patch:
        return replace(self.rest, changes=_decoded(self.files))


@dataclass(frozen=True, kw_only=True)
class _Stored:
    tree: str
    goal: Goal
    model: str
    messages: tuple[Message, ...]
    changes: _Files
    issue_test: _Files
    kept: Kept | None


@dataclass(kw_only=True)
class Checkpoints:
    """One file for each run, which every step of the conversation replaces."""

    folder: Path
    run_id: Callable[[], str]
    tree: Callable[[], str]
    """The git hash of the unpatched tree."""
    issue_test: Changes = field(default_factory=dict)
    resumed: Checkpoint | None = None
    kept: Kept | None = None
    _last: Checkpoint | None = None

    @property
    def finished_test(self) -> Changes:
        """An issue's test, if the run that is resumed got past writing it."""
        return self.issue_test if self.resumed and self.resumed.goal == "fix" else {}

    def take(self, goal: Goal) -> Checkpoint | None:
        """Where the earlier run stopped. Only one conversation gets it."""
        if self.resumed is None or self.resumed.goal != goal:
            return None
        taken, self.resumed = self.resumed, None
        return taken

    def keep(self, patch: Patch, doubts: tuple[str, ...], review: Review | None) -> None:
        rest = replace(patch, changes={}, alternatives=())
        self.kept = Kept(files=_encoded(patch.changes), rest=rest, doubts=doubts, review=review)
        if self._last:
            self.save(self._last)

    def save(self, checkpoint: Checkpoint) -> None:
        self._last = checkpoint
        stored = _Stored(
            tree=self.tree(),
            goal=checkpoint.goal,
            model=checkpoint.model,
            messages=checkpoint.progress.messages,
            changes=_encoded(checkpoint.progress.changes),
            issue_test=_encoded(self.issue_test),
            kept=self.kept,
        )
        # A full disk must not stop the run. The recorder warns of it.
        with suppress(SelfdebugError), writing(self._path(self.run_id())) as draft:
            draft.write_text(json.dumps(asdict(stored)), encoding="ascii")

    def resuming(self, run_id: str, news: str) -> "Checkpoints":
        try:
            document = json.loads(self._path(run_id).read_bytes())
            stored = TypeAdapter(_Stored).validate_python(document)
            changes, issue_test = _decoded(stored.changes), _decoded(stored.issue_test)
        except (OSError, ValueError, RecursionError) as error:
            raise SelfdebugError(
                f"run {run_id} left no conversation to go on with; leave out --resume"
            ) from error
        if stored.tree != self.tree():
            raise SelfdebugError(
                f"the repo's files have changed since run {run_id}; restore them, or leave out "
                "--resume"
            )
        progress = Progress(messages=stored.messages, changes=changes)
        resumed = Checkpoint(goal=stored.goal, model=stored.model, progress=progress, news=news)
        return replace(self, issue_test=issue_test, resumed=resumed, kept=stored.kept)

    def holds(self, run_id: str) -> bool:
        return self._path(run_id).exists()

    def forget(self, run_id: str) -> None:
        with suppress(OSError):
            self._path(run_id).unlink()

    def _path(self, run_id: str) -> Path:
        return self.folder / f"{run_id}.json"


def _encoded(changes: Changes) -> _Files:
    return {
        path: (file.data.decode("latin-1"), file.executable) if file else None
        for path, file in changes.items()
    }


def _decoded(files: _Files) -> Changes:
    return {
        path: File(file[0].encode("latin-1"), file[1]) if file else None
        for path, file in files.items()
    }
