"""The programmer that is the user's own coding agent: a command, run in a copy of the repo.

It runs as the user, so only a flag names it. Its task reaches it as text, and only files come
back: no git of ours runs in the copy, whose hooks and settings are the agent's.
"""

import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.errors import ModelError
from selfdebug.bot.git import REPO_VARIABLES
from selfdebug.bot.patch import Patch
from selfdebug.bot.programmers.contract import Declined, Proposal, Tools, Unusable
from selfdebug.bot.programmers.model.answer import MAX_EXPLANATION, read_answer
from selfdebug.bot.programmers.model.checkpoint import Goal
from selfdebug.bot.programmers.model.prompt import Brief, build_opening, render
from selfdebug.bot.programmers.scratch import MOST_BYTES, MOST_FILES, worth_keeping
from selfdebug.bot.records.run import Round
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.snapshot import Snapshot
from selfdebug.bot.text import decode, is_binary
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes, File
from selfdebug.sandbox.files import temporary_folder

ANSWER = "SELFDEBUG_ANSWER.md"
"""In the copy, since many agents may write nowhere else."""
_WITHHELD = (*REPO_VARIABLES, "GITHUB_TOKEN", "GH_TOKEN")
"""The token is there for selfdebug to push with, and the agent may run the repo's code."""
_POLL_SECONDS = 0.5
_READ_BYTES = 64 * 1024


class _Unreadable(Exception):
    """The copy's files make no patch. The message is feedback."""


class OutsideAgent:
    """The command runs once a round. Its files last until a fresh start."""

    def __init__(
        self,
        command: str,
        environ: Mapping[str, str],
        redact: Callable[[str], str],
        context_tokens: int,
    ) -> None:
        self._command, self._redact, self._context_tokens = command, redact, context_tokens
        self._environ = {k: v for k, v in environ.items() if k not in _WITHHELD}
        self._held = ExitStack()
        self._folder: Path | None = None
        self._changes: Changes = {}

    def propose(
        self, bug: Bug, history: Sequence[Round], tools: Tools, *, fresh_start: bool
    ) -> Proposal:
        return self._attempt("fix", bug, history, tools, fresh_start or not history)

    def write_test(self, bug: Bug, history: Sequence[Round], tools: Tools) -> Proposal:
        return self._attempt("test", bug, history, tools, not history)

    def close(self) -> None:
        self._folder, self._changes = None, {}
        self._held.close()

    def _attempt(
        self, goal: Goal, bug: Bug, history: Sequence[Round], tools: Tools, afresh: bool
    ) -> Proposal:
        if afresh or self._folder is None:
            self.close()
            self._folder = self._held.enter_context(temporary_folder())
            _copy(tools.snapshot, bug.tree, self._folder / "repo")
        folder, copy = self._folder, self._folder / "repo"
        (folder / "task.md").write_bytes(self._task(goal, bug, history, afresh).encode())
        tools.say("Running the agent")
        status = self._run(folder, tools)
        printed, written = _end_of(folder / "stdout"), _end_of(copy / ANSWER)
        with suppress(OSError):
            (copy / ANSWER).unlink()
        # What is short is a last message, and what is long is a log.
        answer = read_answer(self._redact(written or printed * (len(printed) <= MAX_EXPLANATION)))
        explanation = answer.explanation or "The agent gave no explanation."
        try:
            changes = _changes_in(copy, bug.tree, tools.snapshot)
        except (_Unreadable, OSError) as problem:
            return Unusable(feedback=self._redact(str(problem)), explanation=explanation)
        if status and changes == self._changes:
            said = self._redact(_end_of(folder / "stderr") or printed).strip()
            last = single_line(said.rpartition("\n")[2], 300) or "no output"
            raise ModelError(
                f"the agent changed nothing and exited with {status} ({last}); check --agent"
            )
        self._changes = changes
        outdated = answer.test_outdated and goal == "fix"
        if not changes or (answer.declines and not outdated):
            return Declined(explanation=explanation, test_outdated=outdated)
        return Patch(
            changes=changes, explanation=explanation, title=answer.title, test_outdated=outdated
        )

    def _task(self, goal: Goal, bug: Bug, history: Sequence[Round], afresh: bool) -> str:
        brief = Brief(
            goal=goal,
            bug=bug,
            earlier=history if afresh else (),
            context_tokens=self._context_tokens,
            how=render("outside", answer=ANSWER),
        )
        parts = [*build_opening(brief, room=None, is_small=False, redact=self._redact)]
        if not afresh:
            parts.append(render("outside_again", text=history[-1].feedback or history[-1].summary))
        # No argument can hold a NUL, and a command may pass the task on as one.
        return "\n\n".join(parts).replace("\0", "") + "\n"

    def _run(self, folder: Path, tools: Tools) -> int:
        task, copy = folder / "task.md", folder / "repo"
        with (
            task.open("rb") as stdin,
            (folder / "stdout").open("wb") as stdout,
            (folder / "stderr").open("wb") as stderr,
        ):
            process = subprocess.Popen(
                ["/bin/sh", "-c", self._command],
                cwd=copy,
                env=self._environ | {"SELFDEBUG_TASK": str(task), "PWD": str(copy)},
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(_POLL_SECONDS)
                tools.allowance()
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _copy(snapshot: Snapshot, tree: SourceTree, copy: Path) -> None:
    shutil.copytree(snapshot.folder, copy, symlinks=True)
    shutil.copytree(snapshot.history, copy / ".git")
    for path in tree.paths:  # An issue's test is in the bug's tree alone.
        if (file := tree.file(path)) and file != snapshot.tree.file(path):
            (copy / path).parent.mkdir(parents=True, exist_ok=True)
            (copy / path).write_bytes(file.data)


def _changes_in(copy: Path, tree: SourceTree, snapshot: Snapshot) -> Changes:
    found = set(_entries(copy, tree))
    changes: dict[str, File | None] = dict.fromkeys(tree.paths - found)
    new = worth_keeping(found - tree.paths - tree.opaque, tree, snapshot.folder)
    room = MOST_BYTES
    for path in sorted((found & tree.paths) | new):
        place, old = copy / path, tree.file(path)
        if place.is_symlink() or not place.is_file():
            raise _Unreadable(f"{path} is not a regular file.\nA patch can hold no other kind.")
        with place.open("rb") as stream:
            data = stream.read(max(room, len(old.data) if old else 0) + 1)
        file = File(data, bool(place.stat().st_mode & 0o100))
        if file != old and (old or not is_binary(data)):
            changes[path], room = file, room - len(data)
        if room < 0 or len(changes) > MOST_FILES:
            raise _Unreadable(
                f"The changes pass {MOST_FILES} files or {MOST_BYTES >> 20} MiB.\n"
                "Delete what you built or downloaded."
            )
    return changes


def _entries(copy: Path, tree: SourceTree) -> Iterator[str]:
    """All but folders. It enters no link, submodule, `.git` or new virtual environment."""
    pending = [""]
    while pending:
        above = pending.pop()
        for entry in (copy / above).iterdir():
            path = above + entry.name
            if entry.is_symlink() or not entry.is_dir():
                yield path
                continue
            is_venv = (entry / "pyvenv.cfg").exists() and f"{path}/pyvenv.cfg" not in tree.paths
            if not (is_venv or entry.name == ".git" or path in tree.opaque):
                pending.append(f"{path}/")


def _end_of(path: Path) -> str:
    if path.is_symlink() or not path.is_file():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _READ_BYTES))
        return decode(file.read(_READ_BYTES))
