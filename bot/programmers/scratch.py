"""A shell for a model: a sandbox that keeps its files, and the patch that they amount to."""

import base64
import json
import os
import re
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any

from selfdebug.bot.diagnosis.history.update import unpack_old_source
from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.git import Git
from selfdebug.bot.programmers.edits.draft import EditError, checked
from selfdebug.bot.programmers.model.masking import masked_names, unmasked
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.text import decode, is_binary, rewrite
from selfdebug.bot.tree import MAX_TEXT_BYTES, SourceTree
from selfdebug.sandbox.contract import Changes, Completed, File, Sandbox, SandboxError, Stop
from selfdebug.sandbox.files import temporary_folder

COMMAND_SECONDS = 120
OUTPUT_CHARACTERS = 12_000
MOST_FILES = 500
MOST_BYTES = 16 << 20
"""Of what one command may add to the patch."""

_SHELL = 'cd "$1" && exec "$(command -v bash || echo sh)" "$SELFDEBUG_REQUEST"'
# Bytecode goes by whole seconds, so it would outlive a quick edit that keeps a file's size.
_VARIABLES = {"PYTHONDONTWRITEBYTECODE": "1", "NO_COLOR": "1"}
_LITTER = re.compile(
    r"\.git|\.venv|\.[nt]ox|\.eggs|\.gradle|\.cache|\.\w+_cache|\.hypothesis|__pycache__|htmlcov"
    r"|node_modules|.*\.(?:egg-info|dist-info|orig|rej|bak|tmp|sw[op]|log|py[co])|.*~"
    r"|\.coverage(?:\..*)?|\.aider\..*|nohup\.out|(?:coverage|junit)\.xml"
)
_MOST_NAMED = 300


class _Broken(Exception):
    """The sandbox's files cannot be read or written any more."""


class Scratch:
    """The sandbox opens at the first command. All that comes out of it is untrusted."""

    def __init__(
        self, red: Reproduction, redact: Callable[[str], str], changes: Changes | None = None
    ) -> None:
        self.changes: Changes = dict(changes or {})
        """Against the unpatched tree. They hold no mask, no litter and no ignored file."""
        self._red, self._redact = red, redact
        self._held = ExitStack()
        self._sandbox: Sandbox | None = None
        self._marks: dict[str, str] = {}
        self._built: set[str] = set()
        """Files that the install made, which are no part of the repo."""
        self._hidden: set[str] = set()

    @property
    def tree(self) -> SourceTree:
        return self._red.bug.tree.changed(self.changes)

    def relative(self, path: str) -> str:
        """A path from the repo's root, also if it is spelt as commands see it."""
        return path.removeprefix(f"{self._sandbox.root}/") if self._sandbox else path

    def run(self, command: str) -> str:
        """Run a command at the repo's root. Returns what to tell the model, masked and cut."""
        seconds = min(COMMAND_SECONDS, self._red.meter.allowance().seconds)
        sandbox = self._sandbox or self._open()
        done = run_script(sandbox, command, seconds)
        notes = [_ending(done, seconds)]
        try:
            if done.lost:
                raise _Broken
            notes += self._take_changes()
        except _Broken:
            self._restore()
            notes.append("That broke the sandbox. The repo is as it was before, and /tmp is empty")
        told = (f"[{self._redact(note)}]" for note in notes if note)
        return "\n".join(filter(None, [self._shown(done.output), *told])) or "[No output]"

    def put(self, changes: Changes) -> None:
        """Make the repo's files the unpatched ones plus `changes`. All else stays, as /tmp does."""
        before, tree = self.changes, self._red.bug.tree
        self.changes = {path: file for path, file in changes.items() if file != tree.file(path)}
        differing = [p for p in {*before, *changes} if before.get(p, 0) != changes.get(p, 0)]
        if self._sandbox and differing:
            try:
                self._write(differing)
            except _Broken:
                self._restore()

    def cancel(self) -> None:
        """From any thread: the running command raises Cancelled."""
        if sandbox := self._sandbox:
            sandbox.cancel()

    def close(self) -> None:
        self._sandbox = None
        self._held.close()

    def _open(self) -> Sandbox:
        self._sandbox = self._held.enter_context(self._red.runner.environment.open())
        self._restore()
        self._built = self._marks.keys() - self.tree.paths
        return self._sandbox

    def _restore(self) -> None:
        assert self._sandbox
        # Written on top, so that `git diff` shows them.
        self._sandbox.reset(self._red.runner.issue_test)
        unpack_old_source(self._red.bug.old_source, self._sandbox)
        try:
            self._write(self.changes)
        except _Broken as error:
            message = "the shell cannot hold the repo's files; raise limits.memory_mb"
            raise SandboxError(message, str(error)) from None

    def _shown(self, output: str) -> str:
        # Masked before it is cut, since a part of a secret may not look like one.
        text = self._redact(output)
        self._hidden |= masked_names(text) - masked_names(output)
        text, half = text.rstrip(), OUTPUT_CHARACTERS // 2
        if (excess := len(text) - OUTPUT_CHARACTERS) <= 0:
            return text
        return f"{text[:half]}\n[{excess:,} characters cut here; ask for less]\n{text[-half:]}"

    def _take_changes(self) -> list[str]:
        """Add what the last command did to `changes`. Returns what the model should know of it."""
        marks, tree = self._ask("list"), self.tree
        written = {path for path, mark in marks.items() if mark != self._marks.get(path)}
        known = tree.paths | self._red.bug.tree.paths
        new = worth_keeping(
            written - known - self._built, self._red.bug.tree, self._red.snapshot.folder
        )
        wanted = [*sorted(written & known), *sorted(new)]
        files = self._read(wanted[:MOST_FILES])
        gone = tree.paths & (self._marks.keys() - marks.keys())
        found: Changes = {**dict.fromkeys(gone), **files}
        notes = []
        if left_out := [path for path in wanted if path not in files]:
            notes.append(
                f"Left out of the patch, as binary, a link or too much: {_named(left_out)}"
            )
        try:
            ended = {path: _with_old_endings(tree.file(path), new) for path, new in found.items()}
            kept = unmasked(ended, tree, self._redact, self._hidden)
        except EditError as error:
            kept = {path: tree.file(path) for path in found}
            notes.append(f"The command's changes to the repo were undone. {error}")
        if added := [path for path in new if kept.get(path)]:
            notes.append(f"New in the repo, and so in the patch: {_named(added)}")
        self._marks, before = marks, self.changes
        self.changes = {**before, **found}
        self.put({**before, **kept})
        return notes

    def _read(self, paths: list[str]) -> dict[str, File]:
        if not paths:
            return {}
        answer = self._ask("read", names=paths, each=MAX_TEXT_BYTES, total=MOST_BYTES)
        try:
            files = {
                path: File(base64.b64decode(answer[path][0]), bool(answer[path][1]))
                for path in paths
                if path in answer
            }
        except (ValueError, TypeError, LookupError):
            raise _Broken from None
        return {path: file for path, file in files.items() if not is_binary(file.data)}

    def _write(self, paths: Collection[str]) -> None:
        tree = self.tree
        files = {path: tree.file(path) for path in sorted(paths, key=tree.paths.__contains__)}
        encoded = {
            path: file and (base64.b64encode(file.data).decode(), file.executable)
            for path, file in files.items()
        }
        self._marks = self._ask("write", files=encoded)

    def _ask(self, deed: str, **details: object) -> dict[str, Any]:
        sandbox = self._sandbox
        assert sandbox
        source = sorted(_folders(self.tree) | _folders(self._red.bug.tree))
        request = {"do": deed, "root": sandbox.root, "skipped": _LITTER.pattern, "source": source}
        done = sandbox.run(
            ["python", "-I", "-S", f"{sandbox.tools}/selfdebug_files.py"],
            request=json.dumps(request | details).encode(),
            seconds=COMMAND_SECONDS,
        )
        try:
            answer = json.loads(done.report)
        except (ValueError, RecursionError):
            answer = None
        if done.exit_code or not isinstance(answer, dict):
            raise _Broken(done.output)
        return answer


