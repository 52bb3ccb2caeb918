"""Runs git through GitPython with no prompts, no hooks, no stray variables and a time limit."""

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

from selfdebug.bot.errors import SelfdebugError

# Inherited from a hook or a rebase, these would point git at another repo or index.
REPO_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
    "GIT_EXTERNAL_DIFF",
    "GIT_DIFF_OPTS",
)
_ALWAYS = (("core.hooksPath", os.devnull), ("core.fsmonitor", "false"), ("gc.auto", "0"))


class GitError(SelfdebugError):
    def __init__(self, command: str, stderr: str) -> None:
        lines = [line for line in stderr.splitlines() if line.strip()] or ["no output"]
        cause = next((line for line in lines if line.startswith(("fatal:", "error:"))), lines[-1])
        super().__init__(f"git {command} failed: {cause}")
        self.stderr = stderr


@dataclass(frozen=True)
class Git:
    folder: Path
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    config: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """Passed by environment, which keeps a token out of arguments and out of `.git/config`."""
    seconds: float = 600

    def with_env(self, **env: str) -> "Git":
        return replace(self, env={**self.env, **env})

    def text(self, *args: str, stdin: bytes = b"") -> str:
        return os.fsdecode(self.run(*args, stdin=stdin)).removesuffix("\n")

    def maybe(self, *args: str) -> str:
        """The output, or nothing if git fails: for questions to which "none" is an answer."""
        try:
            return self.text(*args)
        except GitError:
            return ""

    def entries(self, *args: str) -> list[str]:
        """The items that a command given `-z` prints."""
        return [os.fsdecode(item) for item in self.run(*args).split(b"\0") if item]

    def index(self) -> dict[str, str]:
        """Each staged path's mode, hash and stage, with spaces between them."""
        entries = (entry.partition("\t") for entry in self.entries("ls-files", "-z", "--stage"))
        return {path: info for info, _, path in entries}

    def run(self, *args: str, stdin: bytes = b"") -> bytes:
        try:
            import git  # Importing it fails where there is no git program.
        except ImportError as error:
            raise SelfdebugError("git is not on PATH; install it") from error

        unset = [word for name in REPO_VARIABLES if name not in self.env for word in ("-u", name)]
        # GitPython's own time limit leaves git's helpers running, so the group is killed here.
        handle = git.Git(self.folder).execute(
            ["env", *unset, "git", *args],
            as_process=True,
            istream=subprocess.PIPE,
            env=self._variables(),
            start_new_session=True,
        )
        process = cast("subprocess.Popen[bytes]", handle.proc)
        try:
            output, errors = process.communicate(stdin, timeout=self.seconds)
        except BaseException as error:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            if isinstance(error, subprocess.TimeoutExpired):
                raise GitError(args[0], f"no answer in {self.seconds:g} s") from error
            raise
        if process.returncode:
            raise GitError(args[0], errors.decode(errors="replace"))
        return output

    def _variables(self) -> dict[str, str]:
        variables = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", **self.env}
        variables["GIT_LITERAL_PATHSPECS"] = "1"
        inherited = os.environ.get("GIT_CONFIG_COUNT", "")
        first = int(inherited) if inherited.isdigit() else 0
        pairs = (*_ALWAYS, *self.config)
        for index, (key, value) in enumerate(pairs, first):
            variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return variables | {"GIT_CONFIG_COUNT": str(first + len(pairs))}


_POINTER = re.compile(rb"version \S*git-lfs\S*\noid sha256:([0-9a-f]{64})\nsize (\d{1,15})\n")


def lfs_pointer(path: Path) -> tuple[str, int] | None:
    """The hash and size of the Git LFS content that the file stands for."""
    if path.is_symlink() or not path.is_file() or path.stat().st_size > 1024:
        return None
    found = _POINTER.fullmatch(path.read_bytes())
    return (found[1].decode(), int(found[2])) if found else None


def lfs_object(git_folder: Path, oid: str) -> Path:
    return git_folder / "lfs/objects" / oid[:2] / oid[2:4] / oid