def worth_keeping(paths: Collection[str], tree: SourceTree, folder: Path) -> set[str]:
    """The new files that are neither litter nor ignored. `folder` holds the unpatched tree."""
    source = _folders(tree)

    def is_litter(path: str) -> bool:
        parts = (PurePosixPath(path), *PurePosixPath(path).parents)
        return any(_LITTER.fullmatch(part.name) and str(part) not in source for part in parts)

    plain = {path for path in paths if _is_plain(path) and not is_litter(path)}
    return plain - _ignored(plain, folder) if plain else plain


def _ignored(paths: Collection[str], folder: Path) -> set[str]:
    """By the unpatched tree's own rules, in an empty git repo that has no other setting."""
    plain = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    with temporary_folder() as store:
        Git(store, plain).run("init", "--bare", "--template=")
        places = {"GIT_DIR": str(store), "GIT_WORK_TREE": "."}
        git = Git(folder, plain | places)
        blob = git.text("hash-object", "--stdin")
        entries = "".join(f"100644 {blob}\t{path}\0" for path in paths)
        git.run("update-index", "-z", "--index-info", stdin=entries.encode())
        return set(git.entries("ls-files", "-zci", "--exclude-per-directory=.gitignore"))


def run_script(sandbox: Sandbox, script: str, seconds: float) -> Completed:
    """At the repo's root, in bash if there is one."""
    argv, request = ["sh", "-c", _SHELL, "sh", sandbox.root], script.encode(errors="replace")
    return sandbox.run(argv, env=_VARIABLES, request=request, seconds=seconds)


def _ending(done: Completed, seconds: float) -> str:
    if done.stopped is Stop.TIME:
        return f"Stopped at the limit of {seconds:.0f} seconds"
    if done.stopped:
        return f"Stopped at the limit on {done.stopped}"
    return f"Exit code {done.exit_code}" if done.exit_code else ""


def _with_old_endings(old: File | None, new: File | None) -> File | None:
    """Most ways to edit a file lose its CRLFs. They stay lost only if that is the whole change."""
    if not (old and new and b"\r\n" in old.data) or decode(old.data) == (text := decode(new.data)):
        return new
    try:
        return File(rewrite(old.data, text, final_newline=text.endswith("\n")), new.executable)
    except UnicodeEncodeError:
        return new


def _folders(tree: SourceTree) -> set[str]:
    parents = {path.rpartition("/")[0] for path in tree.paths}
    return parents | {str(above) for path in parents for above in PurePosixPath(path).parents}


def _is_plain(path: str) -> bool:
    try:
        return checked(path) == path
    except EditError:
        return False


def _named(paths: Collection[str]) -> str:
    return single_line(", ".join(sorted(paths)), _MOST_NAMED)
